//! Sampling a probe: as the machine is, or under rules in a trial.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use systoll_host::Host;
use systoll_host::fingerprint::TrialRules;
use systoll_host::scratch_sets::ScratchSets;
use systoll_linux::perf::{Recorder, Subject};
use systoll_measure::flood_guard::FloodGuard;
use systoll_measure::trial::{self, Availability, Permit, Testbed};
use systoll_measure::worker::{Batch, Worker};
use systoll_measure::{Probe, bench};
use systoll_rules::rule::Rule;
use systoll_stats::median;
use systoll_text::Messages;
use systoll_trace::scope::refusal;
use systoll_trace::session::Consumer;

use super::sampler::{self, Sampler};
use super::{Part, Per, Why};

/// Sampling slows the probe, so it takes turns with timing. A long batch hides the worker's own few calls.
const SAMPLED_NS: f64 = 40e6;
const TIMED_BATCHES: usize = 40;

/// A worker with its events, which are off between turns.
struct SampledWorker {
    recorder: Recorder,
    sampler: Sampler,
}

impl SampledWorker {
    fn attach(worker: &Worker) -> anyhow::Result<SampledWorker> {
        let open = |source| Ok((source, Recorder::open(&[source], &Subject::Threads(vec![worker.pid()]))?));
        let [best, other] = sampler::sources(sampler::HERTZ);
        let (source, recorder) = open(best).or_else(|_: std::io::Error| open(other)).map_err(refusal)?;
        Ok(SampledWorker { recorder, sampler: Sampler::new(source) })
    }

    fn take_turn(&mut self, worker: &mut Worker, batch: Batch) -> anyhow::Result<()> {
        self.recorder.enable()?;
        worker.time(batch, 1)?;
        self.recorder.disable()?;
        self.recorder.drain_all(|record| self.sampler.consume(record));
        Ok(())
    }
}

impl Why {
    /// `time` gives the nanoseconds of some calls that are not being sampled. `workers` starts with the one to sample.
    fn take_turns<const N: usize>(
        &mut self,
        probe: Probe,
        duration: Duration,
        workers: &mut [Worker; N],
        mut time: impl FnMut(&mut [Worker; N], Batch) -> anyhow::Result<Vec<f64>>,
    ) -> anyhow::Result<()> {
        let mut size = |batch_ns| workers[0].size(probe, batch_ns).map(|sized| sized.0).context(probe);
        let (short, long) = (size(trial::BATCH_NS)?, size(SAMPLED_NS / 40.0)?);
        let long = Batch { calls: long.calls * 40, ..long };
        let mut sampled = SampledWorker::attach(&workers[0])
            .inspect_err(|error| self.notes.push(format!("It was only timed: {error:#}.")))
            .ok();
        let (start, mut calls_ns) = (Instant::now(), Vec::new());
        while calls_ns.is_empty() || start.elapsed() < duration {
            sampled.iter_mut().try_for_each(|sampled| sampled.take_turn(&mut workers[0], long))?;
            calls_ns.extend(time(workers, short)?);
        }
        self.total_ns = systoll_measure::results::rounded(median(&calls_ns));
        if let Some(sampled) = sampled {
            // The loop takes next to nothing, so a sample in user space was held back on the way out of the kernel.
            let user_part = if probe.calls().eq(["clock_gettime"]) { Part::User } else { Part::EntryExit };
            let (symbols, call_ns) = (self.symbols(), self.total_ns);
            sampled.sampler.fill_in(self, symbols.as_ref(), call_ns, user_part);
        }
        Ok(())
    }

    pub fn of_probe(
        probe: Probe,
        duration: Duration,
        folder: &Path,
        flood_guard: &mut FloodGuard,
    ) -> anyhow::Result<Why> {
        let mut why = Why::blank(probe.name().to_owned(), Per::Call)?;
        let mut worker = Worker::start(bench::choose_cpu(None)?, folder, None)?;
        if let Some(risk) = flood_guard.risk_of(probe, &mut worker, folder)? {
            bail!("{probe} was not run: {}", risk.with_remedy());
        }
        why.take_turns(probe, duration, &mut [worker], |[worker], batch| {
            Ok(worker.time(batch, TIMED_BATCHES)?.iter().map(|sample| sample.call_ns).collect())
        })?;
        Ok(why)
    }

    /// Under the rules of a file. `None` if `consent`, which is told what the trial will do, says no.
    pub fn in_trial(
        probe: Probe,
        duration: Duration,
        (path, keep_going): (&Path, bool),
        consent: impl FnOnce(&str, &Permit) -> anyhow::Result<bool>,
        messages: &dyn Messages,
    ) -> anyhow::Result<Option<Why>> {
        let scratch = ScratchSets::read(&[path.to_owned()], &Host::this_machine(), keep_going, messages)?;
        systoll_store::check_inputs_are_spared()?;
        let permit = match trial::availability()? {
            Availability::Free(permit) => permit,
            Availability::InUse { reason, .. } => bail!(
                "audit is in use here ({reason}), so no other rules can be tried; leave out --rules to see the loaded ones at work"
            ),
        };
        if !consent("load the set once", &permit)? {
            return Ok(None);
        }
        let rules: Vec<Rule> = scratch.loads[0].set.rules().cloned().collect();
        let mut why = Why::blank(probe.name().to_owned(), Per::Call)?;
        let entries = rules.iter().filter(|rule| rule.is_on_exit_list()).count();
        why.fingerprint.trial = Some(TrialRules { rules: path.display().to_string(), exit_list_entries: entries });
        let ratios = Testbed::with(permit, &scratch.scratch_root, bench::choose_cpu(None)?, |testbed| {
            let refused = trial::refusals(&testbed.load(&rules)?).len();
            why.notes.extend((refused > 0).then(|| format!("This kernel refused {refused} of the rules.")));
            let (mut workers, mut ratios) = (testbed.start_workers()?, Vec::new());
            why.take_turns(probe, duration, &mut workers, |workers, batch| {
                let pairs = testbed.alternate(workers, batch, TIMED_BATCHES)?;
                ratios.extend(pairs.iter().map(|pair| pair.ratio()));
                Ok(pairs.iter().map(|pair| pair.audited_ns).collect())
            })?;
            Ok(ratios)
        })?;
        why.paired_audit_share = Some(((1.0 - 1.0 / median(&ratios)) * 1e4).round() / 1e4);
        why.notes.push("The rules were loaded in a trial, which writes no records. Audit is off again.".to_owned());
        Ok(Some(why))
    }
}

//! `audit cost --live` and `audit tune --measure`: asking first, and timing.

mod result;

use std::path::Path;

use anyhow::{Context, ensure};
pub use result::{Floor, InUse, Live, LoadedCall, LoadedCosts, Mode, Trial};
use systoll_host::fingerprint::Fingerprint;
use systoll_host::loaded::{self, Loaded};
use systoll_host::scratch_sets::ScratchSets;
use systoll_measure::compare::Verdict;
use systoll_measure::results::{Method, Run, rounded};
use systoll_measure::trial::figures::Rounds;
use systoll_measure::trial::schedule::Schedule;
use systoll_measure::trial::{self, Availability, Permit, TRACES, Timings};
use systoll_measure::{CONFIDENCE, Probe, bench, calibrate};
use systoll_rules::calibration::{Basis, Calibration};
use systoll_rules::calls::Kernels;
use systoll_rules::cost::{HOT_CALLS, Model};
use systoll_rules::rule::{List, Rule};
use systoll_rules::set::RuleSet;
use systoll_rules::source::Source;
use systoll_rules::target::Target;
use systoll_rules::tune::Summary;
use systoll_store::check_writable;
use systoll_text::Messages;

use crate::summary::{SetCosts, Timed, TimedChange};

/// For each probe under the loaded rules.
const PROCESSES: usize = 16;
const SECONDS: f64 = 0.3;

/// It gets the notice of a trial, and fails unless the user agrees.
pub type Consent<'a> = Box<dyn Fn(&str) -> anyhow::Result<()> + 'a>;

/// How to time.
pub struct Request<'a> {
    pub dry_run: bool,
    pub consent: Consent<'a>,
    pub loads: Option<usize>,
    /// All the hot calls, if it is empty.
    pub calls: &'a [String],
    pub cpu: Option<usize>,
    /// Where to save a new calibration.
    pub calibrate: Option<&'a Path>,
    pub messages: &'a dyn Messages,
}

/// Timings that have yet to be put with the model's figures.
pub(crate) struct Measurement {
    probes: Vec<Probe>,
    fingerprint: Fingerprint,
    /// A new one, if it made one.
    calibration: Option<Calibration>,
    outcome: Outcome,
}

enum Outcome {
    DryRun(String),
    Trial { timings: Timings, loads: usize },
    InUse { reason: String, run: Box<Run>, set: Option<Box<RuleSet>> },
}

impl Request<'_> {
    pub(crate) fn measure(&self, sources: &[Source], like: &Target, keep_going: bool) -> anyhow::Result<Measurement> {
        let running = loaded::running_target().context("audit rules cannot be timed on this architecture")?;
        ensure!(
            like.machine == running.machine,
            "this machine is {}, so it cannot time rules for {}",
            running.machine,
            like.machine
        );
        let old_basis = self.calibrate.map(basis_in).transpose()?.flatten();
        let cpu = bench::choose_cpu(self.cpu)?;
        let wanted =
            HOT_CALLS.iter().filter(|hot| self.calls.is_empty() || self.calls.iter().any(|call| call == hot.name));
        let probes: Vec<Probe> = wanted.filter_map(|hot| Probe::named(hot.name)).collect();
        let availability = trial::availability()?;
        let fingerprint = Fingerprint::take("/".as_ref(), cpu, Loaded::read().ok().as_ref());
        let (outcome, calibration) = match availability {
            Availability::InUse { reason, .. } if self.dry_run => {
                let plan = "so the probes would run under the loaded rules and nothing would change";
                (Outcome::DryRun(format!("Audit is in use ({reason}), {plan}.\n")), None)
            }
            Availability::InUse { loaded, reason } => {
                let run = self.time_loaded_rules(&probes, cpu)?;
                let calibration = calibrate::from_loaded_rules(&loaded, &run);
                (Outcome::InUse { reason, run: Box::new(run), set: loaded.set().map(Box::new) }, calibration)
            }
            Availability::Free(permit) => {
                let synthetic = if self.calibrate.is_some() { calibrate::synthetic_sources() } else { Vec::new() };
                let sets = ScratchSets::of([sources, &synthetic].concat(), like, keep_going)?;
                let outcome = self.run_trial(&sets, &probes, cpu, permit)?;
                let calibration = match &outcome {
                    Outcome::Trial { timings, .. } if self.calibrate.is_some() => {
                        let own: Vec<_> =
                            sets.loads.iter().map(|load| &load.set).enumerate().skip(sources.len()).collect();
                        calibrate::from_trial(fingerprint.cpu_name(), &own, &sets.target, &probes, timings)
                    }
                    _ => None,
                };
                (outcome, calibration)
            }
        };
        if let Some(file) = self.calibrate.filter(|_| !self.dry_run) {
            let warn = |fate: &str| self.messages.warn(&format!("{} was {fate}", file.display()));
            match &calibration {
                Some(new) if new.basis != Basis::Trial && old_basis == Some(Basis::Trial) => {
                    warn("kept: it is from a trial, and better than this one");
                }
                Some(new) => systoll_store::save(file, &calibrate::CalibrationFile(new.clone()))?,
                None => warn("not written: nothing that was timed can calibrate the model"),
            }
        }
        Ok(Measurement { probes, fingerprint, calibration, outcome })
    }

    fn run_trial(&self, sets: &ScratchSets, probes: &[Probe], cpu: usize, permit: Permit) -> anyhow::Result<Outcome> {
        let rules: Vec<Vec<Rule>> = sets.loads.iter().map(|load| load.set.rules().cloned().collect()).collect();
        let schedule = Schedule::new(&rules, probes.len(), self.loads);
        let (loads, seconds) = (schedule.loads, schedule.expected_seconds.ceil());
        let notice = permit.notice(&format!("load each set {loads} times, which takes about {seconds:.0} s"));
        if self.dry_run {
            return Ok(Outcome::DryRun(notice));
        }
        (self.consent)(&notice)?;
        let trial = trial::Trial { sets: &rules, scratch_root: &sets.scratch_root, probes, cpu, schedule: &schedule };
        let timings = trial.run(permit, &|done, total| self.messages.progress("timing", done, total))?;
        warn_about(&timings, sets, self.messages);
        Ok(Outcome::Trial { timings, loads })
    }

    fn time_loaded_rules(&self, probes: &[Probe], cpu: usize) -> anyhow::Result<Run> {
        // These two do no work of their own, so the model is calibrated by them.
        let mut probes = [probes, &[Probe::Getpid, Probe::Invalid]].concat();
        probes.sort();
        probes.dedup();
        let plan = bench::Plan {
            probes,
            processes: PROCESSES,
            seconds: SECONDS,
            cpu: Some(cpu),
            folder: std::env::temp_dir(),
            tails: false,
            allow_logged: false,
        };
        let run = plan.run(Method::Timed, &|done, total| self.messages.progress("timing", done, total))?;
        run.skipped.iter().for_each(|one| self.messages.warn(&format!("{} was left out: {}", one.probe, one.reason)));
        Ok(run)
    }
}

/// Of the calibration that is about to be replaced. `--calibrate` reads like a switch, so the file may be rules.
fn basis_in(file: &Path) -> anyhow::Result<Option<Basis>> {
    check_writable(file)?;
    let old = file
        .metadata()
        .is_ok_and(|found| found.len() > 0)
        .then(|| systoll_store::open_old_output::<calibrate::CalibrationFile>(file));
    Ok(old
        .transpose()
        .context("--calibrate names the file to write, and replaces only a calibration")?
        .map(|old| old.0.basis))
}

fn warn_about(timings: &Timings, sets: &ScratchSets, messages: &dyn Messages) {
    for (load, refused) in sets.loads.iter().zip(&timings.refused) {
        for (index, cause) in refused {
            let place = load.set.entries[*index].lines.first().map(|line| line.place()).unwrap_or_default();
            messages.warn(&format!("{place}: timed without this rule, which this kernel refuses: {cause}"));
        }
    }
    for set in sets.loads.iter().map(|load| &load.set) {
        if let Some(line) =
            set.entries.iter().find(|entry| entry.rule.list == List::Task).and_then(|entry| entry.lines.first())
        {
            messages.warn(&format!(
                "{}: timed without its task rules; a process that they exempt pays the unaudited time",
                line.place()
            ));
        } else if !set.rules().any(|rule| rule.list == List::Exit) {
            messages.warn(&"a set with no exit rule is timed at the floor, and really costs less");
        }
    }
    if timings.keeps_login_id {
        messages.warn(
            &"the probes keep your login id, which cannot be unset here; a daemon has none, and may pay differently",
        );
    }
}

impl Measurement {
    /// A rough one, from the loaded rules, does not take the place of one that the user gave.
    pub fn best_calibration(measurement: Option<&Measurement>, given: &Calibration) -> Calibration {
        let new = measurement.and_then(|it| it.calibration.as_ref());
        new.filter(|_| given.basis == Basis::Uncalibrated).unwrap_or(given).clone()
    }

    /// Also adds a trial's times to the sets, which are in the order of their sources.
    pub fn into_result<'a>(self, sets: impl IntoIterator<Item = &'a mut SetCosts>, calibration: &Calibration) -> Live {
        let live = Live { mode: Mode::DryRun, trial: None, in_use: None, notice: None, fingerprint: self.fingerprint };
        match self.outcome {
            Outcome::DryRun(notice) => Live { notice: Some(notice), ..live },
            Outcome::InUse { reason, run, set } => {
                let loaded = loaded_costs(&run, set.as_deref(), calibration);
                Live { mode: Mode::InUse, in_use: Some(InUse { reason, loaded }), ..live }
            }
            Outcome::Trial { timings, loads } => {
                let figures = self.probes.iter().zip(&timings.figures);
                for (index, set) in sets.into_iter().enumerate() {
                    for call in &mut set.calls {
                        let own = figures.clone().find(|(probe, _)| probe.name() == call.call);
                        call.timed = own.map(|(_, it)| {
                            timed(&it.sets[index], &it.rules_of(index), (index > 0).then(|| &it.sets[0]))
                        });
                    }
                }
                let floor = figures.map(|(probe, it)| Floor {
                    call: probe.name().to_owned(),
                    timed_ns: mean(&it.floor),
                    unaudited_ns: rounded(it.unaudited_ns),
                });
                let trial = Trial { loads, floor: floor.collect(), traces: TRACES.map(str::to_owned).into() };
                Live { mode: Mode::Trial, trial: Some(trial), ..live }
            }
        }
    }
}

fn mean(rounds: &Rounds) -> f64 {
    rounded(rounds.estimate().mean)
}

fn timed(whole: &Rounds, rules: &Rounds, first: Option<&Rounds>) -> Timed {
    let interval = |rounds: &Rounds| rounds.estimate().interval(CONFIDENCE);
    let ends = |rounds: &Rounds| interval(rounds).map(|interval| interval.ends().map(rounded));
    Timed {
        timed_ns: mean(whole),
        timed_rule_ns: mean(rules),
        timed_rule_interval_ns: ends(rules),
        timed_loads_ns: whole.0.iter().copied().map(rounded).collect(),
        versus_first: first.map(|first| whole.minus(first)).map(|change| TimedChange {
            difference_ns: mean(&change),
            interval_ns: ends(&change),
            verdict: Verdict::of(interval(&change), 0.0),
        }),
    }
}

fn loaded_costs(run: &Run, set: Option<&RuleSet>, calibration: &Calibration) -> LoadedCosts {
    let summary = set.zip(loaded::running_target()).map(|(set, target)| {
        Summary::of(set, &Model::new(set, &target, &target.call_tables(Kernels::Target), calibration))
    });
    let calls = HOT_CALLS.iter().enumerate().map(|(index, hot)| LoadedCall {
        call: hot.name.to_owned(),
        modelled: summary.as_ref().map(|summary| summary.costs[index].into()),
        timed_ns: run.results.iter().find(|result| result.probe == hot.name).map(|result| result.quiet_ns),
    });
    let (rules, exit_list_entries) = summary.as_ref().map(|it| (it.rules, it.exit_list_entries)).unzip();
    LoadedCosts { rules, exit_list_entries, calls: calls.collect() }
}

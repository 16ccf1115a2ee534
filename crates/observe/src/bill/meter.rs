//! Measuring what audit takes of a workload: by sampling its kernel stacks, and by the clocks of audit's daemons.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rustc_hash::FxHashSet;
use systoll_formats::kallsyms::Symbols;
use systoll_linux::clocks::Clock;
use systoll_linux::perf::{Record, Recorder, Source, Stacks, Subject};
use systoll_measure::addresses;
use systoll_trace::ordered_events::Round;
use systoll_trace::procfs;
use systoll_trace::scope::Scope;
use systoll_trace::session::{Consumer, Session};

use super::{Measured, Records};
use crate::why::Part;
use crate::why::sampler::{self, Found, Sampler};

/// It only apportions the daemons' time, and it is of every CPU.
const MACHINE_HERTZ: u64 = 997;
/// Samples slow only the workload's writing of records, so many of them would raise its share of the daemons' time.
const HERTZ_BESIDE_DAEMONS: u64 = 1499;
/// Whether threads wait for the backlog is polled so often, and for so many at a time.
const POLL_EVERY: Duration = Duration::from_millis(50);
const THREADS_PER_POLL: usize = 32;
const POLLS_PER_LISTING: usize = 20;

/// A thread that waits for the backlog gives no samples, so this asks where the threads sleep.
#[derive(Default)]
struct BacklogWaits {
    threads: Vec<i32>,
    last_poll: Option<Instant>,
    polls: usize,
    /// Over all polls, how many of all the threads each suggests were waiting.
    waiting: f64,
}

impl BacklogWaits {
    fn poll(&mut self, scope: &Scope) {
        if self.last_poll.is_some_and(|last| last.elapsed() < POLL_EVERY) {
            return;
        }
        if self.polls.is_multiple_of(POLLS_PER_LISTING) || self.threads.is_empty() {
            self.threads = scope.threads();
        }
        let asked = self.threads.len().min(THREADS_PER_POLL);
        self.threads.rotate_left(asked);
        let places = self.threads[..asked].iter().filter_map(|thread| procfs::text(*thread, "wchan"));
        let waiting = places.filter(|place| place.starts_with("audit_log_start")).count();
        self.waiting += (waiting * self.threads.len()) as f64 / asked.max(1) as f64;
        (self.polls, self.last_poll) = (self.polls + 1, Some(Instant::now()));
    }
}

/// The CPU time of kauditd and of auditd, so far.
#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    cpu_ns: [i64; 2],
}

impl Reading {
    fn of(pids: &[Vec<i32>; 2]) -> Reading {
        let cpu_ns = pids.each_ref().map(|pids| pids.iter().filter_map(|pid| Clock::of_process(*pid).read_ns()).sum());
        Reading { at: Instant::now(), cpu_ns }
    }
}

/// kauditd, and auditd with its plugins. They serve the whole machine, so their time is shared out among all who write records.
struct Daemons {
    pids: [Vec<i32>; 2],
    /// When the recording starts, and when its rings have been drained.
    start: Reading,
    end: Reading,
    machine: Option<(Recorder, Sampler)>,
    backlog: BacklogWaits,
}

impl Daemons {
    fn find(auditd: i32, scope: &Scope) -> Daemons {
        let is_kauditd = |pid: &i32| procfs::text(*pid, "comm").is_some_and(|name| name == "kauditd");
        let kauditd =
            procfs::processes().into_iter().filter(|pid| is_kauditd(pid) && procfs::parent_of(*pid) == Some(2));
        let source = Source::Timer { hertz: MACHINE_HERTZ, stacks: Stacks::Kernel };
        let sample_machine = || {
            let mut recorder = Recorder::open(&[source], &Subject::Machine).ok()?;
            recorder.enable().ok().map(|()| (recorder, Sampler::new(source)))
        };
        // An auditd that is also the first process would have all others for its plugins.
        let auditd = if auditd == 1 { vec![auditd] } else { procfs::processes_under(&[auditd]) };
        let machine = if matches!(scope, Scope::Machine) { None } else { sample_machine() };
        let pids = [kauditd.collect(), auditd];
        let now = Reading::of(&pids);
        Daemons { pids, start: now, end: now, machine, backlog: BacklogWaits::default() }
    }
}

fn take_by_process(sampler: &mut Sampler, record: Record<'_>) {
    match record {
        Record::Sample(sample) => sampler.take(sample.pid, &sample),
        other => sampler.consume(other),
    }
}

/// What takes the samples of a workload under loaded rules.
pub struct Meter<'a> {
    scope: &'a Scope,
    hertz: u64,
    symbols: Symbols,
    sampler: Sampler,
    /// `None` where no auditd is registered.
    daemons: Option<Daemons>,
}

impl<'a> Meter<'a> {
    pub fn attach(session: &mut Session<'_>, scope: &'a Scope) -> anyhow::Result<(Meter<'a>, Recorder)> {
        let symbols = addresses::kernel_symbols()?;
        let status = systoll_linux::audit::Client::open().and_then(|audit| audit.status());
        let auditd = status.context("cannot ask audit for its daemon")?.daemon_pid as i32;
        let hertz = if auditd == 0 { sampler::HERTZ } else { HERTZ_BESIDE_DAEMONS };
        let (source, recorder) = sampler::attach(session, hertz, None)?;
        let daemons = (auditd != 0).then(|| Daemons::find(auditd, scope));
        Ok((Meter { scope, hertz, symbols, sampler: Sampler::new(source), daemons }, recorder))
    }

    /// Without the daemons' own samples.
    fn found(&self, sampler: &Sampler) -> Vec<Found<'_>> {
        let pids = Vec::from_iter(self.daemons.iter().flat_map(|daemons| daemons.pids.concat()));
        Vec::from_iter(
            sampler.classified(Some(&self.symbols)).into_iter().filter(|it| !pids.contains(&(it.key as i32))),
        )
    }

    /// `cpu_time` is all that the workload took.
    pub fn measured(&self, cpu_time: Option<Duration>, seconds: f64) -> anyhow::Result<Measured> {
        let all = self.sampler.all();
        let cpu_ns = match self.scope {
            // A timer samples idle CPUs too, and its weights are times already.
            Scope::Machine if self.sampler.is_timer() => all.weight,
            _ => cpu_time.context("the CPUs' busy time is unknown")?.as_nanos() as f64,
        };
        ensure!(self.sampler.covered_ns(cpu_ns) >= cpu_ns, "its tasks end before the timer can sample them");
        let found = self.found(&self.sampler);
        let weight_of = |part| found.iter().filter(|it| it.part == part).fold(0.0, |sum, it| sum + it.tally.weight);
        let per_second = |ns: f64| (ns / seconds).round();
        let ns_per_weight = cpu_ns / all.weight.max(1.0);
        let sample_ns =
            if all.samples > 0.0 { ns_per_weight * all.weight / all.samples } else { 1e9 / self.hertz as f64 };
        let [walk_ns, fixed_ns, writing_ns] =
            [Part::AuditWalk, Part::AuditFixed, Part::AuditLogging].map(|part| weight_of(part) * ns_per_weight);
        let mut records = Records { writing_ns_per_second: per_second(writing_ns), ..Records::default() };
        if let Some(Daemons { start, end, machine, backlog, .. }) = &self.daemons {
            // Both sides of the share come from one sampler, so that the samples which it misses cancel out.
            let (own, mut samples) = (FxHashSet::from_iter(found.iter().map(|it| it.key)), [0.0; 2]);
            let everyones = machine.iter().flat_map(|(_, sampler)| self.found(sampler));
            for it in everyones.filter(|it| it.part == Part::AuditLogging) {
                samples[usize::from(own.contains(&it.key))] += it.tally.samples;
            }
            let share = match (machine, samples) {
                (None, _) => 1.0,
                (_, [others, own]) if others + own > 0.0 => own / (others + own),
                _ => f64::from(writing_ns > 0.0),
            };
            // The daemons work on after the recording's end, so their rate goes by their own time.
            let seconds = (end.at - start.at).as_secs_f64().max(seconds);
            [records.kauditd_ns_per_second, records.auditd_ns_per_second] =
                [0, 1].map(|it| (share * (end.cpu_ns[it] - start.cpu_ns[it]).max(0) as f64 / seconds).round());
            records.backlog_wait_ns_per_second = (1e9 * backlog.waiting / backlog.polls.max(1) as f64).round();
        }
        Ok(Measured {
            samples: all.samples as u64,
            ns_per_second_of_a_sample: per_second(sample_ns),
            rule_ns_per_second: per_second(walk_ns),
            fixed_ns_per_second: per_second(fixed_ns),
            records,
        })
    }
}

impl Consumer for Meter<'_> {
    fn consume(&mut self, record: Record<'_>) {
        take_by_process(&mut self.sampler, record);
    }

    fn started(&mut self) {
        self.daemons.iter_mut().for_each(|daemons| daemons.start = Reading::of(&daemons.pids));
    }

    fn tick(&mut self) {
        self.daemons.iter_mut().for_each(|daemons| daemons.backlog.poll(self.scope));
    }

    fn drained(&mut self, round: Round) {
        let Some(daemons) = &mut self.daemons else { return };
        if round == Round::Last {
            daemons.end = Reading::of(&daemons.pids);
        }
        if let Some((recorder, sampler)) = &mut daemons.machine {
            recorder.drain_all(|record| take_by_process(sampler, record));
        }
    }
}

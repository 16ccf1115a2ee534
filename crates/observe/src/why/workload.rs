//! Sampling a running workload, and timing its waits.

use std::collections::BTreeMap;

use systoll_formats::kallsyms::Symbols;
use systoll_linux::perf::{Record, Source};
use systoll_trace::ordered_events::Round;
use systoll_trace::procfs;
use systoll_trace::scope::Watch;
use systoll_trace::session::{Consumer, Session};
use systoll_trace::split::Split;

use super::sampler::{self, Sampler};
use super::waits::Waits;
use super::{Part, PartTime, Per, TaskTimes, Wait, Why};
use crate::sched_wakeup::WakeupTracer;

const MOST_WAITS: usize = 100;

struct Watcher {
    sampler: Sampler,
    /// Their source comes first.
    waits: Option<Waits>,
    tasks: Split<TaskTimes>,
}

impl Watcher {
    fn start_waits(&mut self, threads: &[i32], tracer: Option<WakeupTracer>) {
        let waits = self.waits.insert(Waits::new(tracer));
        for (pid, thread) in threads.iter().filter_map(|thread| Some((procfs::process_of(*thread)?, *thread))) {
            waits.meet(thread, self.tasks.key(pid as u32, thread as u32));
        }
    }
}

impl Consumer for Watcher {
    fn consume(&mut self, record: Record<'_>) {
        match (record, &mut self.waits) {
            (Record::Sample(sample), waits) if sample.source == usize::from(waits.is_some()) => {
                self.sampler.take(self.tasks.key(sample.pid, sample.thread), &sample)
            }
            (Record::Throttled, _) => self.sampler.consume(Record::Throttled),
            (record, Some(waits)) => {
                self.sampler.ended_tasks += u64::from(matches!(record, Record::Exited { .. }));
                waits.consume(&record, |pid, thread| self.tasks.key(pid, thread))
            }
            (record, None) => self.sampler.consume(record),
        }
    }

    fn drained(&mut self, round: Round) {
        self.waits.iter_mut().for_each(|waits| waits.drained(round));
    }
}

impl Why {
    fn trace_wakeups(&mut self, threads: &[i32]) -> Option<WakeupTracer> {
        let note = |error| format!("A woken thread's wait for a CPU counts as part of its sleep: {error:#}.");
        WakeupTracer::open(threads).map_err(|error| self.notes.push(note(error))).ok()
    }

    fn add_waits(&mut self, waits: &Waits, symbols: Option<&Symbols>, seconds: f64, tasks: &mut Split<TaskTimes>) {
        let (mut parts, mut stacks) = (BTreeMap::<_, f64>::new(), BTreeMap::<_, (u64, f64)>::new());
        for found in waits.found(symbols) {
            let ns = found.ns as f64 / seconds;
            tasks.at(found.key).figures.add(found.part, ns);
            *parts.entry(found.part).or_default() += ns;
            let sums = stacks.entry((found.part, found.stack)).or_default();
            *sums = (sums.0 + found.count, sums.1 + ns);
        }
        self.parts.extend(parts.into_iter().map(|(name, ns)| PartTime { name, samples: 0, ns, share: 0.0 }));
        self.waits.extend(stacks.into_iter().map(|((part, stack), (count, ns))| Wait {
            part,
            count,
            ns: ns.round(),
            stack,
        }));
        self.waits.sort_by(|a, b| b.ns.total_cmp(&a.ns));
        self.waits.truncate(MOST_WAITS);
        self.has_waits = true;
        self.notes
            .extend((waits.lost > 0).then(|| format!("{} events were lost, so the parts are too small.", waits.lost)));
    }

    pub fn of_workload(watch: &Watch, wants_waits: bool) -> anyhow::Result<Why> {
        let mut why = Why::blank(watch.scope.to_string(), Per::Second)?;
        let mut session = Session::of(watch);
        let (source, mut recorder) =
            match sampler::attach(&mut session, sampler::HERTZ, wants_waits.then_some(Source::SwitchStacks)) {
                Ok(attached) => attached,
                Err(error) => return Ok(Why { notes: vec![format!("Nothing was sampled: {error:#}.")], ..why }),
            };
        let mut watcher = Watcher { sampler: Sampler::new(source), waits: None, tasks: Split::new(watch.by) };
        if wants_waits {
            let threads = session.threads();
            // This takes a while, in which no CPU time may be counted yet.
            let tracer = why.trace_wakeups(&threads);
            if !watch.scope.is_command() {
                recorder.enable()?;
            }
            watcher.start_waits(&threads, tracer);
        }
        let stats = session.record(recorder, &mut watcher)?;
        let (Watcher { sampler, waits, mut tasks }, symbols) = (watcher, why.symbols());
        why.notes.extend(stats.notes);

        let seconds = waits.as_ref().map_or(stats.seconds, |waits| (waits.end_ns - waits.start_ns) as f64 / 1e9);
        waits.iter().for_each(|waits| why.add_waits(waits, symbols.as_ref(), seconds, &mut tasks));
        let running_ns = stats.totals[0].cpu_time.as_nanos() as f64 / seconds;
        let covered_ns = sampler.covered_ns(running_ns * seconds) / seconds;
        let unsampled = PartTime { name: Part::Unsampled, samples: 0, ns: running_ns - covered_ns, share: 0.0 };
        why.parts.extend((unsampled.ns >= 1.0).then_some(unsampled));
        sampler.fill_in(&mut why, symbols.as_ref(), covered_ns, Part::User);
        let ns_per_weight = covered_ns / sampler.all().weight;
        for found in sampler.classified(symbols.as_ref()) {
            tasks.at(found.key).figures.add(found.part, ns_per_weight * found.tally.weight);
        }
        // Idle threads would tie, and would come before those that work.
        why.tasks = tasks.ranked(|times| times.cpu_ns + u64::from(times.blocked_ns + times.run_queue_ns > 0));
        Ok(Why { duration_s: Some(seconds), cpu_ns: Some(running_ns.round()), ..why })
    }
}

//! When threads are woken. That happens in another's context, and recent kernels give a sleeping thread's own events
//! nothing. So every CPU is watched, through a filter in the kernel that names the threads.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use systoll_formats::tracepoint::{self, Field};
use systoll_linux::perf::{Record, Recorder, Source, Subject};
use systoll_trace::procfs;
use systoll_trace::scope::refusal;

/// A filter must fit in a page.
const MOST_RANGES: usize = 100;

/// The `sched_wakeup` tracepoint on every CPU, filtered to some threads.
pub struct WakeupTracer {
    id: u64,
    woken: Field,
    threads: BTreeSet<u32>,
    has_newcomers: bool,
    recorder: Recorder,
}

/// The narrowest gaps are closed until it fits.
fn condition(threads: &BTreeSet<u32>) -> String {
    let threads = Vec::from_iter(threads.iter().copied());
    let mut gaps: Vec<u32> = threads.windows(2).map(|pair| pair[1] - pair[0]).collect();
    gaps.sort_unstable_by(|a, b| b.cmp(a));
    let widest_closed = gaps.get(MOST_RANGES - 1).copied().unwrap_or(1);
    let ranges = threads.chunk_by(|a, b| b - a <= widest_closed);
    let ranges = ranges.map(|range| format!("(pid>={}&&pid<={})", range[0], range[range.len() - 1]));
    ranges.reduce(|all, range| all + "||" + &range).unwrap_or_else(|| "pid<0".to_owned())
}

fn record(id: u64, threads: &BTreeSet<u32>) -> anyhow::Result<Recorder> {
    let mut recorder = Recorder::open(&[Source::FilteredTracepoint { id }], &Subject::Machine).map_err(refusal)?;
    recorder.filter(&condition(threads)).context("cannot filter sched_wakeup")?;
    recorder.enable()?;
    Ok(recorder)
}

impl WakeupTracer {
    pub fn open(threads: &[i32]) -> anyhow::Result<WakeupTracer> {
        ensure!(
            procfs::is_in_first_pid_namespace(),
            "the scheduler's events cannot be matched to threads inside a PID namespace; run systoll on the host"
        );
        let (id, format) = systoll_measure::addresses::tracepoint("sched/sched_wakeup")?;
        let woken = tracepoint::field(&format, "pid").context("sched_wakeup has changed its fields")?;
        let threads = threads.iter().map(|thread| *thread as u32).collect();
        Ok(WakeupTracer { id, woken, recorder: record(id, &threads)?, threads, has_newcomers: false })
    }

    /// Learns of threads from their own records.
    pub fn consume(&mut self, record: &Record<'_>) {
        match record {
            Record::Switched { thread, .. } => self.has_newcomers |= self.threads.insert(*thread),
            Record::Exited { thread, .. } => _ = self.threads.remove(thread),
            _ => {}
        }
    }

    /// `take` gets each record, with the thread if it tells of a wake-up.
    pub fn drain(&mut self, mut take: impl FnMut(Record<'_>, Option<u32>)) {
        // A filter cannot be changed. If no new one can be had, the newcomers' wake-ups count as missed.
        let new = std::mem::take(&mut self.has_newcomers).then(|| record(self.id, &self.threads).ok()).flatten();
        self.recorder.drain_all(|record| {
            let woken = if let Record::Sample(sample) = &record { self.woken.read(sample.data) } else { None };
            take(record, woken.map(|thread| thread as u32));
        });
        new.into_iter().for_each(|new| self.recorder = new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_filter_names_just_the_threads_while_that_fits() {
        assert_eq!(condition(&[7, 8, 9, 20].into()), "(pid>=7&&pid<=9)||(pid>=20&&pid<=20)");
        let many = condition(&(1..2000).map(|n| 1_000_000 + n * n).collect());
        assert!(many.len() < 4000 && many.starts_with("(pid>=1000001&&") && many.ends_with("<=4996001)"), "{many}");
    }
}

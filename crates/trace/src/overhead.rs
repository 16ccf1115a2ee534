//! What being watched costs, found by watching this thread.

use std::hint::black_box;
use std::time::Instant;

use anyhow::ensure;
use systoll_linux::perf::{Record, Recorder, Source, Subject};
use systoll_stats::median;

const BATCHES: usize = 25;

pub fn this_thread() -> i32 {
    rustix::thread::gettid().as_raw_pid()
}

fn time_ns(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_nanos() as f64
}

/// For each sample that `batch` causes. Watched and plain batches take turns, so that both meet the same noise.
pub fn ns_per_sample(sources: &[Source], mut batch: impl FnMut()) -> anyhow::Result<f64> {
    let mut recorder = Recorder::open(sources, &Subject::Threads(vec![this_thread()]))?;
    let mut costs = Vec::new();
    for _ in 0..BATCHES {
        let plain_ns = time_ns(&mut batch);
        recorder.enable()?;
        let watched_ns = time_ns(&mut batch);
        recorder.disable()?;
        let mut samples = 0u32;
        recorder.drain_all(|record| samples += u32::from(matches!(record, Record::Sample(_))));
        costs.extend((samples > 0).then(|| (watched_ns - plain_ns) / f64::from(samples)));
    }
    ensure!(!costs.is_empty(), "no event arrived");
    Ok(median(&costs).max(0.0).round())
}

/// What one call takes: the median over some batches of them.
pub fn median_ns<T>(batches: usize, calls: usize, call: impl Fn() -> T) -> f64 {
    let batch = |_| time_ns(|| (0..calls).for_each(|_| drop(black_box(call())))) / calls as f64;
    median(&(0..batches).map(batch).collect::<Vec<_>>())
}

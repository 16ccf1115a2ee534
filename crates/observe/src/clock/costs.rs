//! Timing one clock.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use systoll_linux::clocks::Clock;
use systoll_measure::results::rounded;
use systoll_trace::overhead::median_ns;

pub const NAMES: [(Clock, &str); 12] = [
    (Clock::Id(0), "CLOCK_REALTIME"),
    (Clock::MONOTONIC, "CLOCK_MONOTONIC"),
    (Clock::Id(2), "CLOCK_PROCESS_CPUTIME_ID"),
    (Clock::Id(3), "CLOCK_THREAD_CPUTIME_ID"),
    (Clock::Id(4), "CLOCK_MONOTONIC_RAW"),
    (Clock::Id(5), "CLOCK_REALTIME_COARSE"),
    (Clock::Id(6), "CLOCK_MONOTONIC_COARSE"),
    (Clock::Id(7), "CLOCK_BOOTTIME"),
    (Clock::Id(8), "CLOCK_REALTIME_ALARM"),
    (Clock::Id(9), "CLOCK_BOOTTIME_ALARM"),
    (Clock::Id(11), "CLOCK_TAI"),
    (Clock::Gettimeofday, "gettimeofday"),
];
const BATCH: usize = 100;
const BATCHES: usize = 41;
/// An event so many times as long as a step or a reading is timed to a tenth.
const MARGIN: f64 = 10.0;

/// What one clock resolves, and what a reading of it takes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ClockCost {
    pub name: String,
    pub resolution_ns: Option<i64>,
    /// Null if it stood still.
    pub smallest_step_ns: Option<i64>,
    pub read_ns: f64,
    /// Whether no reading entered the kernel. Null without seccomp.
    pub in_vdso: Option<bool>,
    /// The shortest that it times to within a tenth.
    pub shortest_event_ns: f64,
}

pub fn each_ns<T>(call: impl Fn() -> T) -> f64 {
    rounded(median_ns(BATCHES, BATCH, call))
}

fn smallest_step_ns(clock: Clock) -> Option<i64> {
    const ENOUGH: [(usize, Duration); 3] =
        [(1000, Duration::ZERO), (4, Duration::from_millis(20)), (0, Duration::from_millis(200))];
    let (start, mut steps) = (Instant::now(), Vec::new());
    // Each reading is held against the one before, so that no change between two batches is missed.
    let mut readings = [clock.read_ns()?; BATCH];
    while !ENOUGH.iter().any(|(count, time)| steps.len() >= *count && start.elapsed() >= *time) {
        readings[0] = readings[BATCH - 1];
        for reading in &mut readings[1..] {
            *reading = clock.read_ns()?;
        }
        steps.extend(readings.windows(2).map(|pair| pair[1] - pair[0]).filter(|step| *step > 0));
    }
    steps.into_iter().min()
}

impl ClockCost {
    /// `unknown` gets the reason if it cannot be told whether a reading enters the kernel.
    pub(super) fn measure(clock: Clock, name: &str, unknown: &mut Option<std::io::Error>) -> ClockCost {
        let (smallest_step_ns, read_ns) = (smallest_step_ns(clock), each_ns(|| clock.read_ns()));
        ClockCost {
            name: name.to_owned(),
            resolution_ns: clock.resolution_ns(),
            smallest_step_ns,
            read_ns,
            in_vdso: clock.syscalls_in(BATCH).map_err(|error| *unknown = Some(error)).ok().map(|count| count == 0),
            shortest_event_ns: (MARGIN * read_ns.max(smallest_step_ns.unwrap_or(0) as f64)).round(),
        }
    }
}

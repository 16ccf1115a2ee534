//! What a sample costs. A loop reads the clock, and each sample falls into one of its rounds and makes that longer.
//!
//! Timing a whole loop with and without sampling would not do: a busy machine's noise is larger than the difference.

use systoll_linux::clocks::Clock;
use systoll_linux::perf::{Record, Recorder, Source, Subject};
use systoll_measure::flood_guard::FloodGuard;
use systoll_stats::median;
use systoll_trace::overhead::this_thread;
use systoll_trace::sampling;

const HERTZ: u64 = 997;
const WANTED_SAMPLES: u64 = 50;
const FEWEST_SAMPLES: usize = 10;

/// Both are times on one clock, and the readings rise.
fn added_ns(readings: &[u64], samples: &[u64]) -> Option<f64> {
    let round = |end: usize| Some((readings.get(end)? - readings.get(end.checked_sub(1)?)?) as f64);
    let with_sample = samples.iter().filter_map(|time| round(readings.partition_point(|reading| reading < time)));
    let with_sample = Some(Vec::from_iter(with_sample)).filter(|rounds| rounds.len() >= FEWEST_SAMPLES)?;
    let usual_ns = median(&Vec::from_iter((1..readings.len()).filter_map(round)));
    Some((median(&with_sample) - usual_ns).max(0.0).round())
}

pub fn ns_per_sample(source: Source) -> Option<f64> {
    if FloodGuard::new(false).risk_of_reading(Clock::MONOTONIC).is_some() {
        return None;
    }
    let source = sampling::sources(HERTZ, source.stacks()?)[usize::from(matches!(source, Source::Timer { .. }))];
    let mut recorder = Recorder::open(&[source], &Subject::Threads(vec![this_thread()])).ok()?;
    let read = || {
        (0..500u32).for_each(|step| _ = std::hint::black_box(step));
        Clock::MONOTONIC.read_ns().map(|ns| ns as u64)
    };
    let (mut readings, mut samples) = (Vec::new(), Vec::new());
    recorder.enable().ok()?;
    // Without privilege, the ring holds only a few copies of a stack.
    for _ in 0..WANTED_SAMPLES {
        let end_ns = read()? + 1_000_000_000 / HERTZ;
        readings.extend(std::iter::from_fn(read).take_while(|ns| *ns < end_ns));
        recorder.drain_all(|record| {
            if let Record::Sample(sample) = record {
                samples.push(sample.time_ns);
            }
        });
    }
    added_ns(&readings, &samples)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_of_the_machine_are_not_put_down_to_sampling() {
        let (mut readings, mut samples) = (vec![0], Vec::new());
        for round in 1..2000 {
            let (start, is_sampled) = (readings[round - 1], round % 100 == 0);
            samples.extend(is_sampled.then_some(start + 200));
            readings
                .push(start + 300 + if is_sampled { 7000 } else { 0 } + if round % 70 == 0 { 4_000_000 } else { 0 });
        }
        assert_eq!(added_ns(&readings, &samples), Some(7000.0));
        assert_eq!(added_ns(&readings, &samples[..3]), None);
    }
}

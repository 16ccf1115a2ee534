//! What a benchmark gives. These types are the stored format, so fields may be added but not changed.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use systoll_host::fingerprint::Fingerprint;
use systoll_stats::{Estimate, Histogram, Interval, Spread, mean, quantile, quietest_median};
use systoll_store::Stored;
use systoll_text::{Messages, listed, printable, worded};

use crate::CONFIDENCE;
use crate::worker::{Batch, CounterValues, Sample};

/// Of a process's batches, those between the fastest control loops.
const QUIET_SHARE: f64 = 0.02;
const HISTOGRAM_BINS: usize = 12;
/// A result is noisy if its interval reaches this far from it, or if its median lies this far above it.
const NOISY_MARGIN: f64 = 0.05;
const NOISY_EXCESS: f64 = 0.10;
/// A percentile is given if at least so many calls lie above it.
const FEWEST_IN_TAIL: f64 = 10.0;

worded! {
    /// How the figures of a run were obtained.
    Method {
        Timed = "timed",
        /// Under emulation, where the clock gives instructions. In such a run `_instructions` stands for `_ns`.
        Counted = "counted",
    }
}

impl Method {
    pub fn unit(self) -> &'static str {
        match self {
            Method::Timed => "ns",
            Method::Counted => "instructions",
        }
    }
}

/// All the probes, once, on one boot: what `bench` prints and saves.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Run {
    pub method: Method,
    /// The arm of a campaign that it belongs to.
    pub label: Option<String>,
    pub started_unix_s: u64,
    /// The one that the probes were pinned to.
    pub cpu: usize,
    pub fingerprint: Fingerprint,
    pub results: Vec<ProbeResult>,
    pub skipped: Vec<Skipped>,
    /// Why there are no hardware counters, if there are none.
    pub counters_missing: Option<String>,
    /// Of the exit list's entries over the cache's sets. Only a campaign looks, and only root can see.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cacheline_spread: Option<f64>,
}

/// A probe that could not run, or that audit might have logged.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Skipped {
    pub probe: String,
    pub reason: String,
}

/// What one call of a probe took, over all its processes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ProbeResult {
    pub probe: String,
    /// This, the mean, the median and the maximum are of all the batches.
    pub min_ns: f64,
    pub mean_ns: f64,
    pub median_ns: f64,
    pub max_ns: f64,
    /// The time while nothing else slowed the core: the mean of the processes' own.
    pub quiet_ns: f64,
    /// The 95% interval of the quiet time.
    pub interval_ns: Option<[f64; 2]>,
    /// Whether that interval is too wide, or the median too far above it, to trust a small difference.
    pub noisy: bool,
    pub histogram: Histogram,
    /// Null without `--tails`.
    pub tails: Option<Tails>,
    pub counters_per_call: BTreeMap<String, f64>,
    /// Below 1 if the counters were shared with other users, and scaled up.
    pub counters_running_share: f64,
    pub calls_per_batch: u64,
    pub processes: Vec<ProcessResult>,
    /// One for each batch, process after process. A campaign leaves them out.
    pub samples_ns: Vec<f64>,
}

/// What one fresh process measured of a probe.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ProcessResult {
    /// The medians of the probe and of the control loop, over the batches in which the machine was quietest.
    pub quiet_ns: f64,
    pub control_ns: f64,
    pub min_ns: f64,
    pub mean_ns: f64,
    pub median_ns: f64,
    pub max_ns: f64,
    pub batches: usize,
    pub counters_per_call: BTreeMap<String, f64>,
}

/// Percentiles of single calls. One is null if fewer than ten calls lie above it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Tails {
    pub calls: usize,
    pub p50_ns: f64,
    pub p99_ns: Option<f64>,
    pub p999_ns: Option<f64>,
    pub max_ns: f64,
}

/// What one process measured of one probe.
pub(crate) struct Measured {
    pub samples: Vec<Sample>,
    pub counted: CounterValues,
    pub single_calls_ns: Vec<f64>,
}

/// To a hundredth, which is finer than anything here is measured.
pub fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

/// Adds instructions per cycle, where both are there.
pub(crate) fn with_ipc(mut counters: BTreeMap<String, f64>) -> BTreeMap<String, f64> {
    let both = counters.get("instructions").zip(counters.get("cycles").filter(|cycles| **cycles > 0.0));
    counters.extend(both.map(|(instructions, cycles)| ("ipc".to_owned(), instructions / cycles)));
    counters
}

impl ProcessResult {
    fn of(measured: &Measured) -> ProcessResult {
        let samples = || measured.samples.iter().map(|sample| (sample.control_ns, rounded(sample.call_ns)));
        let (control_ns, quiet_ns) = quietest_median(samples(), QUIET_SHARE);
        let Spread { min, mean, median, max } = Spread::of(&samples().map(|sample| sample.1).collect::<Vec<_>>());
        ProcessResult {
            quiet_ns: rounded(quiet_ns),
            control_ns,
            min_ns: min,
            mean_ns: rounded(mean),
            median_ns: rounded(median),
            max_ns: max,
            batches: measured.samples.len(),
            counters_per_call: with_ipc(measured.counted.per_call.clone()),
        }
    }
}

impl Tails {
    fn of(calls_ns: &[f64]) -> Option<Tails> {
        let at = |share: f64| rounded(quantile(calls_ns, share));
        let if_enough =
            |share: f64| ((calls_ns.len() as f64 * (1.0 - share)).round() >= FEWEST_IN_TAIL).then(|| at(share));
        let tails = Tails {
            calls: calls_ns.len(),
            p50_ns: at(0.5),
            p99_ns: if_enough(0.99),
            p999_ns: if_enough(0.999),
            max_ns: at(1.0),
        };
        (!calls_ns.is_empty()).then_some(tails)
    }
}

impl ProbeResult {
    pub(crate) fn of(batch: Batch, measured: &[Measured]) -> ProbeResult {
        let processes: Vec<ProcessResult> = measured.iter().map(ProcessResult::of).collect();
        let samples_ns: Vec<f64> =
            measured.iter().flat_map(|one| &one.samples).map(|sample| rounded(sample.call_ns)).collect();
        let Spread { min, mean: mean_ns, median, max } = Spread::of(&samples_ns);
        let quiet = Estimate::of_series(&processes.iter().map(|process| process.quiet_ns).collect::<Vec<_>>());
        let interval = quiet.interval(CONFIDENCE);
        let is_wide = |interval: Interval| interval.high > quiet.mean * (1.0 + NOISY_MARGIN);
        let mut counters: BTreeMap<String, Vec<f64>> = BTreeMap::new();
        for (name, per_call) in processes.iter().flat_map(|process| &process.counters_per_call) {
            counters.entry(name.clone()).or_default().push(*per_call);
        }
        ProbeResult {
            probe: batch.probe.name().to_owned(),
            min_ns: min,
            mean_ns: rounded(mean_ns),
            median_ns: rounded(median),
            max_ns: max,
            quiet_ns: rounded(quiet.mean),
            interval_ns: interval.map(|interval| interval.ends().map(|end| rounded(end.max(0.0)))),
            noisy: interval.is_some_and(is_wide) || median > quiet.mean * (1.0 + NOISY_EXCESS),
            histogram: Histogram::of(&samples_ns, HISTOGRAM_BINS),
            tails: Tails::of(&measured.iter().flat_map(|one| one.single_calls_ns.iter().copied()).collect::<Vec<_>>()),
            counters_per_call: counters.into_iter().map(|(name, values)| (name, mean(&values))).collect(),
            counters_running_share: measured.iter().map(|one| one.counted.running_share).fold(1.0, f64::min),
            calls_per_batch: batch.calls,
            processes,
            samples_ns,
        }
    }
}

impl Run {
    /// Of the probes that were left out, and of those that were too noisy.
    pub fn warn_of_doubts(&self, messages: &dyn Messages) {
        self.skipped
            .iter()
            .for_each(|one| messages.warn(&printable(&format!("{} was left out: {}", one.probe, one.reason))));
        let noisy: Vec<String> =
            self.results.iter().filter(|result| result.noisy).map(|result| result.probe.clone()).collect();
        if !noisy.is_empty() && self.method == Method::Timed {
            messages.warn(&format!(
            "the machine was too noisy to trust small differences in {}; try an idle CPU (--cpu), or double --time and --processes",
            listed(&noisy)
        ));
        }
    }
}

impl Stored for Run {
    const FORMAT: &str = "systoll-bench";

    fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.results.is_empty(), "it has no results");
        for result in &self.results {
            let is_sound = |ns: f64| (0.0..1e15).contains(&ns);
            let are_sound = result.processes.iter().all(|one| is_sound(one.quiet_ns) && is_sound(one.control_ns));
            ensure!(!result.processes.is_empty() && are_sound, "its result for {} has no usable times", result.probe);
        }
        Ok(())
    }

    fn on_saving(json: &mut Value) {
        rename_units(json, "_ns", "_instructions", false);
    }

    fn on_opening(json: &mut Value) {
        rename_units(json, "_instructions", "_ns", false);
    }
}

/// In a counted run, renames the fields that end in one unit to end in the other.
fn rename_units(value: &mut Value, from: &str, to: &str, mut is_counted: bool) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| rename_units(item, from, to, is_counted)),
        Value::Object(fields) => {
            is_counted |= fields.get("method").is_some_and(|method| method == "counted");
            fields.values_mut().for_each(|field| rename_units(field, from, to, is_counted));
            let renamed = |key: String| key.strip_suffix(from).map_or_else(|| key.clone(), |stem| stem.to_owned() + to);
            if is_counted {
                *fields = std::mem::take(fields).into_iter().map(|(key, field)| (renamed(key), field)).collect();
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Probe;

    /// Eight processes of 100 batches, each batch slowed by a factor that the control loop feels too.
    fn result(slowing: impl Fn(usize, usize) -> f64, single_calls: usize) -> ProbeResult {
        let process = |process| {
            let sample =
                |batch| Sample { call_ns: 100.0 * slowing(process, batch), control_ns: slowing(process, batch) };
            let per_call = [("cycles".to_owned(), 300.0), ("instructions".to_owned(), 600.0)].into();
            let counted = CounterValues { per_call, running_share: 0.5, missing: None };
            Measured {
                samples: (0..100).map(sample).collect(),
                counted,
                single_calls_ns: (0..single_calls).map(|ns| ns as f64).collect(),
            }
        };
        ProbeResult::of(Batch { probe: Probe::Getpid, calls: 10 }, &(0..8).map(process).collect::<Vec<_>>())
    }

    #[test]
    fn a_disturbed_run_is_called_noisy_and_a_steady_one_is_not() {
        let interrupted = result(|_, batch| if batch % 20 == 0 { 9.0 } else { 1.0 }, 0);
        assert_eq!((interrupted.noisy, interrupted.quiet_ns, interrupted.max_ns), (false, 100.0, 900.0));
        let mostly_slow = result(|_, batch| if batch < 90 { 1.5 } else { 1.0 }, 0);
        assert_eq!((mostly_slow.noisy, mostly_slow.quiet_ns, mostly_slow.median_ns), (true, 100.0, 150.0));
        assert!(result(|process, _| if process < 3 { 1.5 } else { 1.0 }, 0).noisy);
    }

    #[test]
    fn a_tail_needs_enough_calls_and_ipc_both_counters() {
        assert!(result(|_, _| 1.0, 0).tails.is_none());
        let result = result(|_, _| 1.0, 200);
        let tails = result.tails.unwrap();
        assert_eq!((tails.calls, tails.p99_ns.map(f64::round), tails.p999_ns), (1600, Some(197.0), None));
        assert_eq!((result.counters_per_call["ipc"], result.counters_running_share), (2.0, 0.5));
    }
}

//! One side of a comparison, reduced to independent values: one for each boot, or else run, or else process.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use systoll_host::fingerprint::Fingerprint;
use systoll_stats::{Correlation, Estimate, mean};
use systoll_text::worded;

use crate::CONFIDENCE;
use crate::campaign::Campaign;
use crate::results::{Method, ProcessResult, Run};

/// The measure that is a probe's time, or under emulation its count. All others are counters.
pub const TIME: &str = "time";
/// What tells apart the runs that real hosts have appended without a label.
const ARM_FACTS: [&str; 4] = ["kernel.release", "kernel.version", "kernel.command_line", "audit.rules_sha256"];

/// What a side is called for short: A, B, and after Z a number.
pub fn letter(side: usize) -> String {
    ('A'..='Z').nth(side).map_or_else(|| (side + 1).to_string(), String::from)
}

worded! {
    /// The unit that gives a side its independent values.
    Level { Process = "process", Run = "run", Boot = "boot" }
}

impl Level {
    /// A run's processes follow each other within milliseconds, so neighbours meet the same noise.
    fn estimate(self, values: &[f64]) -> Estimate {
        if self == Level::Process { Estimate::of_series(values) } else { Estimate::of(values) }
    }
}

/// One time or counter of one probe, in one side.
#[derive(Clone, Debug)]
pub struct Quantity {
    pub probe: String,
    pub measure: String,
    pub estimate: Estimate,
    /// One for each unit of the side's level.
    pub values: Vec<f64>,
    /// The control loop's time beside each value, where there was one.
    pub controls_ns: Vec<f64>,
    pub level: Level,
}

impl Quantity {
    pub fn control_ns(&self) -> Option<f64> {
        (!self.controls_ns.is_empty() && self.controls_ns.iter().all(|ns| *ns > 0.0)).then(|| mean(&self.controls_ns))
    }

    /// What it would have been with the control loop at this time, if it follows that by this power.
    pub fn at_speed(&self, reference_ns: f64, power: i32) -> Option<Estimate> {
        let scaled = self
            .values
            .iter()
            .zip(&self.controls_ns)
            .map(|(value, control_ns)| value * (reference_ns / control_ns).powi(power));
        self.control_ns().map(|_| self.level.estimate(&scaled.collect::<Vec<_>>()))
    }
}

/// A run, an arm of a campaign or a command under `perf stat`, ready to be compared.
#[derive(Clone, Debug)]
pub struct Side {
    pub name: String,
    pub(super) method: Method,
    pub(super) level: Level,
    /// How many of that level there are; perf stat does not always say.
    pub(super) units: Option<usize>,
    pub(super) quantities: Vec<Quantity>,
    /// On how its file was read.
    pub(super) notes: Vec<String>,
    /// None for perf stat.
    pub(super) runs: Vec<Run>,
    /// For each run, its boot's place in time.
    pub(super) boot_of_run: Vec<usize>,
}

fn measure_of(process: &ProcessResult, measure: &str) -> Option<f64> {
    match measure {
        TIME => Some(process.quiet_ns),
        "min" => Some(process.min_ns),
        "mean" => Some(process.mean_ns),
        "median" => Some(process.median_ns),
        "max" => Some(process.max_ns),
        "control" => Some(process.control_ns),
        counter => process.counters_per_call.get(counter).copied(),
    }
}

/// The items by key, with the keys in the order in which they first come.
pub fn grouped<K: PartialEq, T>(items: impl IntoIterator<Item = (K, T)>) -> Vec<(K, Vec<T>)> {
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for (key, item) in items {
        match groups.iter_mut().find(|group| group.0 == key) {
            Some(group) => group.1.push(item),
            None => groups.push((key, vec![item])),
        }
    }
    groups
}

impl Side {
    /// There must be a run.
    pub fn of_runs(name: String, runs: Vec<Run>) -> Side {
        let boots = grouped(runs.iter().map(|run| (&run.fingerprint.boot_id, ())));
        let boot_of = |run: &Run| boots.iter().position(|boot| *boot.0 == run.fingerprint.boot_id).unwrap_or(0);
        let boot_of_run = runs.iter().map(boot_of).collect();
        let (level, units) = match (boots.len(), runs.len()) {
            (2.., _) => (Level::Boot, boots.len()),
            (_, 2..) => (Level::Run, runs.len()),
            _ => (Level::Process, runs[0].results[0].processes.len()),
        };
        let mut side = Side {
            name,
            method: runs[0].method,
            level,
            units: Some(units),
            quantities: Vec::new(),
            notes: Vec::new(),
            runs,
            boot_of_run,
        };
        let results = side.runs.iter().flat_map(|run| &run.results);
        let measures = results.flat_map(|result| {
            [TIME]
                .into_iter()
                .chain(result.counters_per_call.keys().map(String::as_str))
                .map(|measure| ((&result.probe, measure), ()))
        });
        let quantities = grouped(measures).into_iter().filter_map(|((probe, measure), _)| {
            let (values, controls_ns): (Vec<f64>, Vec<f64>) =
                side.paired((probe, measure), (probe, "control")).into_iter().unzip();
            let estimate = (!values.is_empty()).then(|| level.estimate(&values))?;
            Some(Quantity { probe: probe.clone(), measure: measure.to_owned(), estimate, values, controls_ns, level })
        });
        side.quantities = quantities.collect();
        side
    }

    /// A side for each label. Runs without one are told apart by their kernel, command line and rules.
    pub fn of_campaign(campaign: Campaign) -> anyhow::Result<Vec<Side>> {
        ensure!(!campaign.runs.is_empty(), "the campaign has no finished boot yet");
        let key = |run: &Run| {
            let facts = run.fingerprint.facts();
            let unlabelled =
                ARM_FACTS.map(|name| facts.get(name).filter(|_| run.label.is_none()).cloned().unwrap_or_default());
            (run.label.clone(), run.method, unlabelled)
        };
        let mut seen: BTreeMap<String, usize> = BTreeMap::new();
        let sides = grouped(campaign.runs.into_iter().map(|run| (key(&run), run))).into_iter().map(
            |((label, _, [release, ..]), runs)| {
                let name = label.unwrap_or(release);
                let count = seen.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
                Side::of_runs(if *count > 1 { format!("{name} ({count})") } else { name }, runs)
            },
        );
        Ok(sides.collect())
    }

    pub(super) fn find(&self, probe: &str, measure: &str) -> Option<&Quantity> {
        self.quantities.iter().find(|quantity| quantity.probe == probe && quantity.measure == measure)
    }

    /// The time goes by its unit, which also says whether it was timed or counted.
    pub(super) fn name_of(&self, quantity: &Quantity) -> String {
        if quantity.measure == TIME { self.method.unit() } else { &quantity.measure }.to_owned()
    }

    /// If so, it is worth summing up even with nothing to compare it with.
    pub fn has_many_runs(&self) -> bool {
        self.runs.len() > 1
    }

    pub(super) fn is_of_perf_stat(&self) -> bool {
        self.runs.is_empty()
    }

    pub(super) fn probes(&self) -> BTreeSet<&str> {
        self.quantities.iter().map(|quantity| quantity.probe.as_str()).collect()
    }

    pub(super) fn fingerprints(&self) -> Vec<&Fingerprint> {
        self.runs.iter().map(|run| &run.fingerprint).collect()
    }

    /// On another CPU the control loop differs for good reason, and says nothing of drift.
    pub(super) fn shares_control_with(&self, other: &Side) -> bool {
        let cpus: BTreeSet<String> =
            self.runs.iter().chain(&other.runs).map(|run| run.fingerprint.cpu_name()).collect();
        cpus.len() == 1 && self.method == Method::Timed
    }

    /// The value in each unit that has one, by the unit's place in time.
    fn series(&self, probe: &str, measure: &str) -> BTreeMap<usize, f64> {
        let mut units: BTreeMap<usize, Vec<f64>> = BTreeMap::new();
        for (run_index, run) in self.runs.iter().enumerate() {
            let processes =
                run.results.iter().filter(|result| result.probe == probe).flat_map(|result| &result.processes);
            for (process_index, process) in processes.enumerate() {
                let unit = [process_index, run_index, self.boot_of_run[run_index]][self.level as usize];
                let value = match measure {
                    "order" => Some(unit as f64),
                    "spread" => run.cacheline_spread,
                    _ => measure_of(process, measure),
                };
                value.into_iter().for_each(|value| units.entry(unit).or_default().push(value));
            }
        }
        let whole = |values: Vec<f64>| match measure {
            "min" => values.into_iter().fold(f64::INFINITY, f64::min),
            "max" => values.into_iter().fold(0.0, f64::max),
            _ => mean(&values),
        };
        units.into_iter().map(|(unit, values)| (unit, whole(values))).collect()
    }

    fn paired(&self, x: (&str, &str), y: (&str, &str)) -> Vec<(f64, f64)> {
        let ys = self.series(y.0, y.1);
        self.series(x.0, x.1).into_iter().filter_map(|(unit, x)| Some((x, *ys.get(&unit)?))).collect()
    }

    /// Of two quantities named `PROBE` or `PROBE:MEASURE`, with the number of pairs.
    pub fn correlate(&self, names: [&str; 2]) -> anyhow::Result<(Option<Correlation>, usize)> {
        ensure!(
            !self.is_of_perf_stat(),
            "--correlate needs results of bench or campaign, and {} is from perf stat",
            self.name
        );
        let [x, y] = names.map(|name| {
            let (probe, measure) = name.split_once(':').unwrap_or((name, TIME));
            (!self.series(probe, measure).is_empty()).then_some((probe, measure)).with_context(|| {
                let counters: BTreeSet<&str> = self.quantities.iter().map(|quantity| quantity.measure.as_str()).collect();
                format!(
                    "{} has no quantity `{name}`; write PROBE or PROBE:MEASURE\n    probes: {}\n    measures: {} min mean median max control order spread",
                    self.name,
                    Vec::from_iter(self.probes()).join(" "),
                    Vec::from_iter(counters).join(" ")
                )
            })
        });
        let pairs = self.paired(x?, y?);
        Ok((Correlation::of(&pairs, CONFIDENCE), pairs.len()))
    }
}

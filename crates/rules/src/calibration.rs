//! From the cost model's counts to nanoseconds on one CPU.

use serde::{Deserialize, Serialize};

/// Entries come from the 512-byte slab and so share 8 sets of the L1 cache; past about 64, each walk misses.
const REFERENCE_WALK_NS: [(f64, f64); 7] =
    [(1.0, 0.0), (16.0, 14.0), (32.0, 40.0), (64.0, 114.0), (96.0, 524.0), (128.0, 783.0), (256.0, 1764.0)];
const REFERENCE_NS_PER_INSTRUCTION: f64 = 0.03;
/// getpid under one unrelated rule.
const REFERENCE_FLOOR_NS: f64 = 162.0;
const REFERENCE_L1D_WAYS: f64 = 12.0;
/// Two calls whose modelled times lie closer than this cannot be told apart by timing them.
const LEAST_GAP_NS: f64 = 15.0;

/// How many times as long the rules' instructions take when a program's own work has evicted them, and the fixed work.
/// These and the next are fitted on the everyday programs of `scripts/bench-bill`, and on no database.
const COLD_WORK: f64 = 3.0;
const COLD_FIXED: f64 = 2.0;
/// Audit evicts such a program in turn, which costs it this share of audit's own time.
const EVICTING: f64 = 0.17;
/// With less CPU time between two calls than the first, the cache is warm. With more than the second, it is cold.
const COOLING_NS: [f64; 2] = [500.0, 4000.0];

/// From 0 to 1: how much of audit's code and rules a workload evicts, if it takes so long for each of its calls.
pub fn coldness(cpu_ns_per_call: f64) -> f64 {
    let [warm, cold, own] = [COOLING_NS[0], COOLING_NS[1], cpu_ns_per_call.max(1.0)].map(f64::ln);
    ((own - warm) / (cold - warm)).clamp(0.0, 1.0)
}

/// From the time in audit's functions to all that a workload loses.
pub fn with_evictions(coldness: f64) -> f64 {
    1.0 + coldness * EVICTING
}

/// What a calibration was timed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// Not this CPU's at all.
    Uncalibrated,
    /// Synthetic sets in a trial.
    Trial,
    /// The reference, scaled to what the loaded rules cost.
    LoadedRules,
}

/// What lists of one length cost above the floor. The work in entered rules partly hides behind the walk's waits for
/// memory, so it is timed at each length and not just added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Length {
    pub entries: f64,
    /// At least two, by rising work.
    pub costs: Vec<Work>,
}

/// One timed point: the time of a list whose entered rules take so many instructions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Work {
    /// In the rules that are entered, spread over all the entries.
    pub instructions_per_entry: f64,
    pub rule_ns: f64,
}

/// The table that turns entries and instructions into nanoseconds on one CPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Calibration {
    pub cpu: String,
    pub basis: Basis,
    /// At least two, rising.
    pub lengths: Vec<Length>,
    /// Where it was not timed, the reference's stands in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fixed: Option<Fixed>,
}

/// What one unrelated rule costs above no audit at all.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Fixed {
    pub call_ns: f64,
    /// On top of that, for each path that the call looks up.
    pub name_ns: f64,
}

impl Fixed {
    pub const REFERENCE: Fixed = Fixed { call_ns: 63.0, name_ns: 184.0 };

    pub fn scaled_to(self, call_ns: f64) -> Fixed {
        Fixed { call_ns, name_ns: self.name_ns * call_ns / self.call_ns }
    }
}

/// A timed call, with what the model counts for it.
#[derive(Clone, Copy, Debug)]
pub struct Observed {
    pub timed_ns: f64,
    pub entries: f64,
    pub instructions: f64,
}

/// On the line through the two points around `x`, or the nearest two.
fn interpolate<T>(points: &[T], x: f64, x_of: impl Fn(&T) -> f64, y_of: impl Fn(&T) -> f64) -> f64 {
    let after = points.partition_point(|point| x_of(point) < x).clamp(1, points.len() - 1);
    let (low, high) = (&points[after - 1], &points[after]);
    y_of(low) + (y_of(high) - y_of(low)) * (x - x_of(low)) / (x_of(high) - x_of(low))
}

impl Default for Calibration {
    /// Timed on an Ice Lake VM.
    fn default() -> Calibration {
        Calibration::like_reference("Ice Lake".to_owned(), Basis::Uncalibrated, 1.0, 1.0)
    }
}

impl Calibration {
    /// With its cliff at `stretch` times the length, and everything `factor` times as slow.
    fn like_reference(cpu: String, basis: Basis, stretch: f64, factor: f64) -> Calibration {
        let length = |(entries, walk_ns): (f64, f64)| {
            let entries = 1.0 + (entries - 1.0) * stretch;
            let work = |instructions_per_entry: f64| Work {
                instructions_per_entry,
                rule_ns: factor * (walk_ns * stretch + instructions_per_entry * entries * REFERENCE_NS_PER_INSTRUCTION),
            };
            Length { entries, costs: vec![work(0.0), work(100.0)] }
        };
        let fixed = Some(Fixed::REFERENCE.scaled_to(factor * Fixed::REFERENCE.call_ns));
        Calibration { cpu, basis, lengths: REFERENCE_WALK_NS.map(length).to_vec(), fixed }
    }

    /// From times above the floor. Each length must have been timed with at least two amounts of work.
    pub fn from_trial(cpu: String, observed: &[Observed]) -> Option<Calibration> {
        let mut observed = observed.to_vec();
        observed.sort_by(|a, b| a.entries.total_cmp(&b.entries).then(a.instructions.total_cmp(&b.instructions)));
        let lengths = observed.chunk_by(|a, b| a.entries == b.entries).map(|same_length| {
            let costs = same_length.chunk_by(|a, b| a.instructions == b.instructions).map(|same| Work {
                instructions_per_entry: same[0].instructions / same[0].entries,
                rule_ns: (same.iter().map(|one| one.timed_ns).sum::<f64>() / same.len() as f64).max(0.0),
            });
            Length { entries: same_length[0].entries, costs: costs.collect() }
        });
        Some(Calibration { cpu, basis: Basis::Trial, lengths: lengths.collect(), fixed: None })
            .filter(Calibration::is_sound)
    }

    /// From whole times of calls that do no work of their own: where no other rules may be loaded, the floor cannot
    /// be timed. The reference's cliff is moved by the cache's ways. It is then scaled to the difference of two
    /// calls if the rules treat them differently enough, and else to one call with the reference's floor.
    pub fn from_loaded_rules(cpu: String, l1d_ways: Option<f64>, calls: &[Observed]) -> Option<Calibration> {
        let stretch = l1d_ways.filter(|ways| *ways >= 2.0).map_or(1.0, |ways| ways / REFERENCE_L1D_WAYS);
        let scaled = |factor: f64| Calibration::like_reference(cpu.clone(), Basis::LoadedRules, stretch, factor);
        let reference_ns = |call: &Observed| scaled(1.0).ns(call.entries, call.instructions);
        let by_cost = |a: &&Observed, b: &&Observed| reference_ns(a).total_cmp(&reference_ns(b));
        let (cheap, dear) = calls.iter().min_by(by_cost).zip(calls.iter().max_by(by_cost))?;
        let gap_ns = reference_ns(dear) - reference_ns(cheap);
        Some(scaled(match gap_ns >= LEAST_GAP_NS && dear.timed_ns > cheap.timed_ns {
            true => (dear.timed_ns - cheap.timed_ns) / gap_ns,
            false => dear.timed_ns / (REFERENCE_FLOOR_NS + reference_ns(dear)),
        }))
    }

    fn with_times(&self, fixed_factor: f64, rule_ns: impl Fn(&Length, &Work) -> f64) -> Calibration {
        let length = |length: &Length| {
            let costs = length.costs.iter().map(|work| Work { rule_ns: rule_ns(length, work), ..*work });
            Length { entries: length.entries, costs: costs.collect() }
        };
        let fixed = self.fixed.unwrap_or(Fixed::REFERENCE);
        let fixed = Some(Fixed { call_ns: fixed_factor * fixed.call_ns, name_ns: fixed_factor * fixed.name_ns });
        Calibration { lengths: self.lengths.iter().map(length).collect(), fixed, ..self.clone() }
    }

    pub fn scaled(&self, factor: f64) -> Calibration {
        self.with_times(factor, |_, work| factor * work.rule_ns)
    }

    /// It is timed on loops, which keep the rules in the cache. Where they are evicted, every entry costs what one
    /// costs a loop past the cliff.
    pub fn cooled(&self, coldness: f64) -> Calibration {
        let longest = self.lengths[self.lengths.len() - 1].entries;
        let miss_ns = self.ns(longest + 1.0, 0.0) - self.ns(longest, 0.0);
        self.with_times(1.0 + coldness * (COLD_FIXED - 1.0), |length, work| {
            let walk_ns = self.ns(length.entries, 0.0);
            let cold_ns = walk_ns.max(length.entries * miss_ns) + COLD_WORK * (work.rule_ns - walk_ns).max(0.0);
            work.rule_ns + coldness * (cold_ns - work.rule_ns)
        })
        .scaled(with_evictions(coldness))
    }

    pub fn is_sound(&self) -> bool {
        let rises = |values: Vec<f64>| values.len() >= 2 && values.is_sorted_by(|a, b| a < b);
        let is_sound = |length: &Length| {
            rises(length.costs.iter().map(|work| work.instructions_per_entry).collect())
                && length.costs.iter().all(|work| (0.0..1e12).contains(&work.rule_ns))
        };
        rises(self.lengths.iter().map(|length| length.entries).collect())
            && self.lengths.iter().all(is_sound)
            && self.fixed.iter().flat_map(|fixed| [fixed.call_ns, fixed.name_ns]).all(|ns| (0.0..1e12).contains(&ns))
    }

    /// Of a walk of so many entries, with so many instructions in the rules that it enters.
    pub fn ns(&self, entries: f64, instructions: f64) -> f64 {
        let entries = entries.max(1.0);
        let at_length = |length: &Length| {
            interpolate(&length.costs, instructions / entries, |work| work.instructions_per_entry, |work| work.rule_ns)
        };
        interpolate(&self.lengths, entries, |length| length.entries, at_length).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn observed(entries: f64, instructions: f64, timed_ns: f64) -> Observed {
        Observed { timed_ns, entries, instructions }
    }

    #[test]
    fn a_trial_gives_back_the_costs_that_it_saw_and_those_between() {
        let cost = |entries: f64, instructions: f64| 3.0 * (entries - 1.0) + 0.2 * instructions;
        let grid = [1.0, 10.0, 50.0]
            .map(|entries| [0.0, 90.0 * entries].map(|work| observed(entries, work, cost(entries, work))))
            .concat();
        let calibration = Calibration::from_trial(String::new(), &grid).unwrap();
        for (entries, work) in [(10.0, 0.0), (30.0, 500.0), (1.0, 113.0), (400.0, 9000.0)] {
            assert!((calibration.ns(entries, work) - cost(entries, work)).abs() < 1e-6);
        }
        assert_eq!(Calibration::from_trial(String::new(), &grid[1..]), None);
    }

    #[test]
    fn a_cold_cache_costs_a_short_list_the_most() {
        let warm = Calibration::default();
        assert_eq!([100.0, 1e6].map(coldness), [0.0, 1.0]);
        assert_eq!(warm.cooled(0.0), warm);
        let growth = |entries| warm.cooled(1.0).ns(entries, 200.0) / warm.ns(entries, 200.0);
        assert!(growth(20.0) > 4.0 && (1.0..1.5).contains(&growth(250.0)) && warm.cooled(0.5).is_sound());
    }

    #[test]
    fn loaded_rules_scale_the_reference() {
        let reference = Calibration::default();
        assert!((reference.ns(48.0, 1000.0) - (77.0 + 30.0)).abs() < 1e-9);
        let slower =
            |floor_ns: f64, entries, work| observed(entries, work, floor_ns + 2.0 * reference.ns(entries, work));
        for calls in [
            vec![slower(900.0, 100.0, 5000.0), slower(900.0, 100.0, 0.0)],
            vec![slower(2.0 * REFERENCE_FLOOR_NS, 40.0, 0.0)],
        ] {
            let found = Calibration::from_loaded_rules(String::new(), Some(12.0), &calls).unwrap();
            assert!((found.ns(70.0, 700.0) / reference.ns(70.0, 700.0) - 2.0).abs() < 1e-9);
        }
        assert_eq!(Calibration::from_loaded_rules(String::new(), None, &[]), None);
    }
}

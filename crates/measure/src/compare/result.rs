//! The result of `compare` on runs, campaigns and `perf stat`.

use serde::{Deserialize, Serialize};
use systoll_host::fingerprint::FactDifference;
use systoll_store::Printed;

use super::side::Level;
use super::verdict::{Judgement, Verdict};
use crate::results::Method;

/// Runs, campaigns or reports of `perf stat`, each set against the first: what `compare` and `campaign` print.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Comparison {
    pub method: Method,
    /// The chance that the intervals of all the times hold together, and likewise those of all the counters.
    pub confidence: f64,
    /// A `side` elsewhere is an index into these.
    pub sides: Vec<SideSummary>,
    pub changes: Vec<Change>,
    /// Of each side that has several boots or runs, and of a side that stands alone.
    pub across_boots: Vec<AcrossBoots>,
    pub correlations: Vec<Correlated>,
    pub fingerprint_differences: Vec<FactDifference>,
    /// Null without `--fail-above`.
    pub fail_above: Option<Limit>,
    pub notes: Vec<String>,
}

impl Printed for Comparison {
    const KIND: &str = "compare";
}

/// One of the things that were compared, and what its intervals rest on.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct SideSummary {
    pub name: String,
    pub level: Level,
    /// How many of that level there are. Null where `perf stat` does not say.
    pub count: Option<usize>,
}

/// One time or counter of one side, against the first side's.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Change {
    pub side: usize,
    pub probe: String,
    /// A counter's name. The time goes by its unit: `ns`, or under emulation `instructions`.
    pub measure: String,
    pub base_per_call: f64,
    pub other_per_call: f64,
    /// Null if a side has a single value.
    pub difference_interval_per_call: Option<[f64; 2]>,
    /// Null if the base is zero.
    pub change_percent: Option<f64>,
    /// Null too if the base may be zero.
    pub interval_percent: Option<[f64; 2]>,
    /// How much longer a loop that makes no call took. Null unless the intervals allow for it.
    pub machine_drift_percent: Option<f64>,
    pub verdict: Verdict,
}

/// How one time or counter is spread over the boots, runs or processes of a side.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct AcrossBoots {
    pub side: usize,
    pub probe: String,
    pub measure: String,
    pub min_per_call: f64,
    pub mean_per_call: f64,
    pub median_per_call: f64,
    pub max_per_call: f64,
}

/// How the two quantities of one `--correlate` go together in one side.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Correlated {
    pub side: usize,
    pub x: String,
    pub y: String,
    pub pairs: usize,
    /// Pearson's r. Null with fewer than three pairs, or if a quantity never varies.
    pub r: Option<f64>,
    /// From four pairs on.
    pub interval: Option<[f64; 2]>,
}

/// The probes that do not keep to `--fail-above`.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Limit {
    pub limit_percent: f64,
    pub regressed: Vec<SideProbe>,
    /// Those that seem slower by more than the limit but may be noise, and those that a side lacks.
    pub undecided: Vec<SideProbe>,
    /// The same in sentences, which are also among the comparison's notes.
    #[serde(skip)]
    pub notes: Vec<String>,
}

impl Limit {
    pub fn judgement(&self) -> Judgement {
        Judgement::of(&self.regressed, &self.undecided)
    }
}

/// A probe, and the side in which it is meant.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct SideProbe {
    pub side: usize,
    pub probe: String,
}

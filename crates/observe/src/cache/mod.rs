//! `audit cache`: where the exit list's entries lie, and in a trial what that costs.

mod analyser;

use serde::{Deserialize, Serialize};
use systoll_rules::cache::{Cliff, Geometry, Placement};
use systoll_store::Printed;
use systoll_text::worded;

pub use analyser::Request;

/// How the exit list's entries fall into the sets of the L1 data cache.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct CacheAnalysis {
    pub addresses_from: AddressSource,
    pub cache: Geometry,
    /// The syscall whose walk of the list is meant.
    pub call: String,
    /// Of the loaded rules, or of a trial's first load. Null after a sweep.
    pub placement: Option<Placement>,
    pub loads: Vec<Load>,
    /// Empty unless there are several loads.
    pub correlations: Vec<TimeCorrelation>,
    pub sweep: Option<Sweep>,
    pub notes: Vec<String>,
}

impl Printed for CacheAnalysis {
    const KIND: &str = "audit-cache";
}

worded! {
    /// Where the entries' addresses came from. With `both` the two agree; with `modelled` an even spread stands in.
    AddressSource { Kcore = "kcore", Tracepoint = "tracepoint", Both = "both", Modelled = "modelled" }
}

/// Where one load of the rules in a trial put them, and what a call then took.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Load {
    #[serde(flatten)]
    pub placement: Placement,
    /// Above one unrelated rule.
    pub timed_rule_ns: f64,
    /// Null without such a counter.
    pub l1d_misses_per_call: Option<f64>,
}

/// Pearson's r of the loads' times with another of their figures.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct TimeCorrelation {
    /// The name of that field of a load.
    pub with: String,
    /// Null for fewer than three loads, or if one side never varied.
    pub r: Option<f64>,
    /// At 95%.
    pub interval: Option<[f64; 2]>,
}

/// One length of the list, with means over the sweeps.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Step {
    pub entries: usize,
    pub timed_rule_ns: f64,
    pub predicted_misses: f64,
}

/// The times of a list as it grows past what the cache holds.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Sweep {
    pub steps: Vec<Step>,
    /// Null if the times show none.
    pub cliff: Option<Cliff>,
    /// From the length at which the first set is full to that at which every set overflows, in any of the sweeps.
    pub predicted_range: Option<[usize; 2]>,
}

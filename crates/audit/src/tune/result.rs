//! What `audit tune` has come to.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use systoll_rules::guard::Level;
use systoll_rules::load::Refusal;
use systoll_rules::passes::Pass;
use systoll_rules::prove::Verdict;
use systoll_rules::source::Line;
use systoll_rules::target::{Form, Platform};
use systoll_store::Printed;
use systoll_text::units::time;
use systoll_text::worded;

use crate::live::Live;
use crate::summary::{ModelBasis, SetCosts, rounded};

worded!(
    /// The only verdict under which tuned rules are given out.
    Proved { Same = "same" }
);

/// The result of `audit tune`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Tuning {
    pub verdict: Proved,
    /// The target's name, if it is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    pub target: Platform,
    pub guard: Level,
    /// Of the rules that `after` is for. Results of the first release lack it, and `toll`.
    pub form: Option<Form>,
    pub toll: Option<TollRemoved>,
    pub calibration: ModelBasis,
    /// With `--measure`.
    pub live: Option<Live>,
    pub before: SetCosts,
    pub after: SetCosts,
    /// With `--workload`.
    pub workload: Option<WorkloadToll>,
    /// The form that was not written is an estimate, as are the two `if_` sets.
    pub as_file: Option<SetCosts>,
    pub as_bundle: Option<SetCosts>,
    /// Under `--guard wide`, unless that is the level.
    pub if_wide: Option<SetCosts>,
    /// With `--scanner-safe` or `--baseline`.
    pub scanner_safe: bool,
    pub if_not_scanner_safe: Option<SetCosts>,
    pub passes: Vec<PassWork>,
    /// The native calls that a new guard takes.
    pub guarded_calls: Vec<String>,
    /// Those of them whose side records lose their companions.
    pub lossy_calls: Vec<String>,
    pub refused: Vec<Refusal>,
    pub dropped: Vec<DroppedRule>,
    pub kept_as_written: Vec<KeptRule>,
    pub facts_relied_on: BTreeSet<String>,
    pub assumptions: Vec<String>,
    /// What to know before loading the rules.
    pub cautions: Vec<String>,
    /// The file that was written; likewise `map` and `bundle`.
    pub output: Option<String>,
    pub map: Option<String>,
    pub bundle: Option<WrittenBundle>,
    /// With `-o -`.
    pub rules_text: Option<String>,
    #[serde(skip)]
    pub hints: Hints,
}

impl Printed for Tuning {
    const KIND: &str = "audit-tune";
}

/// What decides which flags the text points to.
#[derive(Default)]
pub struct Hints {
    pub allows_guards: bool,
    /// Those of the cautions that are not about guards, whose price the verdict has.
    pub cautions_on_kernel: Vec<String>,
    /// A guard was left out only because other calls would pay for walking past it.
    pub has_forgone_guard: bool,
    pub has_baseline: bool,
    pub has_output_flag: bool,
    /// Of the toll, by the rules in the form of a bundle.
    pub bundle_removes_share: Option<f64>,
}

/// Modelled, for the workload or else for one of each hot call.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct TollRemoved {
    pub worth_deploying: bool,
    /// Of the walk and the fixed work together.
    #[serde(serialize_with = "rounded::<3, _>")]
    pub removed_share: f64,
    /// The share of what is left that no rule set can avoid.
    #[serde(serialize_with = "rounded::<3, _>")]
    pub fixed_share_of_rest: f64,
    /// Whether the target has the fast path on. The shares above are then of the toll that it leaves.
    #[serde(default)]
    pub has_fastpath: bool,
    /// Of the toll without it, by the fast path under the source's rules.
    #[serde(default, serialize_with = "rounded::<3, _>")]
    pub fastpath_removes_share: f64,
}

/// What audit takes of the workload's CPU time, without its records. It is modelled as in the bill.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct WorkloadToll {
    pub before_ns_per_second: f64,
    pub after_ns_per_second: f64,
    /// The difference, as a share of the workload's CPU time. Null if the bill does not have that.
    pub saved_cpu_share: Option<f64>,
    /// What the bill measured under the rules that were loaded then. Null if it has no measurement.
    pub billed_ns_per_second: Option<f64>,
}

impl WorkloadToll {
    /// Where the workload did not pay for the source, as after an edit or under a bundle, the saving is not today's.
    pub fn against_bill(&self) -> Option<String> {
        let billed = self.billed_ns_per_second.filter(|ns| (ns - self.before_ns_per_second).abs() > 0.05 * ns)?;
        let gain = billed - self.after_ns_per_second;
        Some(format!(
            "The bill measured {} a second under the rules that were loaded then, and the tuned ones cost {} {} than that",
            time(billed),
            time(gain.abs()),
            if gain < 0.0 { "MORE" } else { "less" }
        ))
    }
}

/// What one pass has done.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct PassWork {
    pub name: Pass,
    pub enabled: bool,
    /// Whether it was taken back, since its work could not be proved.
    pub withdrawn: bool,
    pub rules_changed: usize,
}

worded!(
    /// Why a rule can decide no event.
    DropReason { Dead = "dead", Shadowed = "shadowed" }
);

/// A rule of the source that the tuned set does without.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct DroppedRule {
    pub lines: Vec<Line>,
    pub reason: DropReason,
    /// The places of the rules that shadow it.
    pub by: Vec<String>,
}

/// A rule of the source that no pass may touch.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct KeptRule {
    pub line: Line,
    pub reason: String,
    /// Whether `--keep-key` or `--foreign` is the cause.
    #[serde(default)]
    pub on_request: bool,
}

/// Where a bundle is, and the hash to approve.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct WrittenBundle {
    pub folder: String,
    pub sha256: String,
}

/// The result of `audit tune` if not even an unchanged copy could be proved. Nothing is written then.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Undecided {
    /// Always `undecided`.
    pub verdict: Verdict,
    pub doubts: Vec<String>,
}

impl Printed for Undecided {
    const KIND: &str = "audit-tune-undecided";
}

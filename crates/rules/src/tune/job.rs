//! What tuning is given, and what it gives back.

use std::collections::{BTreeMap, BTreeSet};

use crate::calibration::Calibration;
use crate::cost::{Caller, Cost, HOT_CALLS, Model};
use crate::guard::Policy;
use crate::keep::Keep;
use crate::load::Load;
use crate::mask::Mask;
use crate::passes::{Dropped, Pass};
use crate::set::RuleSet;
use crate::source::Source;
use crate::target::{Form, Target};
use crate::workload::Usage;

/// A source to tune, and all the choices that shape the result.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub source: &'a Source,
    /// The source as loaded for the target today; it must not stop part-way.
    pub load: &'a Load,
    pub keep_going: bool,
    pub target: &'a Target,
    pub form: Form,
    pub policy: &'a Policy,
    pub passes: &'a [Pass],
    /// Whether the perm classes of the target's very kernel may be relied on.
    pub only_this_kernel: bool,
    /// Whether a call may cost more than under the source, where others gain by it.
    pub allows_dearer: bool,
    /// For the figures alone: the passes go by instructions.
    pub calibration: &'a Calibration,
    /// The calls to tune for; if there are none, the usual hot ones.
    pub workload: &'a [Usage],
    pub keep: &'a Keep,
}

/// The size of a set, and what it costs the hot calls.
#[derive(Clone, Debug)]
pub struct Summary {
    /// Of the rules that load today.
    pub rules: usize,
    pub exit_list_entries: usize,
    pub costs: [Cost; HOT_CALLS.len()],
}

impl Summary {
    pub fn of(set: &RuleSet, model: &Model<'_>) -> Summary {
        let (rules, exit_list_entries) = model.sizes(set);
        Summary { rules, exit_list_entries, costs: model.of_hot_calls(set, Caller::Service) }
    }
}

/// A rule file that is proved to log what its source does.
pub struct Tuned {
    pub text: String,
    /// As the passes left it: for any later load, and with the source's lines.
    pub set: RuleSet,
    /// The text as it loads today.
    pub loaded: RuleSet,
    pub changes: BTreeMap<Pass, usize>,
    pub dropped: Vec<Dropped>,
    pub trimmed: Vec<Dropped>,
    /// Passes that were taken back because their work could not be proved.
    pub withdrawn: Vec<Pass>,
    /// What stood in the way of that proof.
    pub withdrawn_for: Vec<String>,
    /// Native calls that a new guard takes.
    pub guarded: Mask,
    /// Those of them that write side records, which lose their companions.
    pub lossy: Mask,
    /// Whether a guard was left out only because other calls would pay for walking past it.
    pub has_forgone_guard: bool,
    /// What the user must know before loading it.
    pub cautions: Vec<String>,
    pub assumptions: Vec<String>,
    pub facts_relied_on: BTreeSet<String>,
}

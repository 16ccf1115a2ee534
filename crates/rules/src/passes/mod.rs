//! The passes: small named rewrites, repeated until none of them gains anything more.
//!
//! They are meant to be sound, but nothing rests on that: the prover checks what they produce.

mod ceilings;
mod costs;
mod drop;
mod guards;
mod list;
mod merge;
mod narrow;
mod order;
mod prefilter;

use std::collections::BTreeMap;

use ceilings::{Ceiling, Ceilings};
use costs::Costs;
use list::RuleList;
use systoll_text::worded;

use crate::calls::CallTable;
use crate::cost::Model;
use crate::guard::Policy;
use crate::mask::Mask;
use crate::set::RuleSet;
use crate::workload::Usage;

pub use drop::{Dropped, DroppedFor};

/// Far more than any set has needed; it only bounds the time.
const MAX_ROUNDS: usize = 12;
/// Of the cold calls that a rewriting has made dearer, so many are watched in the next.
const MORE_CEILINGS: usize = 8;

worded!(
    /// A named rewrite. They run in this order.
    Pass {
        DropDead = "drop-dead",
        DropShadowed = "drop-shadowed",
        MergeMasks = "merge-masks",
        MergePerms = "merge-perms",
        FuseTwins = "fuse-twins",
        MergeValues = "merge-values",
        FuseByPerm = "fuse-by-perm",
        Narrow = "narrow",
        OrderFields = "order-fields",
        Reorder = "reorder",
        Guard = "guard",
    }
);

impl Pass {
    /// What it did, to follow a count of rules.
    pub fn description(self) -> &'static str {
        match self {
            Pass::DropDead => "dropped that can never match",
            Pass::DropShadowed => "dropped or trimmed that earlier rules shadow",
            Pass::MergeMasks => "merged into another that differed only in its calls",
            Pass::MergePerms => "merged into another that differed only in perm",
            Pass::FuseTwins => "fused with a twin of the other ABI",
            Pass::MergeValues => "merged into another that differed only in a value",
            Pass::FuseByPerm => "fused with a twin, with perm to tell the ABIs apart",
            Pass::Narrow => "narrowed to the calls that perm can match",
            Pass::OrderFields => "with the cheapest refusal moved first",
            Pass::Reorder => "moved up to end the walk sooner",
            Pass::Guard => "put at the head of the list",
        }
    }
}

/// A set as the passes have left it, not yet proved.
#[derive(Clone)]
pub struct Rewritten {
    pub set: RuleSet,
    /// How many rules each pass changed.
    pub changes: BTreeMap<Pass, usize>,
    pub dropped: Vec<Dropped>,
    /// Rules that lost only some of their calls to earlier ones.
    pub trimmed: Vec<Dropped>,
    /// The native calls that new guards take.
    pub guarded: Mask,
    /// Whether a guard was left out only because other calls would pay for walking past it.
    pub has_forgone_guard: bool,
}

/// What stays the same between the rewritings of one source.
pub struct Rewriter<'a> {
    tables: &'a [CallTable; 2],
    model: &'a Model<'a>,
    ceilings: Ceilings,
}

impl<'a> Rewriter<'a> {
    /// No call will cost more than under `limit`, if there is one.
    pub fn new(
        limit: Option<&RuleSet>,
        tables: &'a [CallTable; 2],
        model: &'a Model<'a>,
        workload: &[Usage],
    ) -> Rewriter<'a> {
        let ceilings = limit.map(|set| Ceilings::of(set, model, &tables[0], workload)).unwrap_or_default();
        Rewriter { tables, model, ceilings }
    }

    /// Pricing every call at every step would be slow, so the passes watch the busy ones. If a cold one comes out
    /// dearer, they start again and watch that too.
    pub fn run(&self, set: &RuleSet, passes: &[Pass], policy: &Policy, workload: &[Usage]) -> Rewritten {
        let mut watched = self.ceilings.busy.clone();
        let attempt = |passes: &[Pass], watched: &[Ceiling]| {
            rewrite(set, passes, policy, self.tables, &Costs::new(self.model, self.tables, set, workload, watched))
        };
        for round in 1..MAX_ROUNDS {
            let (rewritten, known) = (attempt(passes, &watched), watched.len());
            let rules = self.model.exit_rules(&rewritten.set);
            let broken = self.ceilings.single.iter().filter(|ceiling| ceiling.is_broken_by(&rules, self.model));
            watched.extend(broken.take(MORE_CEILINGS * round).cloned());
            if watched.len() == known {
                return rewritten;
            }
        }
        attempt(passes, &[&self.ceilings.busy[..], &self.ceilings.single].concat())
    }
}

fn rewrite(set: &RuleSet, passes: &[Pass], policy: &Policy, tables: &[CallTable; 2], costs: &Costs<'_>) -> Rewritten {
    let mut list = RuleList::new(set, tables);
    let (mut changes, mut dropped, mut trimmed) = (BTreeMap::new(), Vec::new(), Vec::new());
    let mut guards = guards::Added::default();
    for _ in 0..MAX_ROUNDS {
        let mut is_stable = true;
        for pass in Pass::ALL.iter().filter(|pass| passes.contains(pass)) {
            let count = match pass {
                Pass::DropDead => drop::dead(&mut list, &mut dropped),
                Pass::DropShadowed => drop::shadowed(&mut list, costs, &mut dropped, &mut trimmed),
                Pass::MergeMasks => costs.unless_dearer(&mut list, merge::masks),
                Pass::MergePerms => costs.unless_dearer(&mut list, merge::perms),
                Pass::FuseTwins => costs.unless_dearer(&mut list, merge::twins),
                Pass::MergeValues => costs.if_it_pays(&mut list, merge::values),
                Pass::FuseByPerm => costs.if_it_pays(&mut list, merge::twins_by_perm),
                Pass::Narrow => narrow::run(&mut list, costs),
                Pass::OrderFields => costs.if_it_pays(&mut list, |list| order::fields(list, costs)),
                Pass::Reorder => costs.if_it_pays(&mut list, |list| order::rules(list, costs)),
                // Whether a guard pays depends on how short the list has become, so it waits for the others.
                Pass::Guard if is_stable => guards::run(&mut list, policy, costs, &mut guards),
                Pass::Guard => 0,
            };
            *changes.entry(*pass).or_default() += count;
            is_stable &= count == 0;
        }
        if is_stable {
            break;
        }
    }
    let has_forgone_guard = !(guards.forgone - guards.calls).is_empty();
    Rewritten { set: list.to_set(set), changes, dropped, trimmed, guarded: guards.calls, has_forgone_guard }
}

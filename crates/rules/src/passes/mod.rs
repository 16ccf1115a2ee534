//! The passes: small named rewrites, repeated until none of them gains anything more.
//!
//! They are meant to be sound, but nothing rests on that: the prover checks what they produce.

mod drop;
mod guards;
mod list;
mod merge;
mod narrow;
mod order;

use std::collections::BTreeMap;
use std::sync::Arc;

use list::RuleList;

use crate::calls::CallTable;
use crate::cost::{Caller, Cost, HOT_CALLS, HotCall, Model};
use crate::event::Act;
use crate::guard::Policy;
use crate::interpret::Interpreter;
use crate::mask::Mask;
use crate::rule::{Action, Rule, worded};
use crate::set::{Entry, RuleSet};
use crate::source::Line;

/// Far more than any set has needed; it only bounds the time.
const MAX_ROUNDS: usize = 12;
/// No pass, nor all guards together, may make a hot call cost more than this many times what it did.
const TOLERANCE: f64 = 1.02;

worded!(Pass {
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
});

impl Pass {
    /// What it did, to follow a count of rules.
    pub fn deed(self) -> &'static str {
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DroppedFor {
    Dead,
    /// By the rules at these places.
    Shadowed(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct Dropped {
    pub lines: Vec<Arc<Line>>,
    pub reason: DroppedFor,
}

pub struct Rewritten {
    pub set: RuleSet,
    /// How many rules each pass changed.
    pub changes: BTreeMap<Pass, usize>,
    pub dropped: Vec<Dropped>,
    /// The native calls that new guards take.
    pub guarded: Mask,
}

pub fn run(set: &RuleSet, passes: &[Pass], policy: &Policy, tables: &[CallTable; 2], model: &Model<'_>) -> Rewritten {
    let costs = Costs { model, tables, like: set };
    let mut list = RuleList::new(set, tables);
    let (mut changes, mut dropped, mut guarded) = (BTreeMap::new(), Vec::new(), Mask::EMPTY);
    for _ in 0..MAX_ROUNDS {
        let mut is_stable = true;
        for pass in Pass::ALL.iter().filter(|pass| passes.contains(pass)) {
            let count = match pass {
                Pass::DropDead => drop::dead(&mut list, &mut dropped),
                Pass::DropShadowed => drop::shadowed(&mut list, &mut dropped),
                Pass::MergeMasks => merge::masks(&mut list),
                Pass::MergePerms => merge::perms(&mut list),
                Pass::FuseTwins => merge::twins(&mut list),
                Pass::MergeValues => costs.if_it_pays(&mut list, merge::values),
                Pass::FuseByPerm => costs.if_it_pays(&mut list, merge::twins_by_perm),
                Pass::Narrow => narrow::run(&mut list),
                Pass::OrderFields => costs.if_it_pays(&mut list, order::fields),
                Pass::Reorder => costs.if_it_pays(&mut list, |list| order::rules(list, &costs)),
                // Whether a guard pays depends on how short the list has become, so it waits for the others.
                Pass::Guard if is_stable => guards::run(&mut list, policy, &costs, &mut guarded),
                Pass::Guard => 0,
            };
            *changes.entry(*pass).or_default() += count;
            is_stable &= count == 0;
        }
        if is_stable {
            break;
        }
    }
    Rewritten { set: list.to_set(set), changes, dropped, guarded }
}

/// The cost model, as the passes consult it.
struct Costs<'a> {
    model: &'a Model<'a>,
    tables: &'a [CallTable; 2],
    like: &'a RuleSet,
}

impl Costs<'_> {
    fn of(&self, list: &RuleList<'_>) -> [Cost; HOT_CALLS.len()] {
        self.model.of_hot_calls(&list.to_set(self.like), Caller::Service)
    }

    /// Every hot call by every caller, each in proportion to its own cost.
    fn total(&self, list: &RuleList<'_>) -> f64 {
        let set = list.to_set(self.like);
        let costs =
            Caller::ALL.into_iter().flat_map(|caller| self.model.of_hot_calls(&set, caller).into_iter().zip(HOT_CALLS));
        costs.map(|(cost, hot)| cost.modelled_instructions / hot.floor).sum()
    }

    /// A call that is logged costs far more than its walk, so it is left out.
    fn spares_every_call(&self, before: &RuleList<'_>, after: &RuleList<'_>) -> bool {
        let whole = |cost: Cost, hot: HotCall| hot.floor + cost.modelled_instructions;
        let mut calls = self.of(before).into_iter().zip(self.of(after)).zip(HOT_CALLS);
        calls.all(|((was, now), hot)| now.logged || whole(now, hot) <= TOLERANCE * whole(was, hot))
    }

    fn helps_some_call(&self, before: &RuleList<'_>, after: &RuleList<'_>) -> bool {
        self.of(after)
            .iter()
            .zip(self.of(before))
            .any(|(now, was)| now.modelled_instructions < was.modelled_instructions)
    }

    /// Runs a pass that can make some calls dearer, and keeps its work only if it does not on the whole.
    fn if_it_pays(&self, list: &mut RuleList<'_>, pass: impl Fn(&mut RuleList<'_>) -> usize) -> usize {
        let mut trial = list.clone();
        let count = pass(&mut trial);
        if count == 0 || self.total(&trial) > self.total(list) || !self.spares_every_call(list, &trial) {
            return 0;
        }
        *list = trial;
        count
    }

    /// Whether it is a `never` rule that ends the walk for some hot call.
    fn takes_hot_call(&self, rule: &Rule) -> bool {
        let numbers =
            HOT_CALLS.iter().flat_map(|hot| hot.calls).filter_map(|name| self.tables[0].abi.call_number(name));
        let mut events = numbers
            .filter(|nr| rule.mask.contains(*nr))
            .flat_map(|nr| Caller::ALL.map(|caller| self.model.event(nr, caller)));
        let interpreter = Interpreter { set: self.like, tables: self.tables };
        rule.action == Action::Never && events.any(|event| matches!(&event.act, Act::Call(call) if interpreter.first_refusal(rule, &event, call).is_none()))
    }

    /// The calls in a guard's mask that cost more now than they would if it came first.
    fn calls_dearer_than(&self, list: &RuleList<'_>, guard: &Entry) -> Mask {
        let (now, guarded) = (list.to_set(self.like), RuleSet { entries: vec![guard.clone()], ..RuleSet::default() });
        let cost = |set: &RuleSet, nr: u32| self.model.of_call(set, nr, Caller::Service).modelled_instructions;
        guard.rule.mask.iter().filter(|nr| cost(&now, *nr) > cost(&guarded, *nr)).collect()
    }
}

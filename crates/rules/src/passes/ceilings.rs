//! What each call costs under the source, which no rewriting may exceed.

use crate::calls::CallTable;
use crate::cost::instructions::{ROUNDING, WALK};
use crate::cost::{Caller, ExitRules, HOT_CALLS, Model, hot_call_numbers};
use crate::event::Event;
use crate::mask::Mask;
use crate::set::RuleSet;
use crate::workload::{Usage, commonest};

/// A mix of calls, and its instructions under the source.
#[derive(Clone)]
pub struct Ceiling {
    /// Each with its weight.
    calls: Vec<(Event, f64)>,
    instructions: f64,
    /// A call that enters every rule, as mkdir enters every watch, has no saving to set against walking past a guard.
    /// If that counted, a set of watches could never have the guard that was asked for.
    may_pass_guards: bool,
}

/// All the limits on what a rewritten set may cost.
#[derive(Default)]
pub struct Ceilings {
    /// For the hot calls as they are reported, and for the workload as a whole.
    pub busy: Vec<Ceiling>,
    /// For every native call by itself.
    pub single: Vec<Ceiling>,
}

impl Ceiling {
    fn cost(&self, rules: &ExitRules<'_>, model: &Model<'_>) -> f64 {
        self.calls
            .iter()
            .map(|(event, weight)| weight * model.of_event_under(rules, event, |_| {}).modelled_instructions)
            .sum()
    }

    pub fn is_broken_by(&self, rules: &ExitRules<'_>, model: &Model<'_>) -> bool {
        let excess = self.cost(rules, model) - self.instructions - ROUNDING;
        let guards = || rules.set.entries.iter().filter(|entry| self.may_pass_guards && entry.lines.is_empty()).count();
        excess > 0.0 && excess > guards() as f64 * WALK
    }
}

impl Ceilings {
    /// For each kind of caller. A call that is logged costs far more than its walk, so it has no ceiling.
    pub fn of(source: &RuleSet, model: &Model<'_>, table: &CallTable, workload: &[Usage]) -> Ceilings {
        let source = &model.exit_rules(source);
        let ceiling = |mut calls: Vec<(Event, f64)>, may_pass_guards: bool| {
            let mut instructions = 0.0;
            calls.retain(|(event, weight)| {
                let cost = model.of_event_under(source, event, |_| {});
                instructions += if cost.logged { 0.0 } else { weight * cost.modelled_instructions };
                !cost.logged
            });
            Ceiling { calls, instructions, may_pass_guards }
        };
        let own = commonest(workload, model);
        let hot = HOT_CALLS.iter().flat_map(|hot| Caller::ALL.map(|caller| (hot, caller))).map(|(hot, caller)| {
            let numbers = hot.calls.iter().filter_map(|name| table.abi.call_number(name));
            numbers.map(|nr| (model.event_of(false, nr, caller.process(), 0), 1.0)).collect()
        });
        let busy = hot.chain([own.clone()]).map(|calls| ceiling(calls, false)).collect();

        let first: Mask = hot_call_numbers(table.abi).collect();
        let numbers = first.iter().chain((table.abi.assigned_calls() - first).iter());
        let processes = Caller::ALL.map(Caller::process);
        let usual = numbers.flat_map(|nr| processes.clone().map(|process| model.event_of(false, nr, process, 0)));
        let single = own.into_iter().map(|(event, _)| event).chain(usual);
        Ceilings { busy, single: single.map(|event| ceiling(vec![(event, 1.0)], true)).collect() }
    }
}

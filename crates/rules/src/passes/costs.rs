//! The cost model, as the passes consult it: for a workload if there is one, and else for the usual hot calls.

use super::ceilings::Ceiling;
use super::list::RuleList;
use crate::calls::CallTable;
use crate::cost::instructions::ROUNDING;
use crate::cost::{Caller, Cost, HOT_CALLS, Model, hot_call_numbers};
use crate::event::{Event, Process, Trigger};
use crate::interpret::Interpreter;
use crate::mask::Mask;
use crate::rule::{Action, Attr, Op, Rule};
use crate::set::{Entry, RuleSet};
use crate::workload::{Usage, commonest};

/// Of a workload, the passes look at the kinds of process that make its very commonest calls.
const MOST_CALLERS: usize = 4;

/// Tells a pass whether a rewrite pays.
pub struct Costs<'a> {
    pub model: &'a Model<'a>,
    tables: &'a [CallTable; 2],
    like: &'a RuleSet,
    workload: Vec<(Event, f64)>,
    /// The usual hot calls by each kind of caller, and the workload's.
    busy: Vec<Event>,
    ceilings: &'a [Ceiling],
}

impl<'a> Costs<'a> {
    pub fn new(
        model: &'a Model<'a>,
        tables: &'a [CallTable; 2],
        like: &'a RuleSet,
        workload: &[Usage],
        ceilings: &'a [Ceiling],
    ) -> Costs<'a> {
        let workload = commonest(workload, model);
        let usual = hot_call_numbers(tables[0].abi)
            .flat_map(|nr| Caller::ALL.map(|caller| model.event_of(false, nr, caller.process(), 0)));
        let busy = usual.chain(workload.iter().map(|usage| usage.0.clone())).collect();
        Costs { model, tables, like, workload, busy, ceilings }
    }

    /// Native ones, the workload's first.
    pub fn hot_calls(&self) -> impl Iterator<Item = u32> {
        let abi = self.tables[0].abi;
        let own = self.workload.iter().filter_map(move |(event, _)| match &event.trigger {
            Trigger::Call(call) if call.abi == abi => Some(call.nr),
            _ => None,
        });
        own.chain(hot_call_numbers(abi))
    }

    /// Those whom a guard with conditions may serve.
    pub fn callers(&self) -> Vec<Process> {
        let mut callers: Vec<Process> = Vec::new();
        for (event, _) in &self.workload {
            if callers.len() < MOST_CALLERS && !callers.contains(&event.process) {
                callers.push(event.process.clone());
            }
        }
        if callers.is_empty() { Caller::ALL.map(Caller::process).to_vec() } else { callers }
    }

    /// A rough share of the calls for which a test of an id holds; never 0 or 1.
    pub fn chance_of_id(&self, attr: Attr, op: Op, value: u32) -> f64 {
        let holds = |process: &Process| op.holds(process.numbers.get(attr), value);
        0.05 + match self.workload.is_empty() {
            true => 0.3 * Caller::ALL.iter().filter(|caller| holds(&caller.process())).count() as f64,
            false => {
                0.9 * self.workload.iter().filter(|usage| holds(&usage.0.process)).map(|usage| usage.1).sum::<f64>()
            }
        }
    }

    fn instructions(&self, set: &RuleSet, event: &Event) -> f64 {
        self.model.of_event(set, event, |_| {}).modelled_instructions
    }

    /// The workload's mean call, or else every hot call by every caller, each in proportion to its own cost.
    fn total(&self, set: &RuleSet) -> f64 {
        if !self.workload.is_empty() {
            return self.workload.iter().map(|(event, share)| share * self.instructions(set, event)).sum();
        }
        let costs =
            Caller::ALL.into_iter().flat_map(|caller| self.model.of_hot_calls(set, caller).into_iter().zip(HOT_CALLS));
        costs.map(|(cost, hot): (Cost, _)| cost.modelled_instructions / hot.floor).sum()
    }

    pub fn is_cheaper(&self, after: &RuleList<'_>, before: &RuleList<'_>) -> bool {
        self.total(&after.to_set(self.like)) + ROUNDING < self.total(&before.to_set(self.like))
    }

    pub fn helps_some_call(&self, after: &RuleList<'_>, before: &RuleList<'_>) -> bool {
        let [after, before] = [after, before].map(|list| list.to_set(self.like));
        self.busy.iter().any(|event| self.instructions(&after, event) + ROUNDING < self.instructions(&before, event))
    }

    /// Whether no call costs more than under the source.
    pub fn spares_every_call(&self, list: &RuleList<'_>) -> bool {
        let set = list.to_set(self.like);
        let rules = self.model.exit_rules(&set);
        !self.ceilings.iter().any(|ceiling| ceiling.is_broken_by(&rules, self.model))
    }

    /// Runs a pass, and keeps its work unless some call is the dearer for it.
    pub fn unless_dearer(&self, list: &mut RuleList<'_>, pass: impl FnOnce(&mut RuleList<'_>) -> usize) -> usize {
        self.attempt(list, pass, |_, _| true)
    }

    /// Likewise for a pass that may cost more than it saves.
    pub fn if_it_pays(&self, list: &mut RuleList<'_>, pass: impl FnOnce(&mut RuleList<'_>) -> usize) -> usize {
        self.attempt(list, pass, |after, before| self.is_cheaper(after, before))
    }

    fn attempt(
        &self,
        list: &mut RuleList<'_>,
        pass: impl FnOnce(&mut RuleList<'_>) -> usize,
        pays: impl Fn(&RuleList<'_>, &RuleList<'_>) -> bool,
    ) -> usize {
        let mut trial = list.clone();
        let count = pass(&mut trial);
        if count == 0 || !pays(&trial, list) || !self.spares_every_call(&trial) {
            return 0;
        }
        *list = trial;
        count
    }

    /// Whether a rule in another's place saves the busy calls something: if not, its line stays as it was written.
    pub fn is_worth_rewriting(&self, old: &Rule, new: &Rule) -> bool {
        let enters = |event: &&Event| matches!(&event.trigger, Trigger::Call(call) if old.mask.contains(call.nr));
        if !self.busy.iter().any(|event| enters(&event)) {
            return false;
        }
        let [old, new] = [old, new].map(|rule| RuleSet::of_entries([Entry::bare(rule.clone())]));
        let savings = self.busy.iter().filter(enters);
        savings.map(|event| self.instructions(&old, event) - self.instructions(&new, event)).sum::<f64>() > ROUNDING
    }

    /// Whether it is a `never` rule that ends the walk for some hot call.
    pub fn takes_hot_call(&self, rule: &Rule) -> bool {
        let interpreter = Interpreter { set: self.like, tables: self.tables };
        let takes = |event: &Event| match &event.trigger {
            Trigger::Call(call) => {
                rule.mask.contains(call.nr) && interpreter.first_refusal(rule, event, call).is_none()
            }
            _ => false,
        };
        rule.action == Action::Never && self.busy.iter().any(takes)
    }

    /// The calls in a guard's mask that cost more now than they would if it came first.
    pub fn calls_dearer_than(&self, list: &RuleList<'_>, guard: &Rule) -> Mask {
        let (now, guarded) = (list.to_set(self.like), RuleSet::of_entries([Entry::bare(guard.clone())]));
        let cost = |set: &RuleSet, nr: u32| self.model.of_call(set, nr, Caller::Service).modelled_instructions;
        guard.mask.iter().filter(|nr| cost(&now, *nr) > cost(&guarded, *nr)).collect()
    }
}

//! Guards: `never` rules at the head of the list that end the walk for calls that nothing below would log.

use super::costs::Costs;
use super::list::{RuleList, Slot};
use crate::event::Process;
use crate::guard::Policy;
use crate::mask::Mask;
use crate::rule::{Action, Attr, Field, List, Op, Rule};
use crate::set::Entry;

/// The most ids that a guard may test.
const MAX_CONDITIONS: usize = 3;

/// What has come of guarding so far.
#[derive(Default)]
pub struct Added {
    /// The native calls that the new guards take.
    pub calls: Mask,
    /// Those of guards that would pay, but make other calls dearer.
    pub forgone: Mask,
}

pub fn run(list: &mut RuleList<'_>, policy: &Policy, costs: &Costs<'_>, added: &mut Added) -> usize {
    let Some(head) = head_of(list).filter(|_| policy.allows_guards()) else { return 0 };
    let (tables, length) = (list.tables, list.len());
    let allowed = (policy.quiet_calls(tables) | policy.lossy_calls(list.slots().map(Slot::rule), tables)).native();
    let allowed = allowed & tables[0].abi.assigned_calls();
    let logged = loggers(list, Mask::ALL).fold(Mask::EMPTY, |calls, slot| calls | slot.reach.native());

    let mut guards = Guards { costs, list, head, added };
    guards.offer_plain(allowed - logged);
    for calls in guards.contested_groups(allowed & logged) {
        // A watch can be picked early in a call, under other ids, and can take its key from a rule below the guard.
        // An io_uring operation has ids of its own.
        if loggers(guards.list, calls).all(|slot| slot.is_listed) {
            costs.callers().iter().for_each(|caller| guards.offer_conditional(calls, caller));
        }
    }
    list.len() - length
}

/// The first place for a guard. It must never be the only rule that loads, since it would then turn the collection of
/// names on. So where the very first rule may stop the load, it goes behind that.
fn head_of(list: &RuleList<'_>) -> Option<usize> {
    let is_sure = |slot: &Slot, hard_deps| slot.rule().list.is_counted() && slot.entry.is_counted_past(hard_deps);
    let appended = list.slots().take_while(|slot| slot.entry.prepended).count();
    if list.slots().any(|slot| is_sure(slot, 0)) {
        return Some(appended);
    }
    (appended..list.len()).find(|index| is_sure(&list[*index], usize::MAX)).map(|first| first + 1)
}

/// The `always` rules that can match one of these native calls.
fn loggers<'a>(list: &'a RuleList<'_>, calls: Mask) -> impl Iterator<Item = &'a Slot> {
    list.slots().filter(move |slot| slot.rule().action == Action::Always && slot.reach.native().intersects(&calls))
}

struct Guards<'l, 'a> {
    list: &'l mut RuleList<'a>,
    costs: &'l Costs<'l>,
    head: usize,
    added: &'l mut Added,
}

impl Guards<'_, '_> {
    /// For a place in the list. It is loaded just after the rule ahead of it.
    fn guard(&self, place: usize, mask: Mask, mut fields: Vec<Field>) -> Entry {
        fields.push(Field::Number { attr: Attr::Arch, op: Op::Eq, value: self.list.tables[0].abi.audit_arch() });
        let first = self.list.slots().map(|slot| slot.entry.order).min().unwrap_or(0);
        let ahead = self.list.slots().take(place).next_back().filter(|slot| !slot.entry.prepended);
        let (order, hard_deps) = ahead.map_or((first, 0), |slot| (slot.entry.order, slot.entry.hard_deps));
        let rule = Rule { list: List::Exit, action: Action::Never, mask, fields, key: None };
        Entry { order, hard_deps, is_rewritten: true, ..Entry::bare(rule) }
    }

    /// Just past the rules at the head that already end the walk for hot calls.
    fn end_of_guards(&self) -> usize {
        let is_guard = |slot: &&Slot| slot.is_listed && self.costs.takes_hot_call(slot.rule());
        self.head + self.list.slots().skip(self.head).take_while(is_guard).count()
    }

    /// Puts a guard at `place`, if it can go there and `pays` finds the list the better for it.
    fn offer(&mut self, place: usize, guard: Entry, pays: impl Fn(&RuleList<'_>, &RuleList<'_>) -> bool) -> bool {
        if !self.list.can_add(&guard) {
            return false;
        }
        let (mut trial, calls) = (self.list.clone(), guard.rule.mask);
        trial.insert(place, guard);
        if !pays(&trial, self.list) {
            return false;
        }
        let is_taken = self.costs.spares_every_call(&trial);
        if is_taken {
            *self.list = trial;
        }
        *if is_taken { &mut self.added.calls } else { &mut self.added.forgone } |= calls;
        is_taken
    }

    /// One guard for every call that nothing logs and that pays more for the walk than it would for the guard.
    fn offer_plain(&mut self, calls: Mask) {
        let costs = self.costs;
        let calls = costs.calls_dearer_than(self.list, &self.guard(self.head, calls, Vec::new()).rule);
        // Calls that the source's own first rules take must not pay for a guard ahead of those.
        for place in [self.head, self.end_of_guards()] {
            let mut guard = self.guard(place, calls, Vec::new());
            if !self.list.can_add(&guard) {
                guard.rule.mask = calls - self.list.tables[0].signal_class;
            }
            if guard.rule.mask.is_empty() || self.offer(place, guard, |new, old| costs.helps_some_call(new, old)) {
                return;
            }
        }
    }

    /// For each hot call that some `always` rule can match, all the calls that just the same rules can.
    fn contested_groups(&self, contested: Mask) -> Vec<Mask> {
        let mut groups: Vec<Mask> = Vec::new();
        for nr in self.costs.hot_calls() {
            if contested.contains(nr) && !groups.iter().any(|group| group.contains(nr)) {
                groups.push(loggers(self.list, contested).fold(contested, |group, slot| match slot.reach.native() {
                    calls if calls.contains(nr) => group & calls,
                    calls => group - calls,
                }));
            }
        }
        groups
    }

    /// A guard for the processes that, like this caller, fail some test of an id in every rule that logs these calls.
    fn offer_conditional(&mut self, calls: Mask, caller: &Process) {
        let fails = |(attr, op, value): (Attr, Op, u32)| !op.holds(caller.numbers.get(attr), value);
        let escape = |slot: &Slot| {
            let written = slot
                .rule()
                .fields
                .iter()
                .filter(|field| matches!(field, Field::Number { .. }))
                .filter_map(Field::as_number);
            let failed = written.filter(|test| Attr::USER_IDS.contains(&test.0) && fails(*test));
            // The login id is the best one to go by: no call changes it by the way, and no daemon has one.
            let (attr, op, value) = failed.max_by_key(|test| test.0 == Attr::Auid)?;
            Some(Field::Number { attr, op: op.negated()?, value })
        };
        let Some(mut fields) = loggers(self.list, calls).map(escape).collect::<Option<Vec<Field>>>() else { return };
        fields.sort();
        fields.dedup();
        if fields.len() <= MAX_CONDITIONS {
            let (place, costs) = (self.end_of_guards(), self.costs);
            self.offer(place, self.guard(place, calls, fields), |new, old| costs.is_cheaper(new, old));
        }
    }
}

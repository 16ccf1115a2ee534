//! Dropping rules that can never match, and rules or calls that earlier rules always take first.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::costs::Costs;
use super::list::{RuleList, Slot};
use super::narrow::with_mask;
use super::prefilter::Prefilter;
use crate::mask::Mask;
use crate::reach::Reach;
use crate::rule::{Attr, Field};
use crate::source::Line;
use crate::values::Values;

/// Why a rule, or some of its calls, could go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DroppedFor {
    Dead,
    /// By the rules at these places.
    Shadowed(Vec<String>),
}

/// The lines of a rule that a pass has dropped or trimmed.
#[derive(Clone, Debug)]
pub struct Dropped {
    pub lines: Vec<Arc<Line>>,
    pub reason: DroppedFor,
}

pub fn dead(list: &mut RuleList<'_>, dropped: &mut Vec<Dropped>) -> usize {
    let before = dropped.len();
    for index in (0..list.len()).rev() {
        if list[index].reach.is_empty() && can_go(list, index) {
            dropped.push(Dropped { lines: list.remove(index).lines, reason: DroppedFor::Dead });
        }
    }
    dropped.len() - before
}

pub fn shadowed(
    list: &mut RuleList<'_>,
    costs: &Costs<'_>,
    dropped: &mut Vec<Dropped>,
    trimmed: &mut Vec<Dropped>,
) -> usize {
    let mut changes = 0;
    let mut prefilter = Prefilter::of(list);
    let mut index = 0;
    while index < list.len() {
        let slot = &list[index];
        let candidates = || prefilter.earlier_than(index, slot).map(|earlier| &list[earlier]);
        let (left, by) = if slot.can_change() { uncovered(slot, candidates(), list) } else { (slot.reach, Vec::new()) };
        if left.is_empty() && !by.is_empty() && can_go(list, index) {
            dropped.push(Dropped { lines: list.remove(index).lines, reason: DroppedFor::Shadowed(by) });
            prefilter.remove(index);
            changes += 1;
            continue;
        }
        let shorter = (left != slot.reach && !left.is_empty() && slot.rule().mask != Mask::ALL)
            .then(|| with_mask(slot.rule(), left.numbers(), list.tables))
            .filter(|shorter| costs.is_worth_rewriting(slot.rule(), shorter));
        if shorter.is_some_and(|shorter| list.rewrite(index, shorter)) {
            trimmed.push(Dropped { lines: list[index].entry.lines.clone(), reason: DroppedFor::Shadowed(by) });
            changes += 1;
        }
        index += 1;
    }
    changes
}

fn can_go(list: &RuleList<'_>, index: usize) -> bool {
    list[index].can_go() && !list[index].entry.stops_load && list.can_replace(&[index], None)
}

/// The calls on which the rule can still win, and the places of the earlier rules that took the others.
fn uncovered<'a>(slot: &Slot, earlier: impl Iterator<Item = &'a Slot>, list: &RuleList<'_>) -> (Reach, Vec<String>) {
    let mut left = slot.reach;
    let mut by = Vec::new();
    let mut partial: BTreeMap<Attr, Vec<(&Slot, Reach)>> = BTreeMap::new();
    let can_cover = |other: &&Slot| other.entry.can_be_moved() && other.entry.hard_deps <= slot.entry.hard_deps;
    for other in earlier.filter(can_cover) {
        if !other.reach.intersects(&left) || !other.conditions.opaque.iter().all(|field| implies(slot, field)) {
            continue;
        }
        let calls = Reach::by(list.tables, |table| {
            if other.rule().admits_arch(table.abi.audit_arch()) { other.rule().mask } else { Mask::EMPTY }
        });
        let mut unmet = other
            .conditions
            .numbers
            .iter()
            .filter(|(attr, values)| !values_of(slot, **attr).is_some_and(|own| own.is_subset(values)));
        match (unmet.next(), unmet.next()) {
            (None, _) => {
                left = left - calls;
                by.push(other);
            }
            (Some((attr, _)), None) => partial.entry(*attr).or_default().push((other, calls)),
            _ => {}
        }
    }
    // Several rules can share the work, each taking some values of one attribute.
    for (attr, others) in partial {
        let Some(mut values) = values_of(slot, attr).filter(|_| !left.is_empty()) else { continue };
        let on_every_call: Vec<&Slot> =
            others.iter().filter(|(_, calls)| (left - *calls).is_empty()).map(|(other, _)| *other).collect();
        for other in &on_every_call {
            values = values.intersection(&other.conditions.numbers[&attr].complement());
        }
        if values.is_empty() {
            left = Reach::default();
            by.extend(on_every_call);
        }
    }
    (left, by.iter().map(|other| other.entry.lines.first().map_or("a guard".to_owned(), |line| line.place())).collect())
}

/// The values that an attribute can have when the rule matches; `None` if it may have none at all.
fn values_of(slot: &Slot, attr: Attr) -> Option<Values> {
    let is_optional = matches!(attr, Attr::Exit | Attr::Success | Attr::SaddrFam);
    slot.conditions.numbers.get(&attr).cloned().or_else(|| (!is_optional).then(Values::all))
}

fn implies(slot: &Slot, field: &Field) -> bool {
    match field {
        Field::Perm(wanted) => slot.rule().perms().any(|own| wanted.contains(own)),
        _ => slot.conditions.opaque.binary_search(field).is_ok(),
    }
}

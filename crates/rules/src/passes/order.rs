//! Ordering: fields within a rule, and rules within the list.

use super::costs::Costs;
use super::list::RuleList;
use crate::abi::Abi;
use crate::cost::field_instructions;
use crate::rule::{Attr, Field, Op, Perm, Rule};
use crate::set::Entry;

/// The kernel stops at the first field that fails, so the cheapest likely refusal goes first.
pub fn fields(list: &mut RuleList<'_>, costs: &Costs<'_>) -> usize {
    let native = list.tables[0].abi;
    let work_per_refusal = |field: &Field| field_instructions(field) / (1.0 - chance_to_hold(field, native, costs));
    (0..list.len())
        .filter(|&index| {
            let rule = list[index].rule();
            let mut fields = rule.fields.clone();
            fields.sort_by(|a, b| work_per_refusal(a).total_cmp(&work_per_refusal(b)));
            let sorted = Rule { fields, key: rule.key.clone(), ..*rule };
            let is_new = list[index].can_change() && sorted != *rule;
            is_new && costs.is_worth_rewriting(rule, &sorted) && list.rewrite(index, sorted)
        })
        .count()
}

/// A rough share of everyday calls for which a field holds; never 1.
fn chance_to_hold(field: &Field, native: Abi, costs: &Costs<'_>) -> f64 {
    let rarely = |op: Op| if op == Op::Ne { 0.95 } else { 0.05 };
    match *field {
        Field::Number { attr: Attr::Arch, op, value } => match op.holds(native.audit_arch(), value) {
            true => 0.999,
            false => 0.001,
        },
        Field::Number { attr: Attr::Success, op, value } => match (value != 0) == (op == Op::Eq) {
            true => 0.9,
            false => 0.1,
        },
        Field::Number { attr: Attr::Exit, op, value } => match op.holds(0, value) {
            true => 0.9,
            false => 0.02,
        },
        Field::Number { attr, op, value } if Attr::USER_IDS.contains(&attr) || Attr::GROUP_IDS.contains(&attr) => {
            costs.chance_of_id(attr, op, value)
        }
        Field::Number { op, .. } if !op.is_equality() => 0.5,
        Field::Number { op, .. } | Field::Account { op, .. } | Field::Exe { op, .. } => rarely(op),
        Field::Label(ref test) => rarely(test.op),
        Field::Compare { op, .. } => 1.0 - rarely(op),
        // Once the mask is narrow, the hot call left is an open for reading.
        Field::Perm(perm) if perm.contains(Perm::READ) => 0.9,
        Field::Perm(_) => 0.2,
        Field::Path(_) | Field::Dir(_) | Field::Watch(_) => 0.05,
    }
}

/// Only a match ends the walk, so order matters just for a `never` rule that takes hot calls: it goes as high as it can.
pub fn rules(list: &mut RuleList<'_>, costs: &Costs<'_>) -> usize {
    let mut moved = 0;
    for index in 0..list.len() {
        let slot = &list[index];
        if !(slot.entry.can_be_moved() && costs.takes_hot_call(slot.rule())) {
            continue;
        }
        let place = list.highest_place(index, 0);
        // Passing another such rule gains nothing, and would only be undone.
        let passed = (place..index).filter(|other| costs.model.is_walked(list[*other].rule()));
        let place =
            passed.clone().rfind(|other| costs.takes_hot_call(list[*other].rule())).map_or(place, |other| other + 1);
        if passed.clone().any(|other| other >= place) {
            let order = list[place].entry.order;
            let entry = list.remove(index);
            list.insert(place, Entry { order: if entry.deps.is_empty() { order } else { entry.order }, ..entry });
            moved += 1;
        }
    }
    moved
}

//! Narrowing: a rule with `perm` keeps in its mask only the calls on which `perm` can hold.

use super::list::RuleList;
use crate::calls::CallTable;
use crate::interpret::raises_audit_signals;
use crate::mask::Mask;
use crate::rule::Rule;

pub fn run(list: &mut RuleList<'_>) -> usize {
    (0..list.len())
        .filter(|&index| {
            let slot = &list[index];
            let applies = slot.can_change() && slot.rule().perms().next().is_some() && !slot.reach.is_empty();
            applies && list.rewrite(index, with_mask(slot.rule(), slot.reach.numbers(), list.tables))
        })
        .count()
}

/// The rule with a smaller mask. If it raised `audit_signals` it still does, through tkill if it can,
/// which programs have long stopped calling.
pub fn with_mask(rule: &Rule, mask: Mask, tables: &[CallTable; 2]) -> Rule {
    let narrowed = Rule { mask, ..rule.clone() };
    if raises_audit_signals(&narrowed, tables) {
        return narrowed;
    }
    let rare_first =
        tables.iter().map(|table| table.abi.mask_of("tkill")).chain(tables.iter().map(|table| table.signal_class));
    let mut with_signal = rare_first.map(|calls| Rule { mask: mask | (calls & rule.mask), ..rule.clone() });
    with_signal.find(|candidate| raises_audit_signals(candidate, tables)).unwrap_or(narrowed)
}

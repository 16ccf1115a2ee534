//! Narrowing: a rule with `perm` keeps in its mask only the calls on which `perm` can hold.

use super::costs::Costs;
use super::list::RuleList;
use crate::calls::CallTable;
use crate::interpret::raises_audit_signals;
use crate::mask::Mask;
use crate::rule::Rule;

pub fn run(list: &mut RuleList<'_>, costs: &Costs<'_>) -> usize {
    (0..list.len())
        .filter(|&index| {
            let slot = &list[index];
            if !slot.can_change() || slot.rule().perms().next().is_none() || slot.reach.is_empty() {
                return false;
            }
            let narrowed = with_mask(slot.rule(), slot.reach.numbers(), list.tables);
            costs.is_worth_rewriting(slot.rule(), &narrowed) && list.rewrite(index, narrowed)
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

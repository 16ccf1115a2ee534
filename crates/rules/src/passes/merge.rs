//! Ways to make one rule of two that have the same effect.

use rustc_hash::FxHashMap;

use super::list::{RuleList, Slot};
use crate::calls::CallTable;
use crate::mask::Mask;
use crate::reach::Reach;
use crate::rule::{Action, Attr, Field, Op, Perm, Rule};
use crate::set::Entry;
use crate::values::{self, Values};

/// How many earlier rules of its kind a rule is tried with.
const MAX_PARTNERS: usize = 16;
/// The most `!=` fields that joining values may take. With more, a reviewer could not tell which values are left.
const MAX_GAPS: u64 = 1;

/// Rules that differ only in their calls.
pub fn masks(list: &mut RuleList<'_>) -> usize {
    join(list, |_| false, |a, b, _| Some(Rule { mask: a.rule().mask | b.rule().mask, ..a.rule().clone() }))
}

/// A 32-bit and a 64-bit rule become one without `arch`, where the numbers of one mean no harm on the other ABI.
pub fn twins(list: &mut RuleList<'_>) -> usize {
    let is_arch = |field: &Field| field.attr() == Some(Attr::Arch);
    join(list, is_arch, |a, b, tables| {
        let fields = a.rule().fields.iter().filter(|field| !is_arch(field)).cloned().collect();
        let fused = Rule { mask: a.rule().mask | b.rule().mask, fields, ..a.rule().clone() };
        let has_arch = a.rule().fields.iter().chain(&b.rule().fields).any(is_arch);
        (has_arch && Reach::of(&fused, tables) == a.reach | b.reach).then_some(fused)
    })
}

/// Twins whose numbers do mean other calls on the other ABI are fused with a `perm` that tells those apart:
/// 11 is execve on i386 and munmap on x86_64, and only the first is `perm=x`.
pub fn twins_by_perm(list: &mut RuleList<'_>) -> usize {
    let is_arch = |field: &Field| field.attr() == Some(Attr::Arch);
    let candidates =
        [Perm::EXEC, Perm::ATTR, Perm::WRITE, Perm::READ, Perm::WRITE | Perm::ATTR, Perm::READ | Perm::WRITE];
    join(list, is_arch, |a, b, tables| {
        let calls = a.reach | b.reach;
        let is_pair = a.rule().perms().next().is_none()
            && a.rule().fields.iter().any(is_arch)
            && calls.0.iter().all(|calls| !calls.is_empty());
        let holding = candidates
            .into_iter()
            .filter(|perm| is_pair && (calls - Reach::by(tables, |table| table.sure_perm_calls(*perm))).is_empty());
        let mut fused = holding.map(|perm| {
            let fields = [Field::Perm(perm)]
                .into_iter()
                .chain(a.rule().fields.iter().filter(|field| !is_arch(field)).cloned())
                .collect();
            Rule { mask: calls.numbers(), fields, ..a.rule().clone() }
        });
        fused.find(|rule| Reach::of(rule, tables) == calls)
    })
}

/// Rules that differ in their `perm` letters.
pub fn perms(list: &mut RuleList<'_>) -> usize {
    let is_perm = |field: &Field| matches!(field, Field::Perm(_));
    join(list, is_perm, |a, b, tables| {
        let letters = a.rule().perms().next()? | b.rule().perms().next()?;
        let mask = a.rule().mask | b.rule().mask;
        let gains_calls = |slot: &Slot| Reach::of(&Rule { mask, ..slot.rule().clone() }, tables) != slot.reach;
        let fields = a
            .rule()
            .fields
            .iter()
            .map(|field| if is_perm(field) { Field::Perm(letters) } else { field.clone() })
            .collect();
        (!gains_calls(a) && !gains_calls(b)).then(|| Rule { mask, fields, ..a.rule().clone() })
    })
}

/// Rules that differ in the values of the result or of one argument become one range with gaps.
pub fn values(list: &mut RuleList<'_>) -> usize {
    let for_attr = |attr: Attr| {
        let is_of_attr = move |field: &Field| values::of_field(field).is_some_and(|(own, _)| own == attr);
        join(list, is_of_attr, |a, b, _| {
            let both = a.conditions.numbers.get(&attr)?.union(b.conditions.numbers.get(&attr)?);
            let others = a.rule().fields.iter().filter(|field| !is_of_attr(field)).cloned();
            let fields: Vec<Field> = range_with_gaps(attr, &both)?.into_iter().chain(others).collect();
            (a.rule().mask == b.rule().mask && fields.len() < 60).then(|| Rule { fields, ..a.rule().clone() })
        })
    };
    [Attr::Exit].into_iter().chain(Attr::ARGUMENTS).map(for_attr).sum()
}

fn range_with_gaps(attr: Attr, values: &Values) -> Option<Vec<Field>> {
    let ranges = values.ranges();
    let (low, high) = (ranges.first()?.0, ranges.last()?.1);
    let gaps = ranges.windows(2).map(|pair| pair[0].1 + 1..pair[1].0);
    let gap_count: u64 = gaps.clone().map(|gap| u64::from(gap.end - gap.start)).sum();
    // One bound always stays: any test of `exit` also asks that the call returns.
    let bounds = [(Op::Ge, low), (Op::Le, high)].into_iter().filter(|bound| *bound != (Op::Le, u32::MAX));
    // From the top down, so that -ENOENT, the commonest error, is turned away first.
    let tests = bounds.chain(gaps.rev().flat_map(|gap| gap.rev().map(|value| (Op::Ne, value))));
    (gap_count <= MAX_GAPS).then(|| tests.map(|(op, value)| Field::Number { attr, op, value }).collect())
}

/// Replaces pairs of rules that are alike but for the fields that `differs` picks, and that can be brought together.
fn join(
    list: &mut RuleList<'_>,
    differs: impl Fn(&Field) -> bool,
    combine: impl Fn(&Slot, &Slot, &[CallTable; 2]) -> Option<Rule>,
) -> usize {
    let mut numbers: FxHashMap<(Rule, usize), usize> = FxHashMap::default();
    let kind_of = |slot: &Slot| {
        let mut fields: Vec<Field> = slot.rule().fields.iter().filter(|field| !differs(field)).cloned().collect();
        fields.sort();
        fields.dedup();
        let next = numbers.len();
        slot.can_go().then(|| {
            *numbers
                .entry((Rule { mask: Mask::EMPTY, fields, ..slot.rule().clone() }, slot.entry.hard_deps))
                .or_insert(next)
        })
    };
    let mut kinds: Vec<Option<usize>> = list.slots().map(kind_of).collect();
    let mut seen = vec![0; numbers.len()];

    let (mut later, mut joined) = (0, 0);
    while later < list.len() {
        let kind = kinds[later];
        let partners = (0..later)
            .rev()
            .filter(|earlier| kinds[*earlier] == kind)
            .take(kind.map_or(0, |kind| seen[kind].min(MAX_PARTNERS)));
        let found = { partners }.find_map(|earlier| {
            let rule = combine(&list[earlier], &list[later], list.tables)?;
            let place = meeting_place(list, earlier, later)?;
            list.can_replace(&[earlier, later], Some(&rule)).then_some((earlier, place, rule))
        });
        let Some((earlier, place, rule)) = found else {
            kind.into_iter().for_each(|kind| seen[kind] += 1);
            later += 1;
            continue;
        };
        let (second, first) = (list.remove(later), list.remove(earlier));
        let mut lines = [first.lines, second.lines].concat();
        lines.sort();
        lines.dedup();
        list.insert(place, Entry { rule, lines, is_rewritten: true, ..first });
        kinds.remove(later);
        kinds.remove(earlier);
        kinds.insert(place, kind);
        joined += 1;
    }
    joined
}

/// Where the joined rule goes once both are taken out: the later moves up as far as it can, and the earlier down to it.
fn meeting_place(list: &RuleList<'_>, earlier: usize, later: usize) -> Option<usize> {
    let highest = list.highest_place(later, earlier + 1);
    // A `never` rule does not move down, which would only make it end the walk later.
    let own = &list[earlier];
    let can_descend = |other: usize| own.rule().action == Action::Always && list.commute(own, &list[other]);
    (earlier + 1..highest).all(can_descend).then_some(highest - 1)
}

//! Cutting the events of one class into pieces, in each of which one rule of either set is in play.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashSet;

use super::class::{FilterStage, Item};
use super::logic::{Bounded, Cond, Logic, NEIGHBOURS, Region};

/// The items of one filter stage, and their conditions side by side for use in regions.
#[derive(Default)]
pub struct Column {
    pub items: Vec<Item>,
    pub conds: Vec<Cond>,
}

impl Column {
    pub fn of<'a>(items: impl Iterator<Item = &'a Item>) -> Column {
        let items: Vec<Item> = items.copied().collect();
        Column { conds: items.iter().map(|item| item.cond).collect(), items }
    }

    /// Where this item is the first match; `None` stands for no match at all.
    pub fn first_is(&self, position: Option<usize>) -> Region<'_> {
        match position {
            Some(position) => Region::of(self.conds[position]).without(&self.conds[..position]),
            None => Region::default().without(&self.conds),
        }
    }
}

/// The events in which one rule of either set is in play. Whether there are any is checked only when that matters.
#[derive(Clone)]
pub struct Piece<'a> {
    /// The rule of each set, if that set has one here.
    pub items: [Option<Item>; 2],
    pub region: Region<'a>,
    /// For hash rules, the higher ones of the same site and effect.
    pub outranked_by: Vec<&'a [Cond]>,
}

/// For a list in which the first match wins: pieces that together cover every event, each with the winner in either set.
///
/// Where the lists run alike this costs no search, which is what keeps a proof near linear in the number of rules.
pub fn first_matches<'a>(logic: &mut Logic, [a, b]: &'a [Column; 2]) -> Bounded<Vec<Piece<'a>>> {
    let mut pairs: Vec<(Option<usize>, Option<usize>)> = vec![(None, None)];
    let in_b: FxHashSet<Cond> = b.conds.iter().copied().collect();
    let mut passed: FxHashSet<Cond> = FxHashSet::default();
    // B's rules that can still win where nothing of A has so far.
    let mut open: VecDeque<usize> = (0..b.conds.len()).collect();
    let mut reachable: FxHashSet<usize> = FxHashSet::default();

    for (i, &cond) in a.conds.iter().enumerate() {
        if passed.contains(&cond) {
            continue;
        }
        // For a rule that B lacks, an event that it wins and that none of B's rules so far takes.
        let mut leftover = None;
        if !in_b.contains(&cond) {
            // Where B's next rule was merged from this one and its neighbours, the earlier rules need no look.
            if let Some(&j) = open.front()
                && logic.and_not(cond, b.conds[j])? == Cond::FALSE
            {
                pairs.push((Some(i), Some(j)));
                if logic.find(&Region::of(b.conds[j]).without(&a.conds[i.saturating_sub(NEIGHBOURS)..=i]))?.is_none() {
                    open.pop_front();
                }
                passed.insert(cond);
                continue;
            }
            leftover = logic.find(&a.first_is(Some(i)))?;
            if leftover.is_none() {
                continue;
            }
        }
        let mut is_covered = false;
        let mut position = 0;
        while let Some(&j) = open.get(position).filter(|_| !is_covered) {
            let mut is_spent = passed.contains(&b.conds[j]);
            if b.conds[j] == cond {
                pairs.push((Some(i), Some(j)));
                (is_covered, is_spent) = (true, true);
            } else if !is_spent && logic.overlap(cond, b.conds[j])? {
                pairs.push((Some(i), Some(j)));
                let takes_leftover = leftover.as_ref().is_some_and(|sample| logic.holds(b.conds[j], sample));
                if takes_leftover {
                    leftover = logic.find(&a.first_is(Some(i)).without_latest(&b.conds[..=j]))?;
                    is_covered = leftover.is_none();
                }
                if reachable.insert(j) || takes_leftover {
                    is_spent = logic.find(&b.first_is(Some(j)).without_latest(&a.conds[..=i]))?.is_none();
                }
            }
            if is_spent {
                open.remove(position);
            } else {
                position += 1;
            }
        }
        if leftover.is_some() {
            pairs.push((Some(i), None));
        }
        passed.insert(cond);
    }
    pairs.extend(open.into_iter().filter(|j| !passed.contains(&b.conds[*j])).map(|j| (None, Some(j))));

    let piece = |(i, j): (Option<usize>, Option<usize>)| Piece {
        items: [i.map(|i| a.items[i]), j.map(|j| b.items[j])],
        region: a.first_is(i).and(&b.first_is(j)),
        outranked_by: Vec::new(),
    };
    Ok(pairs.into_iter().map(piece).collect())
}

/// The hash rules of both sets, grouped by site and effect.
pub fn hash_groups(items: &[Vec<Item>; 2]) -> Vec<[Column; 2]> {
    let mut groups: BTreeMap<_, [Column; 2]> = BTreeMap::new();
    for (side, items) in items.iter().enumerate() {
        for item in items.iter().filter(|item| matches!(item.stage, FilterStage::Hash(_))) {
            let column = &mut groups.entry((item.stage, item.effect)).or_default()[side];
            column.items.push(*item);
            column.conds.push(item.cond);
        }
    }
    groups.into_values().collect()
}

/// In the hash any match can be picked, so every rule of a group is paired with every one that can match beside it.
pub fn any_matches<'a>(logic: &mut Logic, [a, b]: &'a [Column; 2]) -> Bounded<Vec<Piece<'a>>> {
    let mut pieces = Vec::new();
    let are_alike = a.conds == b.conds;
    for (i, own) in a.items.iter().enumerate() {
        for (j, other) in b.items.iter().enumerate() {
            let are_paired = if are_alike { i == j } else { logic.overlap(own.cond, other.cond)? };
            if are_paired {
                let region = Region { within: vec![own.cond, other.cond], outside: Vec::new() };
                pieces.push(Piece {
                    items: [Some(*own), Some(*other)],
                    region,
                    outranked_by: vec![&a.conds[..i], &b.conds[..j]],
                });
            }
        }
    }
    for (side, own, other) in [(0, a, b), (1, b, a)].into_iter().filter(|_| !are_alike) {
        for (i, item) in own.items.iter().enumerate() {
            let items = std::array::from_fn(|index| (index == side).then_some(*item));
            pieces.push(Piece {
                items,
                region: Region::of(item.cond).without(&other.conds),
                outranked_by: vec![&own.conds[..i]],
            });
        }
    }
    Ok(pieces)
}

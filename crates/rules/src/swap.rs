//! From one loaded set to another without a gap, and without touching a rule that is someone else's.
//!
//! The kernel adds a rule only at either end of its list. So the new rules go in ahead of and behind those that stay,
//! and then the old ones are deleted from the last to the first. The first match wins, so at every step an event is
//! treated as one of the two sets treats it. The exception is that rules go in ahead from the last to the first: each
//! outranks its betters until they are in too.
//!
//! The kernel refuses a duplicate. So from the first such clash on, stand-ins take the new rules' places until the old
//! ones are gone, and are then swapped likewise.
//!
//! Rules that spell a directory alike share one tree, which lives as long as any of them and has the mounts of the day
//! that it was made. A call remembers the trees that its lookups passed, so only a tree that lives on matches a call
//! that is in flight, and only a new one has new mounts.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use crate::wire::{self, Tree};

/// What one netlink request does with its rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Append,
    Prepend,
    Delete,
}

/// One request on the way from the old rules to the new.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub op: Op,
    pub raw: Vec<u8>,
    /// The index of the wanted rule that this is or stands in for; none for an old rule.
    pub wanted: Option<usize>,
}

/// Whether rules that are already in place are loaded again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// Our rules are loaded anew, and find their files and mounts as they are today.
    Fresh,
    /// Rules that are in place stay, and so do the trees of those that are replaced.
    Kept,
}

/// Of one chain, the rules that are neither deleted nor added.
pub struct Unchanged {
    /// Among the wanted rules. Those ahead of it are prepended, and those behind it appended.
    pub wanted: Range<usize>,
    /// Their places among the loaded ones.
    places: HashSet<usize>,
}

/// For one chain. `None` if the wanted order cannot be had without moving a foreign rule.
pub fn staying(
    loaded: &[&[u8]],
    wanted: &[&[u8]],
    is_foreign: &impl Fn(&[u8]) -> bool,
    start: Start,
) -> Option<Unchanged> {
    let first = wanted.iter().position(|raw| is_foreign(raw)).unwrap_or(0);
    let end = wanted.iter().rposition(|raw| is_foreign(raw)).map_or(0, |last| last + 1);
    let mut later = loaded.iter().enumerate();
    let mut next = |raw: &&[u8]| later.find(|(_, other)| *other == raw).map(|(place, _)| place);
    let mut places: Vec<usize> = wanted[first..end].iter().map(&mut next).collect::<Option<_>>()?;
    let mut range = first..end;
    if start == Start::Kept || !wanted.iter().any(|raw| wire::has_path(raw)) {
        let mut earlier = loaded[..places.first().copied().unwrap_or(0)].iter().enumerate();
        let previous = |raw: &&[u8]| earlier.rfind(|(_, other)| *other == raw).map(|(place, _)| place);
        let ahead: Vec<usize> = wanted[..first].iter().rev().map_while(previous).collect();
        places.extend(wanted[end..].iter().map_while(next));
        range = first - ahead.len()..first + places.len();
        places.extend(ahead);
    }
    let places: HashSet<usize> = places.into_iter().collect();
    let spares_foreign = loaded.iter().enumerate().all(|(place, raw)| places.contains(&place) || !is_foreign(raw));
    spares_foreign.then_some(Unchanged { wanted: range, places })
}

/// The rules of each chain: those of the first set, and the indexes of those of the second.
pub fn chains<'a>(loaded: &'a [Vec<u8>], wanted: &[Vec<u8>]) -> Vec<(Vec<&'a [u8]>, Vec<usize>)> {
    let mut chains: BTreeMap<u32, (Vec<&[u8]>, Vec<usize>)> = BTreeMap::new();
    loaded.iter().for_each(|raw| chains.entry(wire::chain(raw)).or_default().0.push(raw));
    wanted.iter().enumerate().for_each(|(index, raw)| chains.entry(wire::chain(raw)).or_default().1.push(index));
    chains.into_values().collect()
}

/// Both are highest priority first within each chain, and `wanted` has none of our rules twice. No step names a
/// foreign rule. `None` if one would have to, or if every kind of stand-in is loaded already.
pub fn steps(
    loaded: &[Vec<u8>],
    wanted: &[Vec<u8>],
    is_foreign: impl Fn(&[u8]) -> bool,
    start: Start,
) -> Option<Vec<Step>> {
    // Each run of new rules is in the order of its adding.
    let (mut old, mut kept, mut runs) = (Vec::new(), Vec::new(), Vec::<(Op, Vec<usize>)>::new());
    for (have, want) in chains(loaded, wanted) {
        let rules: Vec<&[u8]> = want.iter().map(|index| &wanted[*index][..]).collect();
        let Unchanged { wanted: range, places } = staying(&have, &rules, &is_foreign, start)?;
        for (place, raw) in have.into_iter().enumerate() {
            if places.contains(&place) { kept.push(raw) } else { old.push(raw) }
        }
        runs.push((Op::Prepend, want[..range.start].iter().rev().copied().collect()));
        runs.push((Op::Append, want[range.end..].to_vec()));
    }
    let lasting: HashSet<&[u8]> = kept.into_iter().filter_map(wire::tree).collect();
    let trees = old.iter().filter_map(|raw| wire::tree(raw));
    let renewed: HashSet<&[u8]> = trees.filter(|tree| start == Start::Fresh && !lasting.contains(tree)).collect();
    let renews = |raw: &[u8]| wire::tree(raw).is_some_and(|tree| renewed.contains(tree));
    let stand_in = |raw: &[u8], serial| wire::stand_in(raw, serial, if renews(raw) { Tree::Own } else { Tree::Shared });

    let rules: HashSet<&Vec<u8>> = loaded.iter().chain(wanted).collect();
    let new = || runs.iter().flat_map(|run| &run.1).map(|index| &wanted[*index]);
    let serial = (0..wire::STAND_INS).find(|serial| new().all(|raw| !rules.contains(&stand_in(raw, *serial))))?;

    let doomed: HashSet<&[u8]> = old.iter().copied().collect();
    let (mut first, mut bridged) = (Vec::new(), Vec::new());
    for (op, run) in &runs {
        let mut is_bridged = false;
        for index in run {
            let raw = &wanted[*index];
            is_bridged |= doomed.contains(&raw[..]) || renews(raw);
            let raw = if is_bridged { stand_in(raw, serial) } else { raw.clone() };
            first.push(Step { op: *op, raw, wanted: Some(*index) });
            bridged.extend(first.last().cloned().filter(|_| is_bridged));
        }
    }
    let old_go = old.iter().rev().map(|raw| Step { op: Op::Delete, raw: raw.to_vec(), wanted: None });
    let real = bridged.iter().filter_map(|step| Some(Step { raw: wanted[step.wanted?].clone(), ..step.clone() }));
    let stand_ins_go = bridged.iter().rev().map(|step| Step { op: Op::Delete, ..step.clone() });
    Some(first.into_iter().chain(old_go).chain(real).chain(stand_ins_go).collect())
}

/// In the order in which the kernel lists them.
pub fn by_list(rules: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let mut rules = rules.to_vec();
    rules.sort_by_key(|raw| wire::list_number(raw));
    rules
}

/// Whether a listing has just these rules, in this order within each list.
pub fn is_listed_as(listed: &[Vec<u8>], wanted: &[Vec<u8>]) -> bool {
    by_list(listed) == by_list(wanted)
}

/// `own` in the place of the loaded rules that are not foreign. A foreign rule that was ahead of them all stays ahead.
pub fn with_foreign(loaded: &[Vec<u8>], is_foreign: impl Fn(&[u8]) -> bool, own: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let first_own =
        |raw: &[u8]| loaded.iter().position(|other| wire::chain(other) == wire::chain(raw) && !is_foreign(other));
    let foreign = loaded.iter().enumerate().filter(|(_, raw)| is_foreign(raw));
    let (ahead, behind): (Vec<_>, Vec<_>) =
        foreign.partition(|(place, raw)| first_own(raw).is_some_and(|own| *place < own));
    ahead.into_iter().map(|rule| rule.1).chain(own).chain(behind.into_iter().map(|rule| rule.1)).cloned().collect()
}

//! The rules that the kernel holds while a file loads.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::rule::{Field, Rule};
use crate::set::Entry;

/// The kernel's rule lists during a load, indexed for finding duplicates.
#[derive(Default)]
pub struct Table {
    /// By rank: the lowest has the highest priority.
    entries: BTreeMap<i64, Entry>,
    ranks: FxHashMap<Rule, BTreeSet<i64>>,
    /// Ranks by [`Rule::shape`]; those of deleted entries stay.
    shapes: FxHashMap<Rule, Vec<i64>>,
    added: i64,
}

/// The rule as the kernel would get it today, when `-w` on an absent path is a `path=`.
fn as_sent(rule: &Rule) -> Rule {
    let mut sent = rule.resolved();
    if let Some(Field::Watch(path)) = rule.fields.first() {
        sent.fields[0] = Field::Path(path.clone());
    }
    sent
}

impl Table {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn add(&mut self, entry: Entry) {
        self.added += 1;
        let rank = if entry.prepended { -self.added } else { self.added };
        self.ranks.entry(as_sent(&entry.rule)).or_default().insert(rank);
        self.shapes.entry(entry.rule.shape()).or_default().push(rank);
        self.entries.insert(rank, entry);
    }

    /// The ranks of the entries that the kernel may take for this one at some later load.
    pub fn lookalikes(&self, entry: &Entry) -> Vec<i64> {
        let may_be_it =
            |other: &Entry| other.rule.mask == entry.rule.mask || other.calls_may_change || entry.calls_may_change;
        let ranks = self.shapes.get(&entry.rule.shape()).into_iter().flatten().copied();
        ranks.filter(|rank| self.entries.get(rank).is_some_and(may_be_it)).collect()
    }

    pub fn at(&mut self, rank: i64) -> &mut Entry {
        self.entries.get_mut(&rank).expect("the rank is that of a loaded entry")
    }

    /// The entry that the kernel takes for the same rule; one written the same way if there is one.
    pub fn find(&self, rule: &Rule) -> Option<&Entry> {
        let same = self.ranks.get(&as_sent(rule))?.iter().map(|rank| &self.entries[rank]);
        same.min_by_key(|entry| entry.rule.fields.first() != rule.fields.first())
    }

    pub fn delete(&mut self, rule: &Rule) -> Option<Entry> {
        self.entries.remove(&self.ranks.get_mut(&as_sent(rule))?.pop_first()?)
    }

    /// `-D`, which with a key takes every rule whose keys contain that text.
    pub fn delete_all(&mut self, key: Option<&str>) -> Vec<Entry> {
        let is_doomed = |rule: &Rule| key.is_none_or(|key| rule.key.as_ref().is_some_and(|own| own.contains(key)));
        let doomed = self.ranks.extract_if(|rule, _| is_doomed(rule)).flat_map(|(_, ranks)| ranks);
        doomed.filter_map(|rank| self.entries.remove(&rank)).collect()
    }
}

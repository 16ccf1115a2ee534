//! The heaviest of any number of things, in bounded memory, by the Space-Saving method.

use std::hash::{BuildHasher, Hash};

use hashbrown::{DefaultHashBuilder, HashTable};

/// Once the rows take this much, the lighter half goes.
const MOST_BYTES: usize = 1 << 20;
/// About what a row takes beside its text.
const ROW_BYTES: usize = 64;

/// What has been counted for one thing, which is known by a tag and a text.
#[derive(Clone, Debug)]
pub struct Row<Tag, Example = ()> {
    pub tag: Tag,
    pub text: Box<str>,
    pub count: u64,
    pub weight: u64,
    /// The most by which the weight can be too low, since the row may have been dropped before.
    pub missed: u64,
    /// The least of those that came first to each part that was merged.
    pub example: Example,
}

/// Counts and weights. They are exact until there are too many things to hold.
pub struct Top<Tag, Example = ()> {
    rows: HashTable<Row<Tag, Example>>,
    hasher: DefaultHashBuilder,
    held_bytes: usize,
    /// The most that a thing without a row can weigh.
    floor: u64,
}

impl<Tag, Example> Default for Top<Tag, Example> {
    fn default() -> Self {
        Top { rows: HashTable::new(), hasher: DefaultHashBuilder::default(), held_bytes: 0, floor: 0 }
    }
}

impl<Tag: Copy + Eq + Hash> Top<Tag> {
    #[inline]
    pub fn add(&mut self, tag: Tag, text: &str, weight: u64) {
        self.add_with(tag, text, weight, || ());
    }
}

impl<Tag: Copy + Eq + Hash, Example: Ord> Top<Tag, Example> {
    #[inline]
    pub fn add_with(&mut self, tag: Tag, text: &str, weight: u64, example: impl FnOnce() -> Example) {
        match self.find(tag, text) {
            Some(row) => (row.count, row.weight) = (row.count + 1, row.weight + weight),
            None => {
                if self.held_bytes > MOST_BYTES {
                    self.drop_lighter_half();
                }
                self.insert(Row { tag, text: text.into(), count: 1, weight, missed: self.floor, example: example() });
            }
        }
    }

    #[inline]
    fn find(&mut self, tag: Tag, text: &str) -> Option<&mut Row<Tag, Example>> {
        self.rows.find_mut(self.hasher.hash_one((tag, text)), |row| row.tag == tag && *row.text == *text)
    }

    fn insert(&mut self, row: Row<Tag, Example>) {
        let hash = |row: &Row<Tag, Example>| self.hasher.hash_one((row.tag, &*row.text));
        self.held_bytes += Self::bytes_of(&row);
        self.rows.insert_unique(hash(&row), row, hash);
    }

    fn bytes_of(row: &Row<Tag, Example>) -> usize {
        ROW_BYTES + size_of::<Row<Tag, Example>>() + row.text.len()
    }

    fn drop_lighter_half(&mut self) {
        let mut bounds: Vec<u64> = self.rows.iter().map(|row| row.weight + row.missed).collect();
        self.floor = *bounds.select_nth_unstable(self.rows.len() / 2).1;
        self.rows.retain(|row| row.weight + row.missed > self.floor);
        self.held_bytes = self.rows.iter().map(Self::bytes_of).sum();
    }

    pub fn merge(&mut self, other: Self) {
        self.rows.iter_mut().for_each(|row| row.missed += other.floor);
        for row in other.rows {
            let Some(own) = self.find(row.tag, &row.text) else {
                self.insert(Row { missed: row.missed + self.floor, ..row });
                continue;
            };
            (own.count, own.weight) = (own.count + row.count, own.weight + row.weight);
            own.missed = own.missed - other.floor + row.missed;
            if row.example < own.example {
                own.example = row.example;
            }
        }
        self.floor += other.floor;
    }

    /// The most that a thing without a row can weigh. It is 0 while all is exact.
    pub fn floor(&self) -> u64 {
        self.floor
    }

    /// The heaviest first.
    pub fn rows(&self) -> Vec<&Row<Tag, Example>>
    where
        Tag: Ord,
    {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_unstable_by(|a, b| (b.weight, &a.text, a.tag).cmp(&(a.weight, &b.text, b.tag)));
        rows
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn every_weight_is_within_its_stated_bound_and_the_heavy_are_found() {
        for (seed, things) in [(0, 50), (1, 40_000), (2, 1_000_000)] {
            let (mut random, mut truth) = (fastrand::Rng::with_seed(seed), HashMap::<String, u64>::new());
            let mut parts: [Top<()>; 2] = Default::default();
            for step in 0..100_000 {
                let is_late_and_heavy = step > 70_000 && step % 9 == 0;
                let text = if is_late_and_heavy { "late".to_owned() } else { random.u32(..things).to_string() };
                let weight = random.u64(1..100);
                parts[random.usize(..2)].add((), &text, weight);
                *truth.entry(text).or_default() += weight;
            }
            let [mut top, other] = parts;
            assert!(top.held_bytes < MOST_BYTES + 200);
            top.merge(other);
            assert_eq!((top.floor() == 0, &*top.rows()[0].text), (things == 50, "late"));
            for row in top.rows() {
                assert!((row.weight..=row.weight + row.missed).contains(&truth.remove(&*row.text).unwrap()));
            }
            assert!(truth.values().all(|weight| *weight <= top.floor()));
        }
    }
}

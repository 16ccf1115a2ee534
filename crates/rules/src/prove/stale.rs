//! One file that a set watches under two spellings. When the file is replaced, the kernel moves only the watch that was
//! loaded last to the new one (`audit_update_watch`), so the sets are compared again without the others.

use std::collections::BTreeSet;

use super::mismatch::Mismatch;
use super::proof::{Proof, Question, Verdict};
use crate::rule::Rule;
use crate::set::RuleSet;
use crate::target::Facts;

struct Stale {
    side: usize,
    /// Its entry's place in the order of loading.
    order: usize,
    file: String,
    mismatch: Mismatch,
}

/// The watches of both sets that stop working once their file is replaced.
pub struct StaleWatches(Vec<Stale>);

impl StaleWatches {
    /// Of sets whose paths are still as written.
    pub fn of(sets: &[RuleSet; 2], facts: &Facts) -> StaleWatches {
        let pairs = (0..2).flat_map(|side| sets[side].stale_spellings(facts).into_iter().map(move |pair| (side, pair)));
        let found = pairs.filter_map(|(side, (entry, last))| {
            let (line, by) = (entry.lines.first()?.clone(), last.lines.first()?.clone());
            let file = facts.real_path(entry.rule.watched_path()?).to_owned();
            Some(Stale { side, order: entry.order, file, mismatch: Mismatch::StaleWatch { side, line, by } })
        });
        StaleWatches(found.collect())
    }

    /// The sets as they work once all those files have been replaced; `None` if nothing changes.
    pub fn left_of(&self, sets: &[RuleSet; 2]) -> Option<[RuleSet; 2]> {
        let stale: BTreeSet<(usize, usize)> = self.0.iter().map(|stale| (stale.side, stale.order)).collect();
        let left = |side: usize| {
            let mut set = sets[side].clone();
            set.entries.retain(|entry| !stale.contains(&(side, entry.order)));
            set
        };
        (!stale.is_empty()).then(|| [0, 1].map(left))
    }

    /// Adds to today's proof what the one for after the replacements has found.
    pub fn conclude(self, question: Question, today: &mut Proof, later: Proof) {
        match later.verdict() {
            Verdict::Different => today.mismatches.extend(self.blamed_for(question, &later)),
            Verdict::Undecided => today
                .doubts
                .extend(later.doubts.iter().map(|doubt| format!("once a watched file is replaced, {doubt}"))),
            // One rename can meet a file that has been replaced and one that has not, and then the keys may differ.
            Verdict::Same if question == Question::Same && self.is_uneven_on_several_files(&today.sets) => today
                .doubts
                .push("the sets differ in which of their watches outlast the replacing of a file".to_owned()),
            Verdict::Same => {}
        }
    }

    /// Those on the files that the differences are about, or else all.
    fn blamed_for(self, question: Question, later: &Proof) -> Vec<Mismatch> {
        let deciders = later.differences.iter().flat_map(|found| found.outcomes.iter().zip(&later.sets));
        let files: BTreeSet<&str> =
            deciders.filter_map(|(outcome, set)| set.entries[outcome.decided_by?].rule.watched_path()).collect();
        let is_to_blame =
            |stale: &Stale| files.contains(stale.file.as_str()) && (question == Question::Same || stale.side == 1);
        let (blamed, others): (Vec<Stale>, Vec<Stale>) = self.0.into_iter().partition(is_to_blame);
        if blamed.is_empty() { others } else { blamed }.into_iter().map(|stale| stale.mismatch).collect()
    }

    fn is_uneven_on_several_files(&self, sets: &[RuleSet; 2]) -> bool {
        let rules = |side: usize| -> Vec<&Rule> {
            let orders: BTreeSet<usize> = self.0.iter().filter(|it| it.side == side).map(|it| it.order).collect();
            sets[side].entries.iter().filter(|entry| orders.contains(&entry.order)).map(|entry| &entry.rule).collect()
        };
        self.0.iter().any(|stale| stale.file != self.0[0].file) && rules(0) != rules(1)
    }
}

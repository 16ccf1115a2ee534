//! What the prover is asked, and what it answers.

use std::collections::BTreeSet;

use systoll_text::worded;

use super::mismatch::Mismatch;
use crate::abi::Abi;
use crate::describe;
use crate::event::Event;
use crate::interpret::Outcome;
use crate::rule::Action;
use crate::set::RuleSet;

/// What is to be proved of two sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// Do the two sets log the same?
    Same,
    /// Does the second log every event that the first does, under whatever key?
    Covers,
}

worded!(
    /// What the second set does to an event, against the first.
    Change { Lost = "lost", Gained = "gained", Rekeyed = "re-keyed" }
);

worded!(
    /// The answer to whether two sets log the same. It is undecided if that is neither proved nor refuted.
    Verdict { Same = "same", Different = "different", Undecided = "undecided" }
);

impl Change {
    pub fn between([a, b]: &[Outcome; 2]) -> Option<Change> {
        let (a, b) = a.written.iter().zip(&b.written).find(|(a, b)| a != b)?;
        Some(
            match (a.records.is_subset(&b.records) && a.files <= b.files, a.records == b.records && a.files == b.files)
            {
                (false, _) => Change::Lost,
                (true, false) => Change::Gained,
                (true, true) => Change::Rekeyed,
            },
        )
    }
}

/// The change and the deciding entries, by which differences are reported as one.
pub type Group = (Change, [Option<usize>; 2]);

/// An event that the interpreter has logged differently under the two sets.
#[derive(Clone, Debug)]
pub struct Difference {
    pub change: Change,
    pub event: Event,
    pub outcomes: [Outcome; 2],
    /// The calls that differ in the same way, by the same lines.
    pub calls: BTreeSet<(Abi, u32)>,
}

impl Difference {
    /// The set in which a `never` rule takes the event, if no rule of the other matches it.
    pub fn ended_early_by(&self, sets: &[RuleSet; 2]) -> Option<usize> {
        let action = |side: usize| self.outcomes[side].decided_by.map(|index| sets[side].entries[index].rule.action);
        (0..2).find(|side| action(*side) == Some(Action::Never) && action(1 - side).is_none())
    }
}

/// All that a comparison of two sets has found.
#[derive(Clone, Debug)]
pub struct Proof {
    /// The sets as compared; `Outcome::decided_by` points into them.
    pub sets: [RuleSet; 2],
    pub differences: Vec<Difference>,
    pub mismatches: Vec<Mismatch>,
    /// Whether there are more differences than are listed.
    pub truncated: bool,
    /// What could be neither proved nor refuted.
    pub doubts: Vec<String>,
}

impl Proof {
    /// All that keeps the verdict from being "same", in words.
    pub fn objections(&self) -> Vec<String> {
        let events =
            self.differences.iter().map(|found| format!("{}: {}", found.change, describe::event(&found.event, &[])));
        events.chain(self.mismatches.iter().map(ToString::to_string)).chain(self.doubts.iter().cloned()).collect()
    }

    /// Whether it has differences, and no loss among them.
    pub fn shows_no_loss(&self) -> bool {
        !self.differences.is_empty() && self.differences.iter().all(|found| found.change != Change::Lost)
    }

    pub fn verdict(&self) -> Verdict {
        match (self.differences.is_empty() && self.mismatches.is_empty(), self.doubts.is_empty()) {
            (false, _) => Verdict::Different,
            (true, false) => Verdict::Undecided,
            (true, true) => Verdict::Same,
        }
    }
}

//! From the rules that may have matched an event, and its key, to its cause and its fate.

use std::collections::BTreeSet;

use crate::matcher::Match;
use crate::precedence::{Assumed, Contest, Outcome};
use crate::result::{Fate, Mismatch};
use crate::sets::Sets;

/// Of the steps that one question may take.
const MOST_STEPS: usize = 20_000_000;

/// Why an event is in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Rule(u32),
    /// It is a message from user space, or the kernel writes it unasked.
    NoRule,
    /// One of these entries, of which `None` is no rule. With none at all, its records could not be read.
    OneOf(Vec<Option<u32>>),
    /// With the entry that would have decided it otherwise.
    Mismatch(Mismatch, Option<u32>),
}

/// What the other set would have done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Replayed {
    pub fate: Fate,
    /// Whether records are lost, or for an unknown fate may be.
    pub loses: bool,
    pub entry: Option<u32>,
    /// Of an event that is re-keyed.
    pub key: Option<u32>,
}

impl Replayed {
    /// Neither set logs it. No entry has this number.
    pub const UNJUDGED: Replayed = Replayed::by(Some(u32::MAX), Fate::Unknown, false);

    pub const fn by(entry: Option<u32>, fate: Fate, loses: bool) -> Replayed {
        Replayed { fate, loses, entry, key: None }
    }
}

/// The answer to one [`Question`].
pub struct Ruling {
    pub cause: Cause,
    pub replayed: Replayed,
}

/// The key in an event's head.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum RecordedKey {
    /// The record is cut.
    #[default]
    Unknown,
    /// No rule of either set has it.
    Foreign,
    Known(Option<u32>),
}

/// All that an event's cause and fate depend on. Most events of a log ask one of a few.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Question {
    pub matches: [Vec<Match>; 2],
    pub key: RecordedKey,
    pub has_side_record: bool,
    pub has_deletion: bool,
}

impl Question {
    fn has_key(&self, key: Option<u32>) -> bool {
        self.key == RecordedKey::Unknown || self.key == RecordedKey::Known(key)
    }

    pub fn ruling(&self, sets: &Sets<'_>) -> Ruling {
        let contest = |side: usize, set| Contest::of(set, &self.matches[side], self.has_side_record, self.has_deletion);
        let mut contests =
            [(0, &sets.own), (1, &sets.other)].map(|(side, set)| Some(contest(side, &set.as_ref()?.matcher)));
        let gives_record = |outcome: &&Outcome| outcome.is_logged && outcome.keys.iter().any(|key| self.has_key(*key));
        let fitting = contests[0].as_ref().map_or(1, |own| own.outcomes.iter().filter(gives_record).count());
        let [own_count, other_count] = self.matches.each_ref().map(|matches| matches.len() + 1);
        if fitting * other_count * (own_count + other_count) > MOST_STEPS {
            contests.iter_mut().flatten().for_each(Contest::heed_only_sure_matches);
        }
        let [own, other] = &contests;
        let by_itself = |contest: &Contest<'_>, outcome: &Outcome| {
            let assumed =
                |is_reversed| Assumed { conditions: [&outcome.conditions, &[]], is_reversed, paths: &sets.paths };
            [false, true].into_iter().any(|is_reversed| contest.is_possible(outcome, &assumed(is_reversed)))
        };
        let possible = |own| Contest::possible(own, by_itself);
        let explaining: Vec<&Outcome> = own.iter().flat_map(possible).filter(gives_record).collect();
        let entries: BTreeSet<Option<u32>> = explaining.iter().map(|outcome| outcome.entry).collect();
        let cause = match (Vec::from_iter(entries), own) {
            (entries, _) if entries.len() > 1 => Cause::OneOf(entries),
            (entries, Some(own)) if entries.is_empty() => mismatch(possible(own).last()),
            (entries, _) => entries.first().copied().flatten().map_or(Cause::NoRule, Cause::Rule),
        };
        let replayed = other.as_ref().map_or(Replayed::by(None, Fate::Unknown, false), |other| {
            let together = |own: &Contest<'_>, given: &Outcome, outcome: &Outcome| {
                [false, true].into_iter().any(|is_reversed| {
                    let assumed = Assumed {
                        conditions: [&given.conditions, &outcome.conditions],
                        is_reversed,
                        paths: &sets.paths,
                    };
                    other.is_possible(outcome, &assumed) && own.is_possible(given, &assumed)
                })
            };
            match own {
                Some(own) if !explaining.is_empty() && own.is_like(other) => {
                    let entry = (explaining.len() == 1).then(|| own.counterpart(explaining[0], other).entry).flatten();
                    Replayed::by(entry, Fate::Kept, false)
                }
                Some(own) if !explaining.is_empty() => {
                    let fits = |_: &Contest<'_>, outcome: &Outcome| {
                        explaining.iter().any(|given| together(own, given, outcome))
                    };
                    let is_newly_held = |outcome: &Outcome| {
                        outcome.is_held_back
                            && explaining.iter().any(|given| !given.is_held_back && together(own, given, outcome))
                    };
                    match self.fate(other.possible(fits)) {
                        Replayed { loses: false, entry, .. } if other.outcomes.iter().any(is_newly_held) => {
                            Replayed::by(entry, Fate::Unknown, true)
                        }
                        replayed => replayed,
                    }
                }
                // If neither set logs it, the change is not what loses it.
                Some(own) if possible(own).all(|outcome| !outcome.is_logged) => match self.fate(possible(other)) {
                    Replayed { loses: true, .. } => Replayed::UNJUDGED,
                    replayed => replayed,
                },
                _ => self.fate(possible(other)),
            }
        });
        Ruling { cause, replayed }
    }

    /// What all of these outcomes of the other set have in common.
    fn fate<'a>(&self, outcomes: impl Iterator<Item = &'a Outcome>) -> Replayed {
        let each = outcomes.flat_map(|outcome| {
            outcome.keys.iter().map(|key| match self.key {
                _ if !outcome.is_logged => Replayed::by(outcome.entry, Fate::Lost, true),
                RecordedKey::Unknown => Replayed::by(outcome.entry, Fate::Unknown, false),
                _ if self.has_key(*key) => Replayed::by(outcome.entry, Fate::Kept, false),
                _ => Replayed { key: *key, ..Replayed::by(outcome.entry, Fate::Rekeyed, false) },
            })
        });
        let common = |a: Replayed, b: Replayed| Replayed {
            fate: if a.fate == b.fate { a.fate } else { Fate::Unknown },
            loses: a.loses || b.loses,
            entry: a.entry.filter(|_| a.entry == b.entry),
            key: a.key.filter(|_| a.key == b.key),
        };
        each.reduce(common).unwrap_or(Replayed::by(None, Fate::Unknown, true))
    }
}

/// By the outcome that needs the least to be so.
fn mismatch(outcome: Option<&Outcome>) -> Cause {
    let entry = outcome.and_then(|outcome| outcome.entry);
    let kind = match outcome {
        Some(Outcome { is_logged: true, .. }) => Mismatch::OtherKey,
        _ if entry.is_some() => Mismatch::Dropped,
        _ => Mismatch::NoMatch,
    };
    Cause::Mismatch(kind, entry)
}

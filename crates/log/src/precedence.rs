//! Which of the rules that may have matched an event can have had the last word.
//!
//! An outcome is called possible unless a rule that then surely matches would prevent it. So there can be too many, and
//! never too few.

use systoll_rules::rule::Action;

use crate::matcher::{Condition, Match, Matcher, Stage};
use crate::paths::RulePaths;

/// What is taken to be so, of all that the records leave open.
pub struct Assumed<'a> {
    pub conditions: [&'a [Condition]; 2],
    /// Each time that a watched file is replaced, the kernel turns the order of its rules around.
    pub is_reversed: bool,
    pub paths: &'a RulePaths,
}

impl Assumed<'_> {
    fn implies(&self, condition: Condition) -> bool {
        self.conditions.iter().copied().flatten().any(|known| match (*known, condition) {
            (Condition::File(id, _) | Condition::Tree(id), Condition::Tree(tree)) => {
                self.paths.around(self.paths.spot_of(id)).any(|around| around == tree)
            }
            (known, _) => known == condition,
        })
    }
}

/// One way in which a set can have dealt with the event.
pub struct Outcome {
    /// Among the matches. `None` if no rule matches.
    decider: Option<usize>,
    pub entry: Option<u32>,
    pub conditions: Vec<Condition>,
    pub is_logged: bool,
    pub is_held_back: bool,
    /// The keys that it can have then.
    pub keys: Vec<Option<u32>>,
}

/// The matches of one set for one event.
pub struct Contest<'a> {
    matcher: &'a Matcher<'a>,
    matches: &'a [Match],
    /// Among the matches, those that are looked at as a hindrance to others.
    rivals: Vec<usize>,
    has_deletion: bool,
    pub outcomes: Vec<Outcome>,
}

impl<'a> Contest<'a> {
    /// A side record, such as an AVC denial, has the call logged unless a rule says otherwise.
    pub fn of(
        matcher: &'a Matcher<'a>,
        matches: &'a [Match],
        has_side_record: bool,
        has_deletion: bool,
    ) -> Contest<'a> {
        let mut contest =
            Contest { matcher, matches, rivals: (0..matches.len()).collect(), has_deletion, outcomes: Vec::new() };
        let by_rule = matches.iter().enumerate().map(|(decider, found)| Outcome {
            decider: Some(decider),
            entry: Some(found.entry),
            conditions: matcher.conditions(found),
            is_logged: matcher.entries[found.entry as usize].rule.action == Action::Always,
            is_held_back: matcher.entries[found.entry as usize].is_held_back,
            keys: contest.keys_of(found),
        });
        let by_none = Outcome {
            decider: None,
            entry: None,
            conditions: Vec::new(),
            is_logged: has_side_record,
            is_held_back: false,
            keys: vec![None],
        };
        contest.outcomes = by_rule.chain([by_none]).collect();
        contest
    }

    /// That takes less time, and may leave more outcomes possible.
    pub fn heed_only_sure_matches(&mut self) {
        self.rivals.retain(|rival| self.matches[*rival].open == 0);
    }

    pub fn possible(&self, is_possible: impl Fn(&Contest<'_>, &Outcome) -> bool) -> impl Iterator<Item = &Outcome> {
        self.outcomes.iter().filter(move |outcome| is_possible(self, outcome))
    }

    /// Of an outcome, in a contest that [`Contest::is_like`] this one.
    pub fn counterpart<'o>(&self, outcome: &Outcome, other: &'o Contest<'_>) -> &'o Outcome {
        &other.outcomes[outcome.decider.unwrap_or(self.matches.len())]
    }

    pub fn is_possible(&self, outcome: &Outcome, assumed: &Assumed<'_>) -> bool {
        !self.rivals.iter().any(|rival| {
            let (found, conditions) = (&self.matches[*rival], &self.outcomes[*rival].conditions);
            found.stage != Stage::Inline
                && conditions.iter().all(|condition| assumed.implies(*condition))
                && outcome
                    .decider
                    .is_none_or(|decider| self.prevents(found, &self.matches[decider], assumed.is_reversed))
        })
    }

    /// Whether a rule cannot have the last word if its rival matches.
    fn prevents(&self, rival: &Match, own: &Match, is_reversed: bool) -> bool {
        let is_higher = rival.entry < own.entry;
        let others = || self.matches.iter().filter(|other| other.entry != rival.entry && other.entry != own.entry);
        match (rival.stage, own.stage) {
            _ if rival.entry == own.entry => false,
            (Stage::Fork, Stage::Fork) => is_higher,
            (Stage::Fork, _) => true,
            (Stage::Inline, _) | (_, Stage::Fork | Stage::Inline) => false,
            (Stage::List, _) | (Stage::Hash, Stage::List | Stage::Early) => is_higher,
            // The early run may stop at a lower rule, and the deleted file is gone by the second.
            (Stage::Early, Stage::List | Stage::Hash) => {
                let is_lower_watch = |other: &Match| other.stage != Stage::List && other.entry > rival.entry;
                is_higher && !others().any(is_lower_watch) && !(own.stage == Stage::Hash && own.name <= rival.name)
            }
            // The hash stops at its first match that is higher than the verdict so far, and not at its best.
            (Stage::Early, Stage::Early) | (Stage::Hash, Stage::Hash) => {
                let is_first = if rival.name == own.name { is_higher != is_reversed } else { rival.name < own.name };
                let may_be_outranked = || {
                    (self.has_deletion && own.stage == Stage::Hash)
                        || others().any(|other| other.stage != Stage::Hash && other.entry < rival.entry)
                };
                is_first && (is_higher || !may_be_outranked())
            }
        }
    }

    /// A rule without a key keeps that of the match before it.
    fn keys_of(&self, own: &Match) -> Vec<Option<u32>> {
        let key = |found: &Match| self.matcher.entries[found.entry as usize].key;
        if key(own).is_some() || own.stage == Stage::Fork {
            return vec![key(own)];
        }
        let (mut keys, mut has_sure_one) = (Vec::new(), false);
        for lower in self.matches.iter().filter(|lower| lower.entry > own.entry) {
            match lower.stage {
                Stage::List if own.stage == Stage::Hash && !has_sure_one => has_sure_one = lower.open == 0,
                Stage::Early | Stage::Hash if self.has_deletion => {}
                Stage::Inline => {}
                _ => continue,
            }
            keys.push(key(lower));
        }
        keys.extend((!has_sure_one).then_some(None));
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// Whether the two sets do the same to the event, whatever is left open.
    pub fn is_like(&self, other: &Contest<'_>) -> bool {
        let effect = |contest: &Contest<'_>, index: usize| {
            let Match { entry, stage, name, .. } = contest.matches[index];
            (stage, name, contest.outcomes[index].is_logged, contest.matcher.entries[entry as usize].key)
        };
        let is_same = |at: usize| {
            let (own, others) = (&self.outcomes[at], &other.outcomes[at]);
            effect(self, at) == effect(other, at)
                && own.conditions == others.conditions
                && own.is_held_back >= others.is_held_back
        };
        self.matches.len() == other.matches.len() && (0..self.matches.len()).all(is_same)
    }
}

//! Where our rules go among foreign ones, which are never moved. Nothing is read or changed here.
//!
//! A foreign rule may have been added in another mount namespace, and would watch other files if we added it again. The
//! kernel adds rules only at the ends of a list, so not every order can be had. The prover chooses among those that can.

use std::collections::{HashMap, HashSet};

use systoll_rules::guard::Policy;
use systoll_rules::prove::{Change, ProofScope, Prover};
use systoll_rules::rule::{Action, Rule};
use systoll_rules::set::{Entry, RuleSet};
use systoll_rules::swap::{self, Start};
use systoll_rules::target::Target;
use systoll_rules::wire;

use crate::RawRule;

/// What becomes of the foreign rules' rank against ours, from the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    #[default]
    Kept,
    /// It changes, and that is proved to change nothing in the log.
    Harmless,
    LogsMore,
    /// Events change their key, or the prover cannot tell.
    LogsOtherwise,
    LogsLess,
}

impl Rank {
    pub fn changes_log(self) -> bool {
        self > Rank::Harmless
    }

    pub fn caution(self) -> Option<&'static str> {
        match self {
            Rank::Kept => None,
            Rank::Harmless => {
                Some("Rules that are not ours change their rank against ours, which is proved to log the same.")
            }
            _ => Some(
                "Rules that are not ours change their rank against ours, and that can change what is logged. \
                 Their owner gives them their rank back by adding them anew.",
            ),
        }
    }
}

/// How an order falls short of the one that was asked for.
#[derive(Clone, Copy, Default)]
pub struct Compromise {
    pub rank: Rank,
    /// Rules of ours between foreign ones stay as they are loaded, though they were to find their files anew.
    pub leaves_watches: bool,
    /// Rules with different keys are prepended, so for a moment the later ones outrank the earlier.
    pub mixes_keys: bool,
}

fn decoded(rules: &[&[u8]]) -> Vec<Rule> {
    rules.iter().filter_map(|raw| wire::decode(raw)).collect()
}

fn rank_between(orders: [Vec<Rule>; 2], target: &Target) -> Rank {
    let sets = orders.map(|rules| RuleSet::of_entries(rules.into_iter().map(Entry::bare)));
    let proof = Prover { target, policy: &Policy::default(), scope: ProofScope::Today }.compare(sets);
    let found = proof.differences.iter().map(|difference| match difference.change {
        Change::Gained => Rank::LogsMore,
        Change::Rekeyed => Rank::LogsOtherwise,
        Change::Lost => Rank::LogsLess,
    });
    let is_open = proof.truncated || !proof.doubts.is_empty();
    found.chain(is_open.then_some(Rank::LogsOtherwise)).max().unwrap_or(Rank::Harmless)
}

/// Each prepended rule is the first of all for a moment, when a `never` must not take what a better rule logs.
fn opens_gap(prepended: &[Rule], target: &Target) -> bool {
    let mut exceptions_first = prepended.to_vec();
    exceptions_first.sort_by_key(|rule| rule.action == Action::Always);
    exceptions_first != prepended && rank_between([prepended.to_vec(), exceptions_first], target).changes_log()
}

/// When a file is replaced, the kernel rebuilds its watches in their order of loading, which prepending reverses.
fn reverses_watches(prepended: &[Rule], target: &Target) -> bool {
    let mut first: HashMap<&str, &Rule> = HashMap::new();
    let mut watches =
        prepended.iter().filter(|rule| rule.is_hashed()).filter_map(|rule| Some((rule.watched_path()?, rule)));
    watches.any(|(path, rule)| {
        let other = first.entry(target.facts.real_path(path)).or_insert(rule);
        !other.has_effect_of(rule) || other.watched_path() != Some(path)
    })
}

/// Finds an order for the rules that can be reached without touching a foreign one.
pub struct Ranking<'a, F> {
    pub is_foreign: F,
    pub start: Start,
    pub target: &'a Target,
}

impl<F: Fn(&[u8]) -> bool> Ranking<'_, F> {
    /// `None` if no swap gets from the loaded rules of a chain to this order unharmed.
    fn compromise(&self, loaded: &[&[u8]], order: &[&[u8]], ideal: &[&[u8]]) -> Option<Compromise> {
        let staying = swap::staying(loaded, order, &self.is_foreign, self.start)?.wanted;
        let prepended = decoded(&order[..staying.start]);
        if reverses_watches(&prepended, self.target) || opens_gap(&prepended, self.target) {
            return None;
        }
        let keys: HashSet<_> =
            prepended.iter().filter(|rule| rule.action == Action::Always).map(|rule| &rule.key).collect();
        Some(Compromise {
            rank: if order == ideal { Rank::Kept } else { rank_between([ideal, order].map(decoded), self.target) },
            leaves_watches: self.start == Start::Fresh
                && order[staying].iter().any(|raw| !(self.is_foreign)(raw) && wire::has_path(raw)),
            mixes_keys: keys.len() > 1,
        })
    }

    fn order_of_chain<'a>(&self, loaded: &[&'a [u8]], ideal: &[&'a [u8]]) -> (Vec<&'a [u8]>, Compromise) {
        let foreign: Vec<&[u8]> = loaded.iter().copied().filter(|raw| (self.is_foreign)(raw)).collect();
        let own: Vec<&[u8]> = ideal.iter().copied().filter(|raw| !(self.is_foreign)(raw)).collect();
        let (behind, ahead) = ([&foreign[..], &own].concat(), [&own[..], &foreign].concat());
        let weigh = |order: Vec<&'a [u8]>| self.compromise(loaded, &order, ideal).map(|found| (order, found));
        match weigh(ideal.to_vec()) {
            Some(as_asked) if !as_asked.1.leaves_watches => as_asked,
            as_asked => {
                let all = [as_asked, weigh(behind), weigh(ahead)].into_iter().flatten();
                all.min_by_key(|(_, found)| (found.rank.changes_log(), found.leaves_watches, found.rank))
                    .expect("our rules can always be appended")
            }
        }
    }

    /// The order nearest to `ideal` that a swap can reach. The foreign rules of `ideal` are those that are loaded.
    pub fn order(&self, loaded: &[RawRule], ideal: &[RawRule]) -> (Vec<RawRule>, Compromise) {
        let (mut rules, mut worst) = (ideal.to_vec(), Compromise::default());
        for (loaded, indexes) in swap::chains(loaded, ideal) {
            let ideal: Vec<&[u8]> = indexes.iter().map(|index| &ideal[*index][..]).collect();
            let (order, found) = self.order_of_chain(&loaded, &ideal);
            indexes.into_iter().zip(order).for_each(|(index, raw)| rules[index] = raw.to_vec());
            worst.rank = worst.rank.max(found.rank);
            worst.leaves_watches |= found.leaves_watches;
            worst.mixes_keys |= found.mixes_keys;
        }
        (rules, worst)
    }
}

#[cfg(test)]
mod tests {
    use systoll_rules::load::rule_of;

    use super::*;

    /// Each letter is a rule, and a capital one is foreign.
    fn raw(letter: char) -> RawRule {
        let text = match letter {
            'a' => "always,exit -F arch=b64 -S swapon -k a",
            'b' => "always,exit -F arch=b64 -S swapoff -k b",
            'n' => "never,exit -F arch=b64 -S swapon",
            'v' => "always,exit -F path=/f -F perm=w -k v",
            'w' => "always,exit -F path=/f -F perm=r -k w",
            'A' => "always,exit -F arch=b64 -S swapon -k theirs",
            'N' => "never,exit -F arch=b64 -S swapon -F uid=1",
            'X' => "always,exit -F arch=b64 -S chroot -k theirs",
            'Y' => "always,exit -F arch=b64 -S sync -k theirs",
            _ => unreachable!(),
        };
        wire::encode(&rule_of(&format!("-a {text}"), &Target::default()).unwrap()).unwrap()
    }

    #[test]
    fn foreign_rules_keep_their_rank_where_a_swap_can_keep_it() {
        for (loaded, ideal, reached, rank) in [
            ("Aa", "Aba", "Aba", Rank::Kept),
            ("aA", "baA", "baA", Rank::Kept),
            ("NaA", "NaAb", "NaAb", Rank::Kept),
            // Nothing goes in between two foreign rules.
            ("NaX", "NbaX", "NXba", Rank::Harmless),
            ("XaA", "XbaA", "baXA", Rank::Harmless),
            ("NaA", "NbaA", "baNA", Rank::LogsMore),
            // Prepended, `n` would take what `a` logs for a moment. It takes nothing from `b`.
            ("bX", "anX", "Xan", Rank::Harmless),
            ("bN", "anN", "Nan", Rank::LogsLess),
            ("aX", "bnX", "bnX", Rank::Kept),
            // Watches on one file would be loaded in reverse.
            ("aXY", "vwXY", "XYvw", Rank::Harmless),
        ] {
            let rules = |letters: &str| letters.chars().map(raw).collect::<Vec<_>>();
            let foreign = rules("ANXY");
            let is_foreign = |raw: &[u8]| foreign.iter().any(|other| other == raw);
            let ranking = Ranking { is_foreign, start: Start::Kept, target: &Target::default() };
            let (order, compromise) = ranking.order(&rules(loaded), &rules(ideal));
            assert!(order == rules(reached) && compromise.rank == rank, "{loaded} to {ideal}: {:?}", compromise.rank);
        }
    }
}

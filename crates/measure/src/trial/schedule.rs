//! How often, how long and in what order a trial's sets are timed.
//!
//! The kernel waits out an RCU grace period for each rule that it deletes, so that is where a trial's time goes.

use systoll_rules::rule::{List, Rule};

/// Typical figures, which only size the trial.
const SECONDS_TO_DELETE_A_RULE: f64 = 0.014;
const SECONDS_PER_PAIR: f64 = 0.0003;
const SECONDS_PER_ROUND: f64 = 0.01;
/// The longer a trial, the more processes are born that can never be audited.
const USUAL_SECONDS: f64 = 30.0;
const USUAL_LOADS: std::ops::RangeInclusive<usize> = 4..=400;
const PAIRS: std::ops::RangeInclusive<usize> = 30..=400;
/// Of the time that the deleting takes.
const TIMING_SHARE: f64 = 0.3;

/// The size and order of a trial, chosen so that it takes about half a minute.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// How often each set is loaded.
    pub loads: usize,
    /// Of batches, for each probe and load.
    pub pairs: usize,
    pub expected_seconds: f64,
    /// A set that begins like another stands next to it, so that only their ends have to be changed.
    order: Vec<usize>,
}

pub fn shared_start<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Schedule {
    pub fn new(sets: &[Vec<Rule>], probes: usize, loads: Option<usize>) -> Schedule {
        let exit_rules = |set: &Vec<Rule>| {
            set.iter().filter(|rule| rule.list == List::Exit).filter_map(systoll_rules::wire::encode).collect()
        };
        let sets: Vec<Vec<Vec<u8>>> = sets.iter().map(exit_rules).collect();
        let mut order: Vec<usize> = (0..sets.len()).collect();
        order.sort_by_key(|set| &sets[*set]);
        let kept: usize = order.windows(2).map(|pair| shared_start(&sets[pair[0]], &sets[pair[1]])).sum();
        let deleting = (1 + sets.iter().map(Vec::len).sum::<usize>() - kept) as f64 * SECONDS_TO_DELETE_A_RULE;

        let one_pair_of_each = ((1 + sets.len()) * probes) as f64 * SECONDS_PER_PAIR;
        let pairs = ((deleting * TIMING_SHARE / one_pair_of_each) as usize).clamp(*PAIRS.start(), *PAIRS.end());
        let round = SECONDS_PER_ROUND + deleting + pairs as f64 * one_pair_of_each;
        let loads = loads.unwrap_or(((USUAL_SECONDS / round) as usize).clamp(*USUAL_LOADS.start(), *USUAL_LOADS.end()));
        Schedule { loads, pairs, expected_seconds: loads as f64 * round, order }
    }

    /// Forwards and backwards in turn, so that a drift falls on all alike.
    pub(super) fn order_of(&self, round: usize) -> Vec<usize> {
        if round.is_multiple_of(2) { self.order.clone() } else { self.order.iter().rev().copied().collect() }
    }
}

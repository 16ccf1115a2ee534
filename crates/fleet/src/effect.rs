//! Intervals for a change across hosts. All values are logarithms, so a difference is a ratio of geometric means.

use systoll_stats::{Estimate, Interval, mean};

/// On each side. Two hosts say next to nothing of how much hosts vary.
pub const FEWEST_HOSTS: usize = 3;

/// For the mean of `other` less that of `base`.
///
/// Welch's interval is too short when a few canaries happen to lie close together, and Student's when the change
/// spreads them out. This one covers both.
pub fn between(base: &[f64], other: &[f64], confidence: f64) -> Option<Interval> {
    if base.len().min(other.len()) < FEWEST_HOSTS {
        return None;
    }
    let welch = Estimate::of(other).minus(Estimate::of(base));
    let squares = |values: &[f64]| {
        let centre = mean(values);
        values.iter().map(|value| (value - centre).powi(2)).sum::<f64>()
    };
    let freedom = base.len() + other.len() - 2;
    let variance = (squares(base) + squares(other)) / freedom as f64;
    let error = (variance / base.len() as f64 + variance / other.len() as f64).sqrt();
    let student = Estimate::reported(welch.mean, error, freedom + 1);
    Some(welch.interval(confidence)?.hull(student.interval(confidence)?))
}

/// For the mean of the hosts' own changes.
pub fn within(changes: &[f64], confidence: f64) -> Option<Interval> {
    Estimate::of(changes).interval(confidence).filter(|_| changes.len() >= FEWEST_HOSTS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::invented::normal;

    #[test]
    fn an_interval_holds_the_truth_at_least_95_times_in_100() {
        let random = &mut fastrand::Rng::with_seed(1);
        for (counts, spreads) in
            [([3, 3], [1.0, 1.0]), ([60, 3], [1.0, 1.0]), ([60, 5], [1.0, 4.0]), ([5, 30], [3.0, 1.0])]
        {
            let covered = (0..1000).filter(|_| {
                let [base, other] = [0, 1].map(|side| {
                    (0..counts[side]).map(|_| side as f64 + spreads[side] * normal(random)).collect::<Vec<_>>()
                });
                between(&base, &other, 0.95).unwrap().contains(1.0)
            });
            let covered = covered.count();
            assert!((935..995).contains(&covered), "{covered} of 1000 with {counts:?} and {spreads:?}");
        }
    }

    #[test]
    fn two_hosts_give_no_interval() {
        let (two, three) = ([1.0, 1.1], [1.0, 1.1, 1.2]);
        assert_eq!([between(&two, &three, 0.95), between(&three, &two, 0.95), within(&two, 0.95)], [None; 3]);
        assert!(within(&three, 0.95).is_some_and(|interval| interval.contains(1.1)));
    }
}

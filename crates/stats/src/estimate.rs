//! A mean with its uncertainty, and intervals for the difference and the ratio of two.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::mean;

/// A confidence interval. Both ends belong to it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    pub fn contains(self, value: f64) -> bool {
        (self.low..=self.high).contains(&value)
    }

    /// The least interval that holds both.
    pub fn hull(self, other: Interval) -> Interval {
        Interval { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    pub fn ends(self) -> [f64; 2] {
        [self.low, self.high]
    }
}

/// A mean with its standard error and degrees of freedom, from which Student's t gives intervals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub mean: f64,
    /// Of the mean, not of one value.
    variance: f64,
    /// Zero for a single value, of which no interval can be had.
    freedom: f64,
}

fn critical_t(freedom: f64, confidence: f64) -> Option<f64> {
    /// With far more, statrs's search goes astray or never ends. Stopping here widens an interval by under 0.1%.
    const MOST_FREEDOM: f64 = 10_000.0;
    Some(StudentsT::new(0.0, 1.0, freedom.clamp(0.0, MOST_FREEDOM)).ok()?.inverse_cdf(0.5 + confidence / 2.0))
}

impl Estimate {
    /// Of values in the order of time, where neighbours may be alike. Only whole stretches count as independent.
    pub fn of_series(values: &[f64]) -> Estimate {
        const STRETCHES: usize = 8;
        let count = values.len().min(STRETCHES);
        let stretch = |index: usize| mean(&values[index * values.len() / count..(index + 1) * values.len() / count]);
        Estimate { mean: mean(values), ..Estimate::of(&(0..count).map(stretch).collect::<Vec<_>>()) }
    }

    /// The values must be independent: one for each process or boot, not one for each batch.
    pub fn of(values: &[f64]) -> Estimate {
        let (mean, count) = (mean(values), values.len() as f64);
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Estimate::reported(mean, (squares / (count - 1.0).max(1.0) / count).sqrt(), values.len())
    }

    /// A mean of `count` values that another tool has summed up.
    pub fn reported(mean: f64, standard_error: f64, count: usize) -> Estimate {
        Estimate { mean, variance: standard_error.powi(2), freedom: count.saturating_sub(1) as f64 }
    }

    pub fn interval(self, confidence: f64) -> Option<Interval> {
        let margin = critical_t(self.freedom, confidence)? * self.variance.sqrt();
        Some(Interval { low: self.mean - margin, high: self.mean + margin })
    }

    /// `self` less `base`, with Welch's degrees of freedom.
    pub fn minus(self, base: Estimate) -> Estimate {
        let variance = self.variance + base.variance;
        let freedom = match self.freedom.min(base.freedom) {
            least if least == 0.0 || variance == 0.0 => least,
            _ => variance.powi(2) / (self.variance.powi(2) / self.freedom + base.variance.powi(2) / base.freedom),
        };
        Estimate { mean: self.mean - base.mean, variance, freedom }
    }

    /// Fieller's interval for `self` ÷ `base`. It holds 1 just when the interval of [`Estimate::minus`] holds 0.
    /// There is none if `base` may be zero.
    pub fn ratio_interval(self, base: Estimate, confidence: f64) -> Option<Interval> {
        let t_squared = critical_t(self.minus(base).freedom, confidence)?.powi(2);
        let divisor = base.mean.powi(2) - t_squared * base.variance;
        let margin = (t_squared * (self.variance * divisor + base.variance * self.mean.powi(2))).sqrt();
        let centre = self.mean * base.mean;
        (divisor > 0.0).then(|| Interval { low: (centre - margin) / divisor, high: (centre + margin) / divisor })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normal(random: &mut fastrand::Rng, count: usize, mean: f64, deviation: f64) -> Estimate {
        let one = |_| mean + deviation * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0);
        Estimate::of(&(0..count).map(one).collect::<Vec<_>>())
    }

    #[test]
    fn the_interval_is_the_one_in_the_tables() {
        // The standard error is 1/√2, and t is 2.776 at four degrees of freedom.
        let interval = Estimate::of(&[1.0, 2.0, 3.0, 4.0, 5.0]).interval(0.95).unwrap();
        assert!((interval.high - 3.0 - 2.7764 / 2f64.sqrt()).abs() < 1e-3, "{interval:?}");
    }

    #[test]
    fn t_is_found_for_any_count_and_confidence() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let (freedom, tail) = (10f64.powf(random.f64().powi(3) * 19.0), 0.05 / 10f64.powf(random.f64() * 6.0));
            let t = critical_t(freedom, 1.0 - tail).unwrap();
            let exact = StudentsT::new(0.0, 1.0, if freedom > 1e6 { f64::INFINITY } else { freedom }).unwrap();
            let tails = [1.001, 0.999].map(|factor| 2.0 * exact.sf(t * factor));
            assert!(tails[0] < tail && tail < tails[1], "t is {t} for {tail} at {freedom}");
        }
    }

    #[test]
    fn one_value_gives_no_interval_and_equal_values_an_exact_one() {
        let (one, same, zero) = (Estimate::of(&[2.0]), Estimate::of(&[4.0; 3]), Estimate::of(&[0.0; 3]));
        assert_eq!((one.interval(0.95), same.ratio_interval(one, 0.95)), (None, None));
        assert_eq!(Estimate::of(&[6.0; 2]).ratio_interval(same, 0.95).unwrap().ends(), [1.5, 1.5]);
        assert_eq!(same.ratio_interval(zero, 0.95), None);
        assert_eq!(same.minus(zero).interval(0.95).unwrap().ends(), [4.0, 4.0]);
    }

    #[test]
    fn a_series_whose_neighbours_are_alike_keeps_its_95_in_100() {
        let random = &mut fastrand::Rng::with_seed(2);
        let mut covered = [0, 0];
        for _ in 0..1000 {
            let values: Vec<f64> = (0..8).flat_map(|_| [normal(random, 1, 100.0, 5.0).mean; 4]).collect();
            for (count, estimate) in covered.iter_mut().zip([Estimate::of_series(&values), Estimate::of(&values)]) {
                *count += usize::from(estimate.interval(0.95).unwrap().contains(100.0));
            }
        }
        assert!(covered[0] > 930 && covered[1] < 750, "{covered:?}");
        let uneven: Vec<f64> = (0..11).map(|value| f64::from(value * value)).collect();
        assert_eq!((Estimate::of_series(&uneven).mean, Estimate::of_series(&uneven[..2]).freedom), (35.0, 1.0));
    }

    #[test]
    fn intervals_hold_the_truth_95_times_in_100() {
        let random = &mut fastrand::Rng::with_seed(1);
        for (counts, deviations) in [((4, 4), (3.0, 3.0)), ((30, 6), (1.0, 9.0)), ((32, 32), (10.0, 2.0))] {
            let covered = (0..2000).filter(|_| {
                let base = normal(random, counts.0, 100.0, deviations.0);
                let other = normal(random, counts.1, 104.0, deviations.1);
                let ratio = other.ratio_interval(base, 0.95).unwrap();
                assert_eq!(ratio.contains(1.0), other.minus(base).interval(0.95).unwrap().contains(0.0));
                ratio.contains(1.04)
            });
            let covered = covered.count();
            assert!((1860..1945).contains(&covered), "{covered} of 2000 with {counts:?}");
        }
    }
}

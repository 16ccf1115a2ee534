//! Describing one sample. A figure of an empty sample is NaN.

use serde::{Deserialize, Serialize};

/// The quietest few still have a median that one stray value cannot move.
const FEWEST_QUIET: usize = 3;

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Interpolates between the two nearest values.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let Some(last) = sorted.len().checked_sub(1) else { return f64::NAN };
    let place = share * last as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// Of pairs of disturbance and value, the median of each among the least disturbed `share`.
/// The choice does not look at the values, so it does not favour the low ones.
pub fn quietest_median(pairs: impl IntoIterator<Item = (f64, f64)>, share: f64) -> (f64, f64) {
    let mut pairs: Vec<(f64, f64)> = pairs.into_iter().collect();
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    pairs.truncate(((pairs.len() as f64 * share) as usize).max(FEWEST_QUIET));
    let (disturbances, values): (Vec<f64>, Vec<f64>) = pairs.into_iter().unzip();
    (median(&disturbances), median(&values))
}

/// The ends and the centre of a sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub min: f64,
    pub mean: f64,
    pub median: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(values: &[f64]) -> Spread {
        Spread { min: quantile(values, 0.0), mean: mean(values), median: median(values), max: quantile(values, 1.0) }
    }
}

/// Bins of equal width from the least value to the 99th percentile. The last also takes the values above that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Histogram {
    pub from_ns: f64,
    pub to_ns: f64,
    pub counts: Vec<usize>,
}

impl Histogram {
    pub fn of(values_ns: &[f64], bins: usize) -> Histogram {
        let (from_ns, to_ns) = (quantile(values_ns, 0.0), quantile(values_ns, 0.99));
        let mut counts = vec![0; bins];
        for value in values_ns {
            // Where all values are equal this is NaN, which becomes the first bin.
            counts[(((value - from_ns) / (to_ns - from_ns) * bins as f64) as usize).min(bins - 1)] += 1;
        }
        Histogram { from_ns, to_ns, counts }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_described() {
        assert_eq!(Spread::of(&[4.0, 1.0, 2.0, 9.0]), Spread { min: 1.0, mean: 4.0, median: 3.0, max: 9.0 });
        assert!(median(&[]).is_nan());
        assert_eq!(Histogram::of(&[5.0; 4], 3).counts, [4, 0, 0]);
        let with_outlier: Vec<f64> = (0..200).map(f64::from).chain([1e9]).collect();
        assert_eq!(Histogram::of(&with_outlier, 2).counts, [99, 102]);
    }

    #[test]
    fn quiet_values_are_chosen_by_their_disturbance_alone() {
        let pairs = [(9.0, 1.0), (1.0, 50.0), (2.0, 70.0), (8.0, 2.0), (3.0, 60.0)];
        assert_eq!(quietest_median(pairs, 0.1), (2.0, 60.0));
    }
}

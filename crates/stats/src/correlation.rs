//! How two quantities go together.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, Normal};

use crate::{Interval, mean};

/// How nearly two quantities lie on a line, from -1 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Correlation {
    /// Pearson's r.
    pub r: f64,
    /// By Fisher's transformation, from four pairs on.
    pub interval: Option<Interval>,
}

impl Correlation {
    /// There is none of fewer than three pairs, or if either quantity never varies.
    pub fn of(pairs: &[(f64, f64)], confidence: f64) -> Option<Correlation> {
        let first = pairs.first().filter(|_| pairs.len() >= 3)?;
        if pairs.iter().all(|pair| pair.0 == first.0) || pairs.iter().all(|pair| pair.1 == first.1) {
            return None;
        }
        let (xs, ys): (Vec<f64>, Vec<f64>) = pairs.iter().copied().unzip();
        let (mean_x, mean_y) = (mean(&xs), mean(&ys));
        let centred = pairs.iter().map(|(x, y)| (x - mean_x, y - mean_y));
        let [xx, xy, yy] = centred.fold([0.0; 3], |[xx, xy, yy], (x, y)| [xx + x * x, xy + x * y, yy + y * y]);
        let r = (xy / (xx * yy).sqrt()).clamp(-1.0, 1.0);
        let margin = Normal::standard().inverse_cdf(0.5 + confidence / 2.0) / (pairs.len() as f64 - 3.0).sqrt();
        let interval = Interval { low: (r.atanh() - margin).tanh(), high: (r.atanh() + margin).tanh() };
        Some(Correlation { r, interval: (pairs.len() > 3).then_some(interval) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn r_is_the_one_worked_out_on_paper() {
        let pairs = [(1.0, 2.0), (2.0, 1.0), (3.0, 4.0), (4.0, 3.0), (5.0, 5.0)];
        let Correlation { r, interval } = Correlation::of(&pairs, 0.95).unwrap();
        assert!((r - 0.8).abs() < 1e-12 && (interval.unwrap().low + 0.2796).abs() < 1e-3, "{interval:?}");
    }

    #[test]
    fn a_constant_has_no_correlation() {
        assert_eq!(Correlation::of(&[(0.1, 1.0), (0.1, 2.0), (0.1, 4.0)], 0.95), None);
        assert_eq!(Correlation::of(&[(1.0, 1.0), (2.0, 2.0)], 0.95), None);
    }
}

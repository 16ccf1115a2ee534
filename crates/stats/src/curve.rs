//! A curve through noisy points, with no shape assumed.

use crate::median;

const POINTS_PER_BIN: usize = 60;
const MOST_BINS: usize = 24;

/// A piecewise linear fit through the medians of binned points.
pub struct Curve(Vec<(f64, f64)>);

impl Curve {
    /// The points are cut by x into bins of equal count. There must be at least one.
    pub fn through_medians(points: impl IntoIterator<Item = (f64, f64)>) -> Curve {
        let mut points: Vec<(f64, f64)> = points.into_iter().collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let bins = (points.len() / POINTS_PER_BIN).clamp(1, MOST_BINS);
        let medians = points.chunks(points.len().div_ceil(bins)).map(|bin| {
            let (xs, ys): (Vec<f64>, Vec<f64>) = bin.iter().copied().unzip();
            (median(&xs), median(&ys))
        });
        Curve(medians.collect())
    }

    /// Straight between the medians, and level beyond the outer ones.
    pub fn at(&self, x: f64) -> f64 {
        let after = self.0.partition_point(|point| point.0 < x);
        let ((x0, y0), (x1, y1)) = (self.0[after.saturating_sub(1)], self.0[after.min(self.0.len() - 1)]);
        if x1 > x0 { y0 + (y1 - y0) * (x - x0) / (x1 - x0) } else { y0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_bulk_and_not_the_strays() {
        let curve =
            Curve::through_medians((0..600).map(|x| (f64::from(x), if x % 50 == 0 { 1e6 } else { f64::from(2 * x) })));
        assert!((curve.at(300.0) - 600.0).abs() < 5.0);
        assert_eq!((curve.at(-5.0), curve.at(1e9)), (curve.at(0.0), curve.at(599.0)));
        assert_eq!(Curve::through_medians([(1.0, 7.0)]).at(3.0), 7.0);
    }
}

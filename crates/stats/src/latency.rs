//! Any number of times, in bounded memory.

use serde::{Deserialize, Serialize};

/// Quantiles are exact to so many digits.
const DIGITS: u8 = 3;
const BINS: i32 = 10;

/// Times that are collected in an HDR histogram.
#[derive(Clone, Debug)]
pub struct Latencies {
    counts: hdrhistogram::Histogram<u64>,
    total_ns: u128,
    least_ns: u64,
    most_ns: u64,
}

/// The distribution of some times. Quantiles are exact to three digits, and all is zero if there were none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Summary {
    pub count: u64,
    pub min_ns: u64,
    pub mean_ns: u64,
    pub median_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
    /// Bins that widen by a constant factor up to the 99th percentile, and one for the rest.
    pub histogram: Vec<Bin>,
}

/// A range of times, and how many fell into it. Both ends belong to it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Bin {
    pub from_ns: u64,
    pub to_ns: u64,
    pub count: u64,
}

impl Default for Latencies {
    fn default() -> Latencies {
        let counts = hdrhistogram::Histogram::new(DIGITS).expect("up to five digits can be had");
        Latencies { counts, total_ns: 0, least_ns: u64::MAX, most_ns: 0 }
    }
}

impl Extend<u64> for Latencies {
    fn extend<T: IntoIterator<Item = u64>>(&mut self, times_ns: T) {
        times_ns.into_iter().for_each(|ns| self.add(ns));
    }
}

impl Latencies {
    pub fn add(&mut self, ns: u64) {
        // It grows to fit all but absurd values.
        if self.counts.record(ns).is_err() {
            self.counts.saturating_record(ns);
        }
        self.total_ns += u128::from(ns);
        (self.least_ns, self.most_ns) = (self.least_ns.min(ns), self.most_ns.max(ns));
    }

    pub fn count(&self) -> u64 {
        self.counts.len()
    }

    /// Zero if there are no times.
    pub fn quantile_ns(&self, share: f64) -> u64 {
        self.counts.median_equivalent(self.counts.value_at_quantile(share)).max(self.least_ns).min(self.most_ns)
    }

    pub fn median_ns(&self) -> u64 {
        self.quantile_ns(0.5)
    }

    fn bins(&self) -> Vec<Bin> {
        let (low, high) = (self.least_ns.max(1) as f64, self.quantile_ns(0.99));
        let edges = (1..BINS).map(|bin| (low * (high as f64 / low).powf(f64::from(bin) / f64::from(BINS))) as u64);
        let mut bins: Vec<Bin> = Vec::new();
        for to_ns in edges.chain([high, self.most_ns]) {
            let from_ns = bins.last().map_or(self.least_ns, |last| last.to_ns.saturating_add(1));
            bins.extend((from_ns..=self.most_ns).contains(&to_ns).then_some(Bin { from_ns, to_ns, count: 0 }));
        }
        for step in self.counts.iter_recorded() {
            let ns = self.counts.median_equivalent(step.value_iterated_to()).min(self.most_ns);
            let place = bins.partition_point(|bin| bin.to_ns < ns);
            bins[place].count += step.count_at_value();
        }
        bins
    }

    pub fn summary(&self) -> Summary {
        let count @ 1.. = self.count() else { return Summary::default() };
        Summary {
            count,
            min_ns: self.least_ns,
            mean_ns: (self.total_ns / u128::from(count)) as u64,
            median_ns: self.median_ns(),
            p90_ns: self.quantile_ns(0.9),
            p99_ns: self.quantile_ns(0.99),
            max_ns: self.most_ns,
            histogram: self.bins(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_agrees_with_the_sorted_values_and_its_bins_hold_them_all() {
        assert_eq!(Latencies::default().summary(), Summary::default());
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let bits = random.u32(0..45);
            let mut values: Vec<u64> =
                (0..random.usize(1..300)).map(|_| random.u64(..1 << bits) >> random.u32(..8)).collect();
            let mut latencies = Latencies::default();
            latencies.extend(values.iter().copied());
            values.sort_unstable();
            let (summary, median) = (latencies.summary(), values[values.len().div_ceil(2) - 1]);
            assert!(summary.median_ns.abs_diff(median) <= median / 1000, "seed {seed}");
            assert_eq!((summary.min_ns, summary.max_ns), (values[0], values[values.len() - 1]));
            assert_eq!(summary.mean_ns, values.iter().sum::<u64>() / values.len() as u64);
            assert_eq!(summary.histogram.iter().map(|bin| bin.count).sum::<u64>(), summary.count, "seed {seed}");
            assert!(summary.histogram.windows(2).all(|pair| pair[0].to_ns + 1 == pair[1].from_ns), "seed {seed}");
        }
    }
}

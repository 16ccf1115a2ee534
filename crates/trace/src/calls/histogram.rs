//! Times in buckets that a BPF program can find without a loop. None is wider than a sixteenth of its times.

/// For each power of two.
pub const STEPS: usize = 16;
/// The last also takes all that is longer than two hours.
pub const BUCKETS: usize = 40 * STEPS;

/// How many of one call's times fell into each bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram(pub Vec<u64>);

impl Default for Histogram {
    fn default() -> Histogram {
        Histogram(vec![0; BUCKETS])
    }
}

fn bucket(ns: u64) -> usize {
    let shift = ns.max(1).ilog2().saturating_sub(STEPS.ilog2());
    (shift as usize * STEPS + (ns >> shift) as usize).min(BUCKETS - 1)
}

fn least_ns(bucket: usize) -> u64 {
    let shift = (bucket / STEPS).saturating_sub(1);
    ((bucket - shift * STEPS) as u64) << shift
}

impl Histogram {
    pub fn add(&mut self, ns: u64) {
        self.0[bucket(ns)] += 1;
    }

    /// A bucket's times are taken to lie evenly across it. `None` if there are none.
    pub fn quantile_ns(&self, share: f64) -> Option<u64> {
        let mut rank = (share * self.0.iter().sum::<u64>() as f64).ceil().max(1.0) as u64;
        for (bucket, &count) in self.0.iter().enumerate() {
            if rank <= count {
                let width_ns = least_ns(bucket + 1) - least_ns(bucket);
                return Some(least_ns(bucket) + (width_ns as f64 * (rank as f64 - 0.5) / count as f64) as u64);
            }
            rank -= count;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_within_a_sixteenth_of_the_true_one() {
        assert_eq!(Histogram::default().quantile_ns(0.5), None);
        for seed in 0..200 {
            let (mut random, mut histogram) = (fastrand::Rng::with_seed(seed), Histogram::default());
            let bits = random.u32(1..42);
            let mut times = Vec::from_iter((0..random.usize(1..300)).map(|_| random.u64(..1 << bits)));
            times.iter().for_each(|ns| histogram.add(*ns));
            times.sort_unstable();
            for share in [0.0, 0.5, 0.99, 1.0] {
                let due = times[((share * times.len() as f64).ceil() as usize).max(1) - 1];
                assert!(histogram.quantile_ns(share).unwrap().abs_diff(due) <= due / 16, "seed {seed}");
            }
        }
    }
}

//! How the exit list's entries fall into the sets of an L1 data cache, and what a walk then misses.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// A stock kernel takes each entry from a slab of this size.
const SLOT_BYTES: u64 = 512;

/// The shape of an L1 data cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Geometry {
    pub sets: u64,
    pub ways: u64,
    pub line_bytes: u64,
}

impl Geometry {
    pub const KNOWN: [(&str, Geometry); 3] = [
        ("skylake-x", Geometry { sets: 64, ways: 8, line_bytes: 64 }),
        ("icelake", Geometry { sets: 64, ways: 12, line_bytes: 64 }),
        ("milan", Geometry { sets: 64, ways: 8, line_bytes: 64 }),
    ];

    pub fn of_size(size_bytes: u64, ways: u64, line_bytes: u64) -> Option<Geometry> {
        let sets = size_bytes.checked_div(ways.checked_mul(line_bytes)?)?;
        (1..=4096).contains(&sets).then_some(Geometry { sets, ways, line_bytes })
    }

    /// The most entries of a stock kernel that can fit.
    pub fn capacity(self) -> u64 {
        self.ways * (self.sets * self.line_bytes / SLOT_BYTES).clamp(1, self.sets)
    }

    fn set_of(self, address: u64) -> usize {
        (address / self.line_bytes % self.sets) as usize
    }
}

/// The offsets that a walk reads of an entry that does not hold its call, in bytes from the entry's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub list: u64,
    pub mask: u64,
}

impl Layout {
    /// Of 64-bit kernels since 3.19, unless their structs are shuffled.
    pub const USUAL: Layout = Layout { list: 0, mask: 48 };
}

/// How the entries of an exit list fall into a cache's sets. It holds no address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Placement {
    pub entries: usize,
    /// For each set, the lines that one walk reads.
    pub populations: Vec<u64>,
    /// The sets in which an entry could have started, given how all of them are aligned.
    pub reachable_sets: usize,
    /// The standard deviation of the number of entries over those sets.
    pub cacheline_spread: f64,
    pub overfull_sets: usize,
    /// If the line used longest ago is evicted, an overfull set misses on every one of its lines.
    pub predicted_misses: u64,
}

impl Placement {
    pub fn of(entries: &[u64], layout: Layout, nr: u32, geometry: Geometry) -> Placement {
        let read = |entry: &u64| [layout.list, layout.mask + u64::from(nr / 32 * 4)].map(|offset| entry + offset);
        let lines: BTreeSet<u64> = entries.iter().flat_map(read).map(|address| address / geometry.line_bytes).collect();
        let mut populations = vec![0; geometry.sets as usize];
        lines.iter().for_each(|line| populations[geometry.set_of(line * geometry.line_bytes)] += 1);

        let alignment = 1 << entries.iter().fold(SLOT_BYTES, |bits, entry| bits | entry).trailing_zeros();
        let mut starts = vec![0.0; geometry.sets as usize];
        entries.iter().for_each(|entry| starts[geometry.set_of(*entry)] += 1.0);
        let starts: Vec<f64> = starts.into_iter().step_by((alignment / geometry.line_bytes).max(1) as usize).collect();
        let mean = entries.len() as f64 / starts.len() as f64;
        let variance = starts.iter().map(|count| (count - mean).powi(2)).sum::<f64>() / starts.len() as f64;

        let overfull = populations.iter().filter(|lines| **lines > geometry.ways);
        Placement {
            entries: entries.len(),
            reachable_sets: starts.len(),
            cacheline_spread: (variance.sqrt() * 1000.0).round() / 1000.0,
            overfull_sets: overfull.clone().count(),
            predicted_misses: overfull.sum(),
            populations,
        }
    }

    /// The best that a stock kernel could do, for when the real addresses are not known.
    pub fn if_even(entries: usize, nr: u32, geometry: Geometry) -> Placement {
        let addresses: Vec<u64> = (0..entries as u64).map(|index| index * SLOT_BYTES).collect();
        Placement::of(&addresses, Layout::USUAL, nr, geometry)
    }
}

/// The length from which lists start to cost more for each entry.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Cliff {
    /// The first length past it.
    pub entries: usize,
    pub ns_per_entry_before: f64,
    pub ns_per_entry_after: f64,
}

impl Cliff {
    /// A smaller step than this is not told from drift.
    const LEAST_STEP: f64 = 1.3;
    const FEWEST_ON_EACH_SIDE: usize = 3;

    /// `times` has rising lengths, each with its nanoseconds above a list of one. It finds the split at which a
    /// price per entry for the shorter lists, and another for the longer, fit best. The fit is by medians, since
    /// the price climbs over a stretch of lengths, and squares would let the longest lists alone choose the split.
    pub fn find(times: &[(usize, f64)]) -> Option<Cliff> {
        let fit = |part: &[(usize, f64)]| {
            let mut prices: Vec<f64> = part.iter().map(|(entries, ns)| ns / (entries - 1) as f64).collect();
            prices.sort_by(f64::total_cmp);
            let median = prices[prices.len() / 2];
            (median, prices.iter().map(|price| (price - median).abs()).sum::<f64>())
        };
        let splits = Cliff::FEWEST_ON_EACH_SIDE..=times.len().checked_sub(Cliff::FEWEST_ON_EACH_SIDE)?;
        let fits = splits.map(|split| (split, fit(&times[..split]), fit(&times[split..])));
        let (split, (before, _), (after, _)) = fits.min_by(|a, b| (a.1.1 + a.2.1).total_cmp(&(b.1.1 + b.2.1)))?;
        (after > 0.0 && after >= Cliff::LEAST_STEP * before).then_some(Cliff {
            entries: times[split].0,
            ns_per_entry_before: before,
            ns_per_entry_after: after,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SKYLAKE: Geometry = Geometry::KNOWN[0].1;

    /// Timed on a Xeon with 8 ways, whose sets filled between 32 and 108 entries.
    #[test]
    fn a_slope_is_a_cliff_too() {
        let ns = "150 187 194 224 261 336 382 415 442 478 537 571 616 661 693 725 758 839 875 908 942 976 1008 1048 1068 \
            1120 1155 1184 1223 1233 1290 1324 1365 1386 1458 1538 1530 1574 1640 1674 1711 1703";
        let short = (4..28).step_by(4).map(|entries| (entries, 5.6 * (entries - 1) as f64));
        let times: Vec<_> = short.chain((28..).step_by(4).zip(ns.split(' ').map(|ns| ns.parse().unwrap()))).collect();
        assert!((40..=64).contains(&Cliff::find(&times).unwrap().entries));
    }

    #[test]
    fn one_entry_too_many_makes_a_whole_set_miss() {
        let [fits, spills] = [64, 65].map(|entries| Placement::if_even(entries, 39, SKYLAKE));
        assert_eq!(
            (SKYLAKE.capacity(), fits.reachable_sets, fits.cacheline_spread, fits.predicted_misses),
            (64, 8, 0.0, 0)
        );
        assert_eq!((spills.overfull_sets, spills.predicted_misses), (1, 9));
        // Call 202's word of the mask lies in the next line.
        assert_eq!(Placement::if_even(65, 202, SKYLAKE).predicted_misses, 18);
    }

    #[test]
    fn the_spread_is_over_the_sets_that_the_alignment_allows() {
        let in_one_set = Placement::of(&[0, 4096, 8192, 12288], Layout::USUAL, 39, SKYLAKE);
        assert_eq!((in_one_set.reachable_sets, in_one_set.cacheline_spread), (8, 1.323));
        assert_eq!(Placement::of(&[0, 1088], Layout::USUAL, 39, SKYLAKE).reachable_sets, 64);
        assert_eq!(Placement::of(&[], Layout::USUAL, 39, SKYLAKE).cacheline_spread, 0.0);
    }

    #[test]
    fn a_step_is_found_through_noise_and_a_straight_line_has_none() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut times = |after: f64| -> Vec<(usize, f64)> {
            let ns = |entries: usize| (entries - 1) as f64 * if entries < 72 { 2.0 } else { after };
            (1..48).map(|step| (4 * step, ns(4 * step) + 20.0 * (random.f64() - 0.5))).collect()
        };
        assert_eq!(Cliff::find(&times(5.0)).map(|cliff| cliff.entries), Some(72));
        assert_eq!((Cliff::find(&times(2.0)), Cliff::find(&[])), (None, None));
    }
}

//! How far two events disagree on where the time goes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Samples, functions, pile_up};

/// A function's two shares must be so far apart, and also by so many standard errors.
const LEAST_DIFFERENCE: f64 = 0.05;
const STANDARD_ERRORS: f64 = 3.3;

/// One function's own share by each of the two events.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct FunctionSkew {
    pub name: String,
    pub shares: [f64; 2],
    /// From 1 up; null where it has no samples of its own.
    pub ranks: [Option<usize>; 2],
    /// Its shares differ by five points or more, and by more than the noise.
    pub skewed: bool,
    /// A timer's samples pile up in it.
    pub enables_interrupts: bool,
}

/// How far two events disagree on where the time goes. Pairs are in the order of `events`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Skew {
    pub events: [String; 2],
    pub samples: [Option<u64>; 2],
    /// The share of samples that would have to move for the two to agree.
    pub moved_share: f64,
    pub skewed: bool,
    /// The largest difference first.
    pub functions: Vec<FunctionSkew>,
}

impl Skew {
    pub fn between(sides: [&Samples; 2], most: usize) -> Skew {
        let (ranked, samples) = (sides.map(|side| functions::ranked(side).0), sides.map(Samples::count));
        let (pile_ups, unlisted) = (sides.map(pile_up::find), sides.map(Samples::unlisted_share));
        // By name alone, since a report may lack the files.
        let mut functions = BTreeMap::<&str, ([f64; 2], [Option<usize>; 2])>::new();
        for (side, ranked) in ranked.iter().enumerate() {
            for (place, function) in ranked.iter().filter(|function| function.self_share > 0.0).enumerate() {
                let (shares, ranks) = functions.entry(&function.name).or_default();
                shares[side] += function.self_share;
                ranks[side].get_or_insert(place + 1);
            }
        }
        // A function that a partial report lacks may have had as much as that leaves out.
        let least_difference = |shares: [f64; 2]| {
            let unknown = |side: usize| if shares[side] == 0.0 { unlisted[side] } else { 0.0 };
            ((shares[1] - shares[0]).abs() - unknown(0) - unknown(1)).max(0.0)
        };
        let shift = |(name, (shares, ranks)): (&str, ([f64; 2], _))| {
            let pooled = (shares[0] + shares[1]) / 2.0;
            let variance: f64 =
                samples.iter().flatten().map(|count| pooled * (1.0 - pooled) / (*count).max(1) as f64).sum();
            FunctionSkew {
                name: name.to_owned(),
                shares,
                ranks,
                skewed: least_difference(shares) >= LEAST_DIFFERENCE.max(STANDARD_ERRORS * variance.sqrt()),
                enables_interrupts: pile_ups.iter().flatten().any(|pile_up| pile_up.function == name),
            }
        };
        let mut functions: Vec<FunctionSkew> = functions.into_iter().map(shift).collect();
        let difference = |shift: &FunctionSkew| least_difference(shift.shares);
        functions.sort_by(|a, b| difference(b).total_cmp(&difference(a)));
        let (moved_share, skewed) =
            (functions.iter().map(difference).sum::<f64>() / 2.0, functions.iter().any(|shift| shift.skewed));
        functions.truncate(most);
        Skew { events: sides.map(|side| side.event.clone()), samples, moved_share, skewed, functions }
    }
}

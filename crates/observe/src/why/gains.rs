//! What gained time between two results.

use std::collections::BTreeMap;

use serde::Serialize;
use systoll_measure::results::rounded;

use super::Why;

/// Standard errors. Hundreds of functions are compared at once, so the usual two would name some by chance.
const SURE: f64 = 3.5;

#[derive(Clone, Debug, Serialize)]
pub struct Gain {
    pub name: String,
    pub before_ns: f64,
    pub after_ns: f64,
    pub gained_ns: f64,
    /// Whether sampling noise cannot explain it. A machine that is slower as a whole still can.
    pub beyond_noise: bool,
}

fn between(sides: [&Why; 2], times: impl Fn(&Why) -> Vec<(String, f64, u64)>) -> Vec<Gain> {
    let mut by_name: BTreeMap<String, [(f64, u64); 2]> = BTreeMap::new();
    for (side, why) in sides.iter().enumerate() {
        for (name, ns, samples) in times(why) {
            let sum = &mut by_name.entry(name).or_default()[side];
            *sum = (sum.0 + ns, sum.1.saturating_add(samples));
        }
    }
    let gain = |(name, sums): (String, [(f64, u64); 2])| {
        let ns_per_sample = sides.map(|why| why.total_ns / why.samples.max(1) as f64);
        let variance: f64 = sums.iter().zip(ns_per_sample).map(|(sum, ns)| ns * ns * sum.1.max(1) as f64).sum();
        let [before_ns, after_ns] = sums.map(|sum| rounded(sum.0));
        let gained_ns = rounded(after_ns - before_ns);
        Gain { name, before_ns, after_ns, gained_ns, beyond_noise: gained_ns.abs() > SURE * variance.sqrt() }
    };
    let mut gains: Vec<Gain> = by_name.into_iter().map(gain).collect();
    gains.sort_by(|a, b| b.gained_ns.total_cmp(&a.gained_ns));
    gains
}

/// Of the parts and of the functions, each with the greatest gain first.
pub fn gains(before: &Why, after: &Why) -> [Vec<Gain>; 2] {
    let sides = [before, after];
    [
        between(sides, |why| {
            why.parts.iter().map(|part| (part.name.title().to_owned(), part.ns, part.samples)).collect()
        }),
        between(sides, |why| why.functions.iter().map(|one| (one.name.clone(), one.ns, one.samples)).collect()),
    ]
}

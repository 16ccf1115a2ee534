//! What gained time between two results.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use systoll_host::fingerprint::{self, FactDifference};
use systoll_measure::results::rounded;
use systoll_store::Printed;

use super::{Function, PartTime, Per, Why};

/// Standard errors. Hundreds of functions are compared at once, so the usual two would name some by chance.
const SURE: f64 = 3.5;

/// What gained time from one result of `why` to another.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Comparison {
    pub per: Per,
    pub before_ns: f64,
    pub after_ns: f64,
    /// The greatest gain first, as with the functions.
    pub parts: Vec<Gain>,
    pub functions: Vec<Gain>,
    pub fingerprint_differences: Vec<FactDifference>,
    pub notes: Vec<String>,
    /// Of the two files.
    #[serde(default)]
    pub names: [String; 2],
}

impl Printed for Comparison {
    const KIND: &str = "compare-why";
}

/// How the time of one part or one function changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Gain {
    pub name: String,
    pub before_ns: f64,
    pub after_ns: f64,
    pub gained_ns: f64,
    /// Whether sampling noise cannot explain it. A machine that is slower as a whole still can.
    pub beyond_noise: bool,
}

fn gains(sides: [&Why; 2], times: impl Fn(&Why) -> Vec<(String, f64, u64)>) -> Vec<Gain> {
    let mut by_name: BTreeMap<String, [(f64, u64); 2]> = BTreeMap::new();
    for (side, why) in sides.iter().enumerate() {
        for (name, ns, samples) in times(why) {
            let sum = &mut by_name.entry(name).or_default()[side];
            *sum = (sum.0 + ns, sum.1.saturating_add(samples));
        }
    }
    let gain = |(name, sums): (String, [(f64, u64); 2])| {
        let ns_per_sample = sides.map(|why| why.running_ns() / why.samples.max(1) as f64);
        let variance: f64 = sums.iter().zip(ns_per_sample).map(|(sum, ns)| ns * ns * sum.1.max(1) as f64).sum();
        let [before_ns, after_ns] = sums.map(|sum| rounded(sum.0));
        let gained_ns = rounded(after_ns - before_ns);
        Gain { name, before_ns, after_ns, gained_ns, beyond_noise: gained_ns.abs() > SURE * variance.sqrt() }
    };
    let mut gains: Vec<Gain> = by_name.into_iter().map(gain).collect();
    gains.sort_by(|a, b| b.gained_ns.total_cmp(&a.gained_ns));
    gains
}

impl Comparison {
    /// Each result comes with its name.
    pub fn of(named: [(&str, &Why); 2]) -> anyhow::Result<Comparison> {
        for (name, why) in named {
            ensure!(why.has_split(), "{name} has no split of the kernel's time: {}", why.notes.join(" "));
        }
        let sides @ [before, after] = named.map(|side| side.1);
        ensure!(before.per == after.per, "one result is of a probe's call and the other of a workload's second");
        let mut notes = vec!["A machine that is slower as a whole makes every function gain in proportion.".to_owned()];
        if before.subject != after.subject {
            notes.push(format!("The first is of {}, the second of {}.", before.subject, after.subject));
        }
        if before.sampled_by != after.sampled_by {
            notes
                .push("One was sampled by cycles and the other by a timer, which moves time between functions.".into());
        }
        let is_compared = |part: &&PartTime| before.has_waits == after.has_waits || !part.name.is_wait();
        let [before_ns, after_ns] = if before.has_waits == after.has_waits {
            sides.map(|why| why.total_ns)
        } else {
            notes.push("Only one has the waits, so only the time on a CPU is compared.".to_owned());
            sides.map(|why| rounded(why.running_ns()))
        };
        let of_part = |part: &PartTime| (part.name.title().to_owned(), part.ns, part.samples);
        let of_function = |function: &Function| (function.name.clone(), function.ns, function.samples);
        Ok(Comparison {
            per: before.per,
            before_ns,
            after_ns,
            parts: gains(sides, |why| why.parts.iter().filter(is_compared).map(of_part).collect()),
            functions: gains(sides, |why| why.functions.iter().map(of_function).collect()),
            fingerprint_differences: fingerprint::differences(&sides.map(|why| vec![&why.fingerprint])),
            notes,
            names: named.map(|side| side.0.to_owned()),
        })
    }
}

//! Adding up samples by function.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use systoll_trace::sampling::Tally;

use super::Samples;

/// A function's share of all the samples.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Function {
    pub name: String,
    pub binary: String,
    /// Taken in the function itself. Null if a report does not say.
    pub samples: Option<u64>,
    pub self_share: f64,
    /// With all that it calls.
    pub total_share: f64,
}

/// By their own share, and the share of the kernel's among them.
pub fn ranked(samples: &Samples) -> (Vec<Function>, f64) {
    let (all, mut functions) = (samples.all(), BTreeMap::<u32, [Tally; 2]>::new());
    for (stack, tally) in samples.stacks() {
        functions.entry(stack[0]).or_default()[0].add(tally);
        let distinct = stack.iter().enumerate().filter(|(depth, function)| !stack[..*depth].contains(function));
        distinct.for_each(|(_, function)| functions.entry(*function).or_default()[1].add(tally));
    }
    let share = |tally: Tally| tally.weight / all.weight;
    let in_kernel = functions.iter().filter(|(function, _)| samples.function(**function).is_in_kernel);
    let kernel_share = in_kernel.fold(0.0, |sum, (_, [own, _])| sum + share(*own));
    let function = |(function, [own, total]): (u32, [Tally; 2])| Function {
        name: samples.function(function).name.clone(),
        binary: samples.function(function).binary.clone(),
        samples: samples.are_counted.then_some(own.samples.round() as u64),
        self_share: share(own),
        total_share: share(total),
    };
    let mut functions: Vec<Function> = functions.into_iter().map(function).collect();
    functions.sort_by(|a, b| {
        let by_share = b.self_share.total_cmp(&a.self_share).then(b.total_share.total_cmp(&a.total_share));
        by_share.then(a.name.cmp(&b.name))
    });
    (functions, kernel_share)
}

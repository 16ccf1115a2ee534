//! A workload's syscalls, and what audit charges for them. These types are a stored format.

mod count;
mod price;
mod tally;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use systoll_rules::abi::Machine;
use systoll_rules::calibration::Basis;
use systoll_rules::guard::Level;
use systoll_rules::set::RuleSet;
use systoll_rules::workload::Usage;
use systoll_store::Stored;

use crate::identity::Identity;

pub use price::RulesToPrice;

/// Each share is priced with its own copy of its caller.
const MOST_GROUPS: usize = 50_000_000;

/// A workload's syscalls, counted, and the CPU time that audit's rules would take for them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Bill {
    pub subject: String,
    pub arch: String,
    pub duration_s: f64,
    /// With the lost ones.
    pub total_calls: u64,
    pub lost_calls: u64,
    /// What counting adds to a call, timed on getpid.
    pub counting_ns_per_call: Option<f64>,
    pub callers: Vec<Identity>,
    /// Commonest first.
    pub syscalls: Vec<Syscall>,
    /// Null without rules.
    pub price: Option<Prices>,
    pub notes: Vec<String>,
}

/// The calls of one syscall of one ABI. Its modelled times are null without rules.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Syscall {
    pub name: String,
    pub abi: String,
    pub number: u32,
    pub count: u64,
    pub per_second: f64,
    pub by_caller: Vec<CallerCount>,
    pub modelled_ns_per_call: Option<f64>,
    pub modelled_ns_per_second: Option<f64>,
    /// Whether a rule logs it, for some caller.
    pub logged: bool,
}

/// How many of them one caller made.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct CallerCount {
    /// A position in `callers`.
    pub caller: usize,
    pub count: u64,
}

/// Audit's CPU time for each second of the workload, modelled for calls that succeed and touch nothing watched.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Prices {
    /// The name of their file, or `the loaded rules`.
    pub rules: String,
    pub calibration: Basis,
    /// The CPU that the times are modelled for.
    #[serde(default)]
    pub calibration_cpu: String,
    /// The sum of the next two.
    pub modelled_ns_per_second: f64,
    pub fixed_ns_per_second: f64,
    pub rule_ns_per_second: f64,
    pub logged_calls_per_second: f64,
    /// Dearest first.
    pub by_rule: Vec<RulePrice>,
    pub if_tuned: Vec<Saving>,
    /// Whether the fast path was on, so that all these prices are with it.
    #[serde(default)]
    pub has_fastpath: bool,
    /// What it gives back, or would. It is negative where most calls may match a rule.
    pub fastpath_saves_ns_per_second: Option<f64>,
}

/// What the workload pays for one rule.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct RulePrice {
    /// `file:line`, unless the rules are the loaded ones.
    pub place: Option<String>,
    pub text: String,
    pub modelled_ns_per_second: f64,
}

/// What would be left to pay, and what saved, with a bundle of `audit tune` at one level of guard.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Saving {
    pub guard: Level,
    pub modelled_ns_per_second: f64,
    pub saved_ns_per_second: f64,
}

impl Stored for Bill {
    const FORMAT: &str = "systoll-bill";

    fn check(&self) -> anyhow::Result<()> {
        // Counts are divided by it.
        ensure!(self.duration_s >= 1e-9, "its duration is not above 0");
        let shares = || self.syscalls.iter().flat_map(|syscall| &syscall.by_caller);
        let are_listed = shares().all(|share| share.caller < self.callers.len());
        ensure!(are_listed, "it counts calls of a caller that it does not list");
        ensure!(
            shares().map(|share| self.callers[share.caller].groups.len()).sum::<usize>() <= MOST_GROUPS,
            "its callers' groups, counted for each call, are more than {MOST_GROUPS}, which is systoll's limit"
        );
        Ok(())
    }
}

impl Bill {
    /// One usage for each share, in their order. The numbers are those of `machine`, by name if it is another one.
    pub fn workload(&self, set: &RuleSet, machine: Machine) -> Vec<Usage> {
        let processes: Vec<_> = self.callers.iter().map(|caller| caller.process(set)).collect();
        let usages = self.syscalls.iter().flat_map(|syscall| {
            let is_32_bit = syscall.abi != self.arch;
            let by_name = || machine.abis()[usize::from(is_32_bit)].call_number(&syscall.name);
            let nr = if self.arch == machine.to_string() { Some(syscall.number) } else { by_name() };
            nr.into_iter().flat_map(move |nr| syscall.by_caller.iter().map(move |share| (is_32_bit, nr, share)))
        });
        let usage = |(is_32_bit, nr, share): (bool, u32, &CallerCount)| Usage {
            is_32_bit,
            nr,
            process: processes[share.caller].clone(),
            per_second: share.count as f64 / self.duration_s,
        };
        usages.map(usage).collect()
    }
}

//! A workload's syscalls, and what audit charges for them. These types are a stored format.

mod count;
mod meter;
mod overhead;
mod price;
mod remedies;
mod tally;

use std::collections::BTreeMap;

use anyhow::ensure;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use systoll_rules::abi::Machine;
use systoll_rules::calibration::{Basis, Calibration};
use systoll_rules::guard::Level;
use systoll_rules::names;
use systoll_rules::set::RuleSet;
use systoll_rules::workload::Usage;
use systoll_store::Stored;
use systoll_text::worded;
use systoll_trace::split::Task;

use crate::identity::Identity;

pub use count::Request;
pub use price::RulesToPrice;
pub use remedies::{Remedy, RemedyName, WORTHWHILE_SHARE};

/// Each share is priced with its own copy of its caller.
const MOST_GROUPS: usize = 50_000_000;

/// The kernel turns these into EINTR, or makes the call again. They are numbered from 512.
const RESTARTS: [&str; 5] = ["ERESTARTSYS", "ERESTARTNOINTR", "ERESTARTNOHAND", "ENOIOCTLCMD", "ERESTART_RESTARTBLOCK"];

worded! {
    /// What counted the calls.
    CountedBy { Bpf = "bpf", Perf = "perf" }
}

worded! {
    /// How a price was found.
    #[derive(Default)]
    PricedBy {
        /// On the workload, under these very rules.
        Measurement = "measured",
        /// By the model, scaled to what was measured under the loaded rules.
        ScaledModel = "scaled",
        #[default] Model = "modelled",
    }
}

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
    /// Null in a bill of the first kind, which has no errors, and whose price has no records and a warm cache.
    pub counted_by: Option<CountedBy>,
    /// What counting adds to a call, timed on getpid.
    pub counting_ns_per_call: Option<f64>,
    /// The part of that which has been taken off each call's time. Null without `--latency`.
    pub subtracted_ns_per_call: Option<u64>,
    /// All that the workload took, less the counting.
    pub cpu_ns_per_second: Option<f64>,
    pub callers: Vec<Identity>,
    /// Commonest first.
    pub syscalls: Vec<Syscall>,
    /// With `--by`, the busiest first.
    #[serde(default)]
    pub tasks: Vec<Task<TaskCalls>>,
    /// Null unless rules were loaded, and the workload could be sampled.
    pub measured: Option<Measured>,
    /// Null without rules.
    pub price: Option<Prices>,
    pub notes: Vec<String>,
}

/// The calls of one syscall of one ABI. Its times are null without `--latency`, and its prices without rules.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Syscall {
    pub name: String,
    pub abi: String,
    pub number: u32,
    pub count: u64,
    pub per_second: f64,
    #[serde(default)]
    pub errors: u64,
    /// The errors by their names, or for want of one by their numbers.
    #[serde(default)]
    pub errnos: BTreeMap<String, u64>,
    /// From the call's entry to its return, with audit's work. These two are within a sixteenth.
    pub median_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    /// Of all the calls, and the sum of the next two.
    pub total_ns: Option<u64>,
    pub on_cpu_ns: Option<u64>,
    pub off_cpu_ns: Option<u64>,
    pub by_caller: Vec<CallerCount>,
    pub modelled_ns_per_call: Option<f64>,
    pub modelled_ns_per_second: Option<f64>,
    /// Whether a rule logs it, for some caller.
    pub logged: bool,
}

/// How many of them one caller made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct CallerCount {
    /// A position in `callers`.
    pub caller: usize,
    /// With those that failed.
    pub count: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub errnos: BTreeMap<String, u64>,
}

/// One task's calls. Its times are those inside them, and are null without `--latency`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct TaskCalls {
    pub calls: u64,
    pub errors: u64,
    pub on_cpu_ns: Option<u64>,
    pub off_cpu_ns: Option<u64>,
    pub commonest: String,
}

/// What the loaded rules took of the workload, by samples of its kernel stacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Measured {
    /// Of all its time on a CPU.
    pub samples: u64,
    pub ns_per_second_of_a_sample: f64,
    pub rule_ns_per_second: f64,
    pub fixed_ns_per_second: f64,
    pub records: Records,
}

/// What a workload's records take.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Records {
    /// In the workload's own threads.
    pub writing_ns_per_second: f64,
    /// These two are the workload's share, by its part of all the machine's writing.
    pub kauditd_ns_per_second: f64,
    /// With its plugins.
    pub auditd_ns_per_second: f64,
    /// It is no CPU time.
    pub backlog_wait_ns_per_second: f64,
}

impl Records {
    pub fn cpu_ns_per_second(&self) -> f64 {
        self.writing_ns_per_second + self.kauditd_ns_per_second + self.auditd_ns_per_second
    }
}

/// Audit's time for each second of the workload.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Prices {
    /// The name of their file, or `the loaded rules`.
    pub rules: String,
    pub calibration: Basis,
    /// The CPU that the times are modelled for.
    #[serde(default)]
    pub calibration_cpu: String,
    /// How that CPU's times were fitted to the workload. Null in a bill of the first kind.
    pub fit: Option<Fit>,
    #[serde(default)]
    pub basis: PricedBy,
    /// The whole price in CPU time: the rules, the fixed work, and the records without the wait for the backlog.
    pub ns_per_second: f64,
    /// Half of its 95% interval, from the noise of sampling. Null where nothing was measured.
    pub margin_ns_per_second: Option<f64>,
    /// That price, as a share of the CPU time that the workload takes under these rules.
    pub cpu_share: Option<f64>,
    /// The sum of the next two. The model has been scaled to any measurement.
    pub modelled_ns_per_second: f64,
    pub fixed_ns_per_second: f64,
    pub rule_ns_per_second: f64,
    /// The sum of all in `records`.
    #[serde(default)]
    pub record_ns_per_second: f64,
    #[serde(default)]
    pub records: Records,
    /// By the calls' results and callers. Those that touch a watched file are not in it.
    pub logged_calls_per_second: f64,
    /// The best first.
    #[serde(default)]
    pub remedies: Vec<Remedy>,
    /// Dearest first.
    pub by_rule: Vec<RulePrice>,
    pub if_tuned: Vec<Saving>,
    /// Whether the fast path was on, so that all these prices are with it.
    #[serde(default)]
    pub has_fastpath: bool,
    /// What it gives back, or would. It is negative where most calls may match a rule, and null if this kernel cannot take it.
    pub fastpath_saves_ns_per_second: Option<f64>,
}

/// What turns the times of a loop into those of a workload.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Fit {
    /// From 0 where the rules stay in the cache, to 1 where each call finds them evicted.
    pub coldness: f64,
    /// The measured time, as a multiple of the cold model's. It is 1 without a measurement.
    pub scale: f64,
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
    /// Whether the guard needs `--allow-dearer`, since no other saving pays for the walk past it.
    #[serde(default)]
    pub allows_dearer: bool,
    pub modelled_ns_per_second: f64,
    pub saved_ns_per_second: f64,
}

impl Stored for Bill {
    const FORMAT: &str = "systoll-bill";

    /// The first bills priced no records, and ranked no remedies.
    fn on_opening(file: &mut Value) {
        let Some(price) = file.get_mut("price").filter(|it| it.is_object() && it["ns_per_second"].is_null()) else {
            return;
        };
        price["ns_per_second"] = price["modelled_ns_per_second"].clone();
        if let Ok(mut prices) = Prices::deserialize(&*price) {
            prices.rank_remedies(None);
            price["remedies"] = serde_json::json!(prices.remedies);
        }
    }

    fn check(&self) -> anyhow::Result<()> {
        // Counts are divided by it.
        ensure!(self.duration_s >= 1e-9, "its duration is not above 0");
        let is_sound = |fit: Fit| (0.0..=1.0).contains(&fit.coldness) && (1e-9..1e9).contains(&fit.scale);
        ensure!(self.price.iter().filter_map(|price| price.fit).all(is_sound), "its price's fit is out of range");
        let shares = || self.syscalls.iter().flat_map(|syscall| &syscall.by_caller);
        let are_listed = shares().all(|share| share.caller < self.callers.len());
        ensure!(are_listed, "it counts calls of a caller that it does not list");
        ensure!(
            shares().map(|share| self.callers[share.caller].groups.len() * (1 + share.errnos.len())).sum::<usize>()
                <= MOST_GROUPS,
            "its callers' groups, counted for each call, are more than {MOST_GROUPS}, which is systoll's limit"
        );
        Ok(())
    }
}

fn errno_name(errno: u32) -> String {
    let restart = || RESTARTS.get(errno.checked_sub(512)? as usize).copied();
    names::errno_name(errno).or_else(restart).map_or_else(|| errno.to_string(), str::to_owned)
}

impl CallerCount {
    /// Each errno with its count, and first 0 with the calls that succeeded. Audit takes a restart for EINTR.
    fn results(&self) -> impl Iterator<Item = (u32, u64)> {
        let number = |name: &str| names::errno(name).or(name.parse().ok()).unwrap_or(Errno::INTR.raw_os_error() as u32);
        let successes = self.errnos.values().fold(self.count, |left, count| left.saturating_sub(*count));
        let failures = self.errnos.iter().map(move |(name, count)| (number(name), *count));
        [(0, successes)].into_iter().chain(failures).filter(|(_, count)| *count > 0)
    }
}

impl Bill {
    /// With its ABI, unless that is the native one.
    pub fn title_of(&self, call: &Syscall) -> String {
        if call.abi == self.arch { call.name.clone() } else { format!("{} ({})", call.name, call.abi) }
    }

    /// The model by which the bill was priced, if `warm` is the one that it started from. A scale holds for no other.
    pub fn fitted(&self, warm: &Calibration) -> Calibration {
        let Some((price, fit)) = self.price.as_ref().and_then(|it| Some((it, it.fit?))) else { return warm.clone() };
        let is_same = price.calibration == warm.basis && price.calibration_cpu == warm.cpu;
        warm.cooled(fit.coldness).scaled(if is_same { fit.scale } else { 1.0 })
    }

    /// One usage for each result of each share, in their order. The numbers are those of `machine`, by name if it is another one.
    pub fn workload(&self, set: &RuleSet, machine: Machine) -> Vec<Usage> {
        let (processes, mut usages) = (Vec::from_iter(self.callers.iter().map(|it| it.process(set))), Vec::new());
        for syscall in &self.syscalls {
            let is_32_bit = syscall.abi != self.arch;
            let by_name = || machine.abis()[usize::from(is_32_bit)].call_number(&syscall.name);
            let Some(nr) = (if self.arch == machine.to_string() { Some(syscall.number) } else { by_name() }) else {
                continue;
            };
            for share in &syscall.by_caller {
                usages.extend(share.results().map(|(errno, count)| {
                    let (process, per_second) = (processes[share.caller].clone(), count as f64 / self.duration_s);
                    Usage { is_32_bit, nr, process, errno, per_second }
                }));
            }
        }
        usages
    }
}

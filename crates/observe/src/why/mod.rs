//! Where a probe's or a workload's time goes. These types are a stored format.

mod advice;
mod comparison;
mod parts;
mod probe;
pub(crate) mod sampler;
mod waits;
mod workload;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use systoll_formats::kallsyms::Symbols;
use systoll_host::fingerprint::Fingerprint;
use systoll_host::loaded::Loaded;
use systoll_measure::results::rounded;
use systoll_measure::{addresses, bench};
use systoll_store::Stored;
use systoll_text::worded;
use systoll_trace::split::Task;

pub use comparison::{Comparison, Gain};
pub use parts::{Part, Subsystem};

/// A toll is blamed from this share of the time in the kernel on, if it has these many samples.
const BLAMED_SHARE: f64 = 0.1;
const BLAMED_SAMPLES: u64 = 10;

worded! {
    /// What took the samples.
    SampledBy { Cycles = "cycles", Timer = "timer" }
}

/// What every figure in nanoseconds is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Per {
    /// Of a probe.
    #[default]
    Call,
    /// Of a workload's run, over all its threads.
    Second,
}

/// The split of a probe's or a workload's time among audit, seccomp, tracing and the rest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Why {
    pub subject: String,
    pub per: Per,
    /// Of a workload, the wall time of all its threads, or without waits their CPU time. 0 if it could not be sampled.
    pub total_ns: f64,
    /// Of that, the time on a CPU. Null for a probe.
    pub cpu_ns: Option<f64>,
    /// For how long a workload was watched.
    pub duration_s: Option<f64>,
    /// Whether the parts include all the time off the CPU.
    #[serde(default)]
    pub has_waits: bool,
    /// Null if nothing could be sampled.
    pub sampled_by: Option<SampledBy>,
    pub samples: u64,
    pub parts: Vec<PartTime>,
    /// The top 200 by their own time, dearest first. One that served several parts comes once for each.
    pub functions: Vec<Function>,
    /// The top 100 stacks at which threads were off the CPU, the longest first.
    #[serde(default)]
    pub waits: Vec<Wait>,
    /// With `--by`, the busiest first.
    #[serde(default)]
    pub tasks: Vec<Task<TaskTimes>>,
    /// Those that take a tenth of the kernel's time or more, dearest first.
    pub blamed: Vec<Subsystem>,
    /// Audit's share by timing the probe against an unaudited twin. Null except after a trial.
    pub paired_audit_share: Option<f64>,
    pub notes: Vec<String>,
    pub fingerprint: Fingerprint,
}

/// The samples that fell to one part, and the time that they stand for. A wait is timed, and has none.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct PartTime {
    pub name: Part,
    pub samples: u64,
    pub ns: f64,
    pub share: f64,
}

/// A kernel function's own time within one part.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Function {
    pub name: String,
    pub part: Part,
    pub samples: u64,
    pub ns: f64,
}

/// The waits of one part at one kernel stack.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Wait {
    pub part: Part,
    /// In the whole recording.
    pub count: u64,
    pub ns: f64,
    /// Innermost first. For the run queue, it is where the thread was woken or preempted.
    pub stack: Vec<String>,
}

/// One task's time in each second.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct TaskTimes {
    pub cpu_ns: u64,
    /// With its waits for the backlog.
    pub audit_ns: u64,
    pub run_queue_ns: u64,
    pub blocked_ns: u64,
}

impl TaskTimes {
    fn add(&mut self, part: Part, ns: f64) {
        self.audit_ns += if Part::AUDIT.contains(&part) { ns as u64 } else { 0 };
        *match part {
            Part::RunQueue => &mut self.run_queue_ns,
            _ if part.is_wait() => &mut self.blocked_ns,
            _ => &mut self.cpu_ns,
        } += ns as u64;
    }
}

impl Stored for Why {
    const FORMAT: &str = "systoll-why";

    fn check(&self) -> anyhow::Result<()> {
        let times = self.parts.iter().map(|part| part.ns).chain(self.functions.iter().map(|function| function.ns));
        let is_sound = |ns: f64| (0.0..1e18).contains(&ns);
        ensure!(times.chain([self.total_ns]).all(is_sound), "it has a time below 0, or one too long to be real");
        Ok(())
    }
}

impl Why {
    fn blank(subject: String, per: Per) -> anyhow::Result<Why> {
        let fingerprint = Fingerprint::take(Path::new("/"), bench::choose_cpu(None)?, Loaded::read().ok().as_ref());
        Ok(Why { subject, per, fingerprint, ..Why::default() })
    }

    pub fn ns_of(&self, parts: &[Part]) -> f64 {
        self.parts.iter().filter(|part| parts.contains(&part.name)).fold(0.0, |ns, part| ns + part.ns)
    }

    pub fn waiting_ns(&self) -> f64 {
        self.parts.iter().filter(|part| part.name.is_wait()).fold(0.0, |ns, part| ns + part.ns)
    }

    pub fn running_ns(&self) -> f64 {
        (self.total_ns - self.waiting_ns()).max(0.0)
    }

    /// It speaks of mitigations only where some are at work.
    pub fn title_of(&self, part: Part) -> &'static str {
        let has_none = || crate::mitigations::at_every_call(&self.fingerprint).is_some_and(|names| names.is_empty());
        if part == Part::EntryExit && has_none() { "entry and exit" } else { part.title() }
    }

    /// Whether it can say where the kernel's time went.
    pub fn has_split(&self) -> bool {
        (self.samples > 0 || self.waits.iter().any(|wait| !wait.stack.is_empty()))
            && (!self.functions.is_empty() || self.parts.iter().all(|part| part.name != Part::UnknownKernel))
    }

    /// Names the tolls that matter, and drops meaningless digits.
    fn conclude(&mut self) {
        let mut tolls: BTreeMap<Subsystem, (f64, u64)> = BTreeMap::new();
        for (toll, part) in self.parts.iter().filter_map(|part| Some((part.name.toll()?, part))) {
            let sum = tolls.entry(toll).or_default();
            *sum = (sum.0 + part.ns, sum.1 + part.samples);
        }
        let kernel_ns =
            self.running_ns() - self.ns_of(&[Part::User, Part::Unsampled]) + self.ns_of(&[Part::AuditBacklog]);
        let is_waiting = |toll: &Subsystem| *toll == Subsystem::Audit && self.ns_of(&[Part::AuditBacklog]) > 0.0;
        let matters = |(toll, sum): &(Subsystem, (f64, u64))| {
            sum.0 >= BLAMED_SHARE * kernel_ns && (sum.1 >= BLAMED_SAMPLES || is_waiting(toll))
        };
        let mut tolls: Vec<_> = tolls.into_iter().filter(matters).collect();
        // No rule is at work then, and no setting would help.
        if self.ns_of(&Part::AUDIT) == self.ns_of(&[Part::AuditFixed])
            && self.fingerprint.is_audit_enabled() == Some(false)
            && self.ns_of(&Part::AUDIT) > 0.0
        {
            tolls.retain(|(toll, _)| *toll != Subsystem::Audit);
            self.notes.push("Audit is off. Its fixed work is for a context that every process gets once audit has been on, until reboot.".to_owned());
        }
        tolls.sort_by(|a, b| b.1.0.total_cmp(&a.1.0));
        self.blamed = tolls.into_iter().map(|(toll, _)| toll).collect();

        self.total_ns = rounded(self.total_ns);
        self.functions.iter_mut().for_each(|function| function.ns = rounded(function.ns));
        for part in &mut self.parts {
            (part.ns, part.share) = (rounded(part.ns), (1e4 * part.ns / self.total_ns.max(1e-9)).round() / 1e4);
        }
    }

    fn symbols(&mut self) -> Option<Symbols> {
        addresses::kernel_symbols()
            .inspect_err(|error| self.notes.push(format!("The kernel's time is not split: {error:#}.")))
            .ok()
    }
}

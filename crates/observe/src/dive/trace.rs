//! A whole trace as call trees, and how much of their time is the tracer's.

use std::collections::BTreeSet;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use systoll_formats::folded::Stacks;
use systoll_formats::kallsyms::plain_name;
use systoll_trace::split::Task;
use systoll_trace::symbols::names::suggestions;

use super::header::Header;
use super::names;
use super::tree::{Call, Times};
use crate::call_times::CallTimes;

const FEWEST_LEAVES: usize = 20;

/// A function_graph text, with its calls merged by their paths.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// The longest first.
    pub calls: Vec<Call>,
    pub interrupts: Vec<Call>,
    pub header: Option<Header>,
    /// Only a recording can have them.
    pub tasks: Vec<Task<CallTimes>>,
    pub shortest_call_ns: Option<u64>,
    pub lines: u64,
    pub unread_lines: u64,
    pub gaps: u64,
    pub lost_events: u64,
    pub notes: Vec<String>,
}

/// How the tracer's share of the times was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum InflationBasis {
    /// Timed against invocations with nothing inside them traced.
    Untraced,
    /// Modelled from what tracing costs one of systoll's own calls.
    Calibrated,
    /// A lower bound: the shortest call is nearly all tracing.
    ShortestCall,
}

/// What tracing adds to one invocation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Inflation {
    pub basis: InflationBasis,
    pub traced_calls: f64,
    pub traced_ns: f64,
    pub added_ns: f64,
}

fn gather(calls: Vec<Call>, is_wanted: &impl Fn(&str) -> bool, found: &mut Vec<Call>) {
    for call in calls {
        match is_wanted(&call.name) {
            true => call.join(found),
            false => gather(call.callees, is_wanted, found),
        }
    }
}

fn walk<'a>(calls: &'a [Call], path: &mut Vec<&'a str>, visit: &mut impl FnMut(&mut Vec<&'a str>, &'a Call)) {
    for call in calls {
        path.push(&call.name);
        visit(path, call);
        walk(&call.callees, path, visit);
        path.pop();
    }
}

impl Trace {
    /// The kernel's filters leak. A task that met the function while recording was off stays marked as inside it, and
    /// whichever task switches to the subject passes for it from the middle of that switch on.
    pub(super) fn drop_strays(&mut self) {
        let Some(Header { functions, .. }) = self.header.as_ref().filter(|it| !it.functions.is_empty()) else { return };
        let is_wanted = |name: &str| functions.iter().any(|function| plain_name(function) == name);
        gather(std::mem::take(&mut self.calls), &is_wanted, &mut self.calls);
    }

    /// Keeps only the calls of a function or a syscall, from wherever they were made.
    pub fn focus(&mut self, function: &str) -> anyhow::Result<()> {
        let mut known = Vec::new();
        for calls in [&self.calls, &self.interrupts] {
            walk(calls, &mut Vec::new(), &mut |_, call| known.push(call.name.clone()));
        }
        let spellings = ["", "sys_"].map(|prefix| format!("{prefix}{function}"));
        let spellings =
            spellings.into_iter().chain([format!("sys_{function}64")]).map(|name| names::common_spelling(&name));
        let wanted =
            spellings.into_iter().find(|wanted| known.iter().any(|name| names::common_spelling(name) == *wanted));
        let wanted = wanted
            .with_context(|| format!("the trace has no call of `{function}`{}", suggestions(function, known.iter())))?;
        let all = [&mut self.calls, &mut self.interrupts].into_iter().flat_map(std::mem::take).collect();
        gather(all, &|name| names::common_spelling(name) == wanted, &mut self.calls);
        self.header.iter_mut().for_each(|header| header.untraced_ns = None);
        Ok(())
    }

    /// Of the outermost calls together.
    pub fn sum(&self) -> Times {
        let mut sum = Times::default();
        self.calls.iter().for_each(|call| sum.add(&call.times));
        sum
    }

    /// Among many different functions, one does next to nothing. Among a few, the shortest may be all work.
    fn empty_call_ns(&self) -> Option<u64> {
        let mut leaves = BTreeSet::new();
        walk(&self.calls, &mut Vec::new(), &mut |_, call| leaves.extend(call.callees.is_empty().then_some(&call.name)));
        self.shortest_call_ns.filter(|_| leaves.len() >= FEWEST_LEAVES)
    }

    pub fn inflation(&self) -> Option<Inflation> {
        let sum = Some(self.sum()).filter(|sum| sum.calls > 0 && sum.total_ns > 0)?;
        let each = |amount: u64| amount as f64 / sum.calls as f64;
        let (traced_calls, traced_ns) = (each(self.calls.iter().map(Call::traced_calls).sum()), each(sum.total_ns));
        let running_ns = each(sum.total_ns.saturating_sub(sum.off_cpu_ns));
        // A model that leaves the calls no time of their own is wrong about this trace.
        let modelled = |basis, ns_per_call: f64| {
            Some((basis, ns_per_call * (traced_calls - 1.0))).filter(|(_, added_ns)| *added_ns < running_ns)
        };
        let header = self.header.clone().unwrap_or_default();
        // Time asleep differs between two runs by more than tracing adds.
        let (basis, added_ns) = match header.untraced_ns.filter(|_| sum.off_cpu_ns < sum.total_ns / 2) {
            Some(untraced_ns) => (InflationBasis::Untraced, (traced_ns - untraced_ns).max(0.0)),
            None => header
                .tracing_ns_per_call
                .and_then(|ns| modelled(InflationBasis::Calibrated, ns))
                .or_else(|| modelled(InflationBasis::ShortestCall, self.empty_call_ns()? as f64))?,
        };
        Some(Inflation { basis, traced_calls, traced_ns, added_ns })
    }

    /// In nanoseconds, or in calls if the trace has no durations.
    pub fn stacks(&self) -> Stacks<'_> {
        let is_timed = self.calls.iter().chain(&self.interrupts).any(|call| call.times.total_ns > 0);
        let mut stacks = Stacks::new(if is_timed { "ns" } else { "calls" });
        for (calls, mut path) in [(&self.calls, Vec::new()), (&self.interrupts, vec!["[interrupts]"])] {
            walk(calls, &mut path, &mut |path, Call { times, .. }| {
                stacks.add(path.iter().copied(), if is_timed { times.self_ns } else { times.calls });
                for (name, ns) in [("[off CPU]", times.own_off_cpu_ns), ("[not recorded]", times.unseen_ns)] {
                    stacks.add(path.iter().copied().chain([name]), ns);
                }
            });
        }
        stacks
    }
}

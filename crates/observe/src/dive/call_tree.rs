//! The result of `dive`: a trace's trees as rows.

use serde::{Deserialize, Serialize};
use systoll_store::Printed;
use systoll_trace::split::Task;

use super::{Call, Header, Inflation, Times, Trace};
use crate::call_times::CallTimes;

/// The kernel's calls under a syscall or a function, merged over all its invocations.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct CallTree {
    pub invocations: u64,
    /// Of all invocations, under tracing. It is 0 if the trace has no durations.
    pub total_ns: u64,
    /// Null if the trace cannot show it.
    pub inflation: Option<Inflation>,
    /// Null unless systoll recorded the trace.
    pub recording: Option<Header>,
    pub shortest_call_ns: Option<u64>,
    pub lines: u64,
    pub unread_lines: u64,
    /// The places at which the kernel lost events.
    pub gaps: u64,
    pub lost_events: u64,
    pub notes: Vec<String>,
    /// With `--by`, the longest in all first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Task<CallTimes>>,
    /// The longest first. Each row is followed by its callees.
    pub tree: Vec<Row>,
    /// Likewise, for the interrupts that came meanwhile.
    pub interrupts: Vec<Row>,
    /// How many those were, with the ones whose rows are left out.
    #[serde(default)]
    pub interrupt_count: u64,
}

impl Printed for CallTree {
    const KIND: &str = "dive";
}

/// The sums over all calls of a function by one path.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Row {
    pub name: String,
    /// 0 for an outermost call.
    pub depth: usize,
    pub calls: u64,
    /// Those whose start or end is not in the trace.
    pub cut_calls: u64,
    pub total_ns: u64,
    /// On a CPU, and in no traced callee.
    pub self_ns: u64,
    /// With that of its callees.
    pub off_cpu_ns: u64,
    /// It is in none of the other times.
    pub interrupt_ns: u64,
}

/// The time below which a path is left out.
#[derive(Clone, Copy)]
pub enum Threshold {
    /// Of the whole tree's time.
    Share(f64),
    /// In nanoseconds, on average.
    EachCall(u64),
}

/// Which paths become rows. One that is left out takes its callees with it.
#[derive(Clone, Copy)]
pub struct Filter {
    pub depth: Option<u8>,
    pub threshold: Option<Threshold>,
}

impl Filter {
    /// Leaves out what is too narrow to draw.
    pub const OUTLINE: Filter = Filter { depth: None, threshold: Some(Threshold::Share(0.0005)) };

    fn add_rows(self, calls: Vec<Call>, depth: usize, whole_ns: f64, rows: &mut Vec<Row>) {
        for Call { name, times, callees } in calls {
            let Times { calls, cut_calls, total_ns, self_ns, off_cpu_ns, interrupt_ns, .. } = times;
            let is_long = self.threshold.is_none_or(|threshold| match threshold {
                Threshold::Share(share) => total_ns as f64 >= share * whole_ns,
                Threshold::EachCall(ns) => total_ns >= ns.saturating_mul(calls),
            });
            if is_long && self.depth.is_none_or(|most| depth < most.into()) {
                let name = String::from(&*name);
                rows.push(Row { name, depth, calls, cut_calls, total_ns, self_ns, off_cpu_ns, interrupt_ns });
                self.add_rows(callees, depth + 1, whole_ns, rows);
            }
        }
    }

    fn rows(self, calls: Vec<Call>) -> Vec<Row> {
        let (whole_ns, mut rows) = (calls.iter().map(|call| call.times.total_ns as f64).sum(), Vec::new());
        self.add_rows(calls, 0, whole_ns, &mut rows);
        rows
    }
}

impl CallTree {
    /// The trace is freed as its rows are made, since it can be large.
    pub fn of(trace: Trace, filter: Filter) -> CallTree {
        CallTree {
            invocations: trace.sum().calls,
            total_ns: trace.sum().total_ns,
            inflation: trace.inflation(),
            recording: trace.header,
            shortest_call_ns: trace.shortest_call_ns,
            lines: trace.lines,
            unread_lines: trace.unread_lines,
            gaps: trace.gaps,
            lost_events: trace.lost_events,
            notes: trace.notes,
            tasks: trace.tasks,
            interrupt_count: trace.interrupts.iter().map(|call| call.times.calls).sum(),
            tree: filter.rows(trace.calls),
            interrupts: filter.rows(trace.interrupts),
        }
    }
}

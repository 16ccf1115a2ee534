//! The table of a split by process or thread, for the terminal and the page.

use systoll_observe::bill::TaskCalls;
use systoll_observe::call_times::CallTimes;
use systoll_observe::clock::ClockCalls;
use systoll_observe::profile::TaskSamples;
use systoll_observe::sleep::WakeupSums;
use systoll_observe::why::TaskTimes;
use systoll_page::{Basis, Blocks, Cell};
use systoll_text::Table;
use systoll_text::units::{percent, whole_time};
use systoll_trace::split::Task;

const TASKS_ON_A_PAGE: usize = 30;

/// One command's figures for a task.
pub trait Columns {
    /// Each with its heading.
    fn cells(&self) -> Vec<(&'static str, String)>;
}

impl Columns for TaskTimes {
    fn cells(&self) -> Vec<(&'static str, String)> {
        let times = [self.cpu_ns, self.audit_ns, self.run_queue_ns, self.blocked_ns].map(whole_time);
        ["on a CPU", "audit", "run queue", "blocked"].into_iter().zip(times).collect()
    }
}

impl Columns for TaskCalls {
    fn cells(&self) -> Vec<(&'static str, String)> {
        let times = [("on a CPU", self.on_cpu_ns), ("off it", self.off_cpu_ns)];
        let times = times.into_iter().filter_map(|(heading, ns)| Some((heading, whole_time(ns?))));
        let counts = [("calls", self.calls.to_string()), ("errors", self.errors.to_string())];
        counts.into_iter().chain(times).chain([("commonest", self.commonest.clone())]).collect()
    }
}

impl Columns for WakeupSums {
    fn cells(&self) -> Vec<(&'static str, String)> {
        let times = [self.wait_ns, self.delay_ns, self.max_delay_ns, self.run_ns, self.preempted_ns].map(whole_time);
        let times = ["wait", "delay", "longest", "run", "preempted"].into_iter().zip(times);
        [("wake-ups", self.wakeups.to_string())].into_iter().chain(times).collect()
    }
}

impl Columns for ClockCalls {
    fn cells(&self) -> Vec<(&'static str, String)> {
        vec![("vDSO calls", self.vdso_calls.to_string()), ("syscalls", self.syscalls.to_string())]
    }
}

impl Columns for CallTimes {
    fn cells(&self) -> Vec<(&'static str, String)> {
        let times = [self.total_ns, self.total_ns / self.calls.max(1), self.max_ns].map(whole_time);
        [("calls", self.calls.to_string())].into_iter().chain(["total", "mean", "max"].into_iter().zip(times)).collect()
    }
}

impl Columns for TaskSamples {
    fn cells(&self) -> Vec<(&'static str, String)> {
        let in_kernel = percent(self.kernel_samples as f64 / self.samples.max(1) as f64);
        vec![("samples", self.samples.to_string()), ("in the kernel", in_kernel)]
    }
}

/// Of the first so many.
pub fn table<T: Columns>(tasks: &[Task<T>], most: usize) -> Table {
    let what = if tasks.iter().any(|task| task.thread.is_some()) { "thread" } else { "process" };
    let headings = tasks.first().into_iter().flat_map(|task| task.figures.cells()).map(|cell| cell.0);
    let heading = Vec::from_iter([what].into_iter().chain(headings));
    let row = |task: &Task<T>| {
        let cells = task.figures.cells().into_iter().map(|cell| cell.1);
        [task.title()].into_iter().chain(cells).take(heading.len()).collect()
    };
    Table::new(&heading, 1..heading.len(), tasks.iter().take(most).map(row))
}

pub(crate) fn add<T: Columns>(body: &mut Blocks, title: &str, basis: Basis, tasks: &[Task<T>]) {
    let Table { heading, rows, .. } = table(tasks, TASKS_ON_A_PAGE);
    let kinds = [Cell::Code].into_iter().chain(std::iter::repeat(Cell::Number));
    body.table(title, Some(basis), &Vec::from_iter(kinds.zip(heading.iter().map(String::as_str))), rows);
}

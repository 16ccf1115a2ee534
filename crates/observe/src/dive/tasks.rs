//! A recording's invocations, by process or by thread.

use std::io::Read;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use systoll_formats::function_graph::{self, Line};
use systoll_formats::kallsyms::plain_name;
use systoll_trace::procfs;
use systoll_trace::scope::Scope;
use systoll_trace::split::{By, Split, Task};

use crate::call_times::CallTimes;
use crate::text_file;

const LIST_EVERY: Duration = Duration::from_millis(100);

/// The tracer names only threads, so this learns their processes meanwhile. A thread that comes and goes between two
/// listings passes for a process.
pub struct Tasks {
    split: Split<CallTimes>,
    processes: FxHashMap<u32, u32>,
    last_listing: Option<Instant>,
}

impl Tasks {
    pub fn new(by: By) -> Tasks {
        Tasks { split: Split::new(Some(by)), processes: FxHashMap::default(), last_listing: None }
    }

    pub fn meet(&mut self, scope: &Scope) {
        if self.last_listing.is_none_or(|last| last.elapsed() >= LIST_EVERY) {
            for pid in scope.processes() {
                self.processes.extend(procfs::threads_of(pid).into_iter().map(|thread| (thread as u32, pid as u32)));
            }
            self.last_listing = Some(Instant::now());
        }
    }

    /// Of the outermost calls of these functions.
    pub fn sum_up(mut self, text: impl Read, functions: &[String]) -> anyhow::Result<Vec<Task<CallTimes>>> {
        let is_wanted =
            |name: &[u8]| functions.iter().any(|it| plain_name(it) == plain_name(&String::from_utf8_lossy(name)));
        let mut open_depths = FxHashMap::default();
        text_file::for_each_line(text, |_, text| {
            let line = function_graph::parse(text);
            let Some(Line::Entry(at, _) | Line::Leaf(at, _) | Line::Exit(at, _)) = line else { return Ok(()) };
            let Some(thread) = at.task else { return Ok(()) };
            let open_depth = open_depths.get(&thread.pid).copied().filter(|depth| *depth <= at.depth);
            let (starts, ends) = match line {
                Some(Line::Exit(..)) => (false, open_depth == Some(at.depth)),
                _ if open_depth.is_some_and(|depth| depth < at.depth) => (false, false),
                Some(Line::Entry(_, name)) => (is_wanted(name), false),
                Some(Line::Leaf(_, name)) => (is_wanted(name), is_wanted(name)),
                _ => (false, false),
            };
            if starts || ends {
                let key = self.split.key(self.processes.get(&thread.pid).copied().unwrap_or(thread.pid), thread.pid);
                let task = self.split.at(key);
                if task.name.is_empty() {
                    task.name = String::from_utf8_lossy(thread.name).into_owned();
                }
                task.figures.calls += u64::from(starts);
                task.figures.add_time(at.duration_ns.unwrap_or(0));
                _ = if ends { open_depths.remove(&thread.pid) } else { open_depths.insert(thread.pid, at.depth) };
            }
            Ok(())
        })?;
        Ok(self.split.ranked(CallTimes::weight))
    }
}

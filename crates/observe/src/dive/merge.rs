//! From a trace's lines to its tree: which task does each line belong to?

use anyhow::{bail, ensure};
use rustc_hash::FxHashMap;
use systoll_formats::function_graph::{Context, Line};

use super::names::Name;
use super::stack::{Stack, TreeBuilder};
use super::timeline::Timeline;
use super::tree::{self, MOST_PATHS};
use super::{Header, Trace};

/// The kernel's own stack of returns is far shallower.
const DEEPEST: usize = 200;
const MOST_OPEN_CALLS: usize = 200_000;
const MOST_TASKS: usize = 50_000;
const MOST_CPUS: u32 = 8192;
/// A file is given up on if so many lines come before its first call.
const MOST_STRANGE_LINES: u64 = 10_000;
/// Likewise for lines of any kind, such as tracepoints.
const MOST_LINES_AHEAD: u64 = 10_000_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Task {
    Pid(u32),
    /// Every CPU's idle task has the number 0.
    Idle(u32),
    /// Whatever ran on the CPU before the trace first names a task there.
    Unnamed(u32),
}

fn task(pid: u32, cpu: u32) -> Task {
    if pid == 0 { Task::Idle(cpu) } else { Task::Pid(pid) }
}

/// What takes a trace's lines in their order, and gives each to the stack of its task.
#[derive(Default)]
pub struct Merger {
    builder: TreeBuilder,
    stacks: FxHashMap<Task, Stack>,
    running: FxHashMap<u32, Task>,
    /// Stands in for a missing CPU column.
    last_switch_cpu: u32,
    tracks: u32,
    /// It gets its calls at the end.
    trace: Trace,
    other_tracer: Option<String>,
    calls: u64,
    has_entries: bool,
    /// Whether any line has more than C source could have.
    has_columns: bool,
    has_header: bool,
    has_durations: bool,
    first_unread: Option<(u64, String)>,
}

impl Merger {
    pub fn new(timeline: Option<Timeline>) -> Merger {
        Merger { builder: TreeBuilder { timeline, ..TreeBuilder::default() }, ..Merger::default() }
    }

    /// In a fixed order, since that is the order of the tree.
    fn cut_all(&mut self) {
        let mut stacks: Vec<_> = self.stacks.drain().collect();
        stacks.sort_by_key(|stack| stack.0);
        stacks.iter_mut().for_each(|(_, stack)| stack.cut(&mut self.builder, 0));
    }

    /// Without a task column, the kernel announces a task only where it follows another on the same CPU. So one
    /// that moves to a CPU that has not been heard of just carries on there. This takes away the stack that it left.
    fn left_behind(&mut self, to: Task, fits: impl Fn(&Stack) -> bool) -> Option<Stack> {
        let could_be = |from: &Task| *from != to && matches!((from, to), (Task::Unnamed(_), _) | (_, Task::Unnamed(_)));
        let from = self.stacks.iter().filter(|(from, stack)| could_be(from) && fits(stack)).map(|one| *one.0).min()?;
        self.stacks.remove(&from)
    }

    fn follow_sleeper(&mut self, to: Task, depth: usize) {
        if let Some(stack) = self.left_behind(to, |stack| stack.could_resume_at(depth)) {
            self.stacks.insert(to, stack);
        }
    }

    /// Where the scheduler is not traced, a move shows only by a return whose entry is on another CPU.
    fn follow_return(&mut self, at: &Context<'_>, name: Option<Name>) {
        let to = self.task_at(at);
        if let Some(mut stack) = self.left_behind(to, |stack| stack.could_return(at.depth, name)) {
            stack.take_over(&mut self.builder, self.stacks.remove(&to).unwrap_or_default());
            self.stacks.insert(to, stack);
        }
    }

    fn task_at(&self, at: &Context<'_>) -> Task {
        let cpu = at.cpu.unwrap_or(self.last_switch_cpu);
        let running = || self.running.get(&cpu).copied().unwrap_or(Task::Unnamed(cpu));
        at.task.map_or_else(running, |named| task(named.pid, cpu))
    }

    /// `depth` is that of the calls that the line's task has open.
    fn stack(&mut self, at: &Context<'_>, depth: usize) -> (&mut Stack, &mut TreeBuilder) {
        if self.builder.open_calls > MOST_OPEN_CALLS || self.stacks.len() > MOST_TASKS {
            self.stacks.retain(|_, stack| !stack.is_empty());
            if self.builder.open_calls > MOST_OPEN_CALLS || self.stacks.len() > MOST_TASKS / 2 {
                self.cut_all();
            }
        }
        let task = self.task_at(at);
        if at.task.is_none() && depth > 0 && self.has_entries && self.stacks.get(&task).is_none_or(Stack::is_empty) {
            self.follow_sleeper(task, depth);
        }
        let stack = self.stacks.entry(task).or_default();
        if let (0, Some(timeline)) = (stack.track, &mut self.builder.timeline) {
            self.tracks += 1;
            stack.track = self.tracks;
            let name = at.task.map_or("task".into(), |task| String::from_utf8_lossy(task.name));
            let title = match task {
                Task::Pid(pid) => format!("{name} {pid}"),
                Task::Idle(cpu) => format!("idle on CPU {cpu}"),
                Task::Unnamed(cpu) => format!("first seen on CPU {cpu}"),
            };
            timeline.add_track(stack.track, &title);
        }
        (stack, &mut self.builder)
    }

    fn switch(&mut self, cpu: u32, from: u32, to: u32) {
        self.last_switch_cpu = cpu;
        self.running.insert(cpu, task(to, cpu));
        if let Some(stack) = self.stacks.remove(&Task::Unnamed(cpu)).filter(|stack| !stack.is_empty()) {
            self.stacks.insert(task(from, cpu), stack).iter_mut().for_each(|older| older.cut(&mut self.builder, 0));
        }
    }

    fn note_call(&mut self, at: &Context<'_>) {
        self.calls += 1;
        self.has_columns |= at.cpu.is_some() || at.task.is_some() || at.time_ns.is_some() || at.duration_ns.is_some();
        self.has_durations |= at.duration_ns.is_some();
    }

    fn read_header(&mut self, line: &[u8]) -> anyhow::Result<()> {
        let line = String::from_utf8_lossy(line);
        if let Some(tracer) = line.strip_prefix("# tracer: ").map(str::trim) {
            self.has_header |= tracer == "function_graph";
            self.other_tracer = (tracer != "function_graph").then(|| tracer.chars().take(40).collect());
        }
        self.trace.header = Header::parse(&line)?.or(self.trace.header.take());
        Ok(())
    }

    pub fn take(&mut self, number: u64, text: &[u8], line: Option<Line<'_>>) -> anyhow::Result<()> {
        self.trace.lines = number;
        ensure!(
            self.calls > 0 || number <= MOST_LINES_AHEAD,
            "it has no call in its first {MOST_LINES_AHEAD} lines, which is systoll's limit"
        );
        match line {
            Some(line @ (Line::Entry(at, name) | Line::Leaf(at, name))) if at.depth < DEEPEST => {
                self.note_call(&at);
                self.has_entries = true;
                let is_leaf = matches!(line, Line::Leaf(..));
                if let Some(ns) = at.duration_ns.filter(|ns| *ns > 0) {
                    self.trace.shortest_call_ns = Some(ns.min(self.trace.shortest_call_ns.unwrap_or(ns)));
                }
                let (stack, builder) = self.stack(&at, at.depth);
                let name = builder.names.of(name);
                stack.enter(builder, &at, name, is_leaf);
            }
            Some(Line::Exit(at, name)) if at.depth < DEEPEST => {
                self.note_call(&at);
                let name = name.map(|name| self.builder.names.of(name));
                let may_have_moved = at.task.is_none() && self.has_entries;
                match self.stack(&at, at.depth + 1) {
                    (stack, _) if may_have_moved && stack.lacks_entry_at(at.depth) => {
                        self.follow_return(&at, name);
                        let (stack, builder) = self.stack(&at, 0);
                        stack.leave(builder, &at, name);
                    }
                    (stack, builder) => stack.leave(builder, &at, name),
                }
            }
            Some(Line::Interrupt(at)) => self.stack(&at, 0).0.is_being_interrupted = true,
            Some(Line::Switch { cpu, from, to }) if cpu < MOST_CPUS => self.switch(cpu, from, to),
            // Any task may have run on that CPU meanwhile.
            Some(Line::Lost { count, .. }) => {
                self.trace.gaps += 1;
                self.trace.lost_events = self.trace.lost_events.saturating_add(count.unwrap_or(0));
                self.cut_all();
            }
            Some(Line::Aside) if text.starts_with(b"# ") => self.read_header(text)?,
            Some(Line::Aside) => {}
            _ => {
                self.trace.unread_lines += 1;
                self.first_unread
                    .get_or_insert_with(|| (number, String::from_utf8_lossy(text).chars().take(60).collect()));
                if self.trace.unread_lines == MOST_STRANGE_LINES {
                    self.check_is_trace()?;
                }
            }
        }
        Ok(())
    }

    fn check_is_trace(&self) -> anyhow::Result<()> {
        const NO_TRACE: &str = "it is no function_graph trace";
        match (&self.other_tracer, &self.first_unread) {
            _ if self.calls > 0 && (self.has_columns || self.has_header || self.trace.unread_lines == 0) => Ok(()),
            (Some(tracer), _) => bail!("{NO_TRACE}, but the output of the tracer `{tracer}`"),
            (None, Some((number, line))) => bail!("{NO_TRACE}: line {number} reads `{line}`"),
            (None, None) if self.has_header => Ok(()),
            (None, None) => {
                ensure!(self.trace.lines > 0, "{NO_TRACE}: it is empty");
                bail!("{NO_TRACE}: it has no calls")
            }
        }
    }

    fn notes(&self) -> Vec<String> {
        let (Trace { gaps, lost_events, unread_lines, .. }, mut notes) = (&self.trace, Vec::new());
        if *gaps > 0 {
            let lost = if *lost_events > 0 { &format!("{lost_events} events") } else { "events" };
            notes.push(format!("The kernel lost {lost}, in {gaps} places."));
        }
        if self.calls > 0 && !self.has_durations {
            notes.push("The trace has no durations (funcgraph-duration), so calls are only counted.".to_owned());
        }
        if self.calls > 0 && !self.has_entries {
            notes.push(
                "The trace has only returns, as under tracing_thresh. Shorter calls count as their callers' own time."
                    .to_owned(),
            );
        }
        if let count @ 1.. = self.builder.overtaken_calls {
            notes.push(format!("{count} calls have no return where their indentation says. Lines are missing, or the text's spaces were changed."));
        }
        if self.builder.paths.is_full {
            notes.push(format!(
                "The trace has more than {MOST_PATHS} call paths. The later ones count as their callers' own time."
            ));
        }
        if let Some((number, line)) = &self.first_unread {
            notes.push(format!("{unread_lines} lines could not be read. The first is line {number}: `{line}`"));
        }
        notes
    }

    pub fn finish(mut self) -> anyhow::Result<(Trace, Option<Timeline>)> {
        self.check_is_trace()?;
        self.cut_all();
        let notes = self.notes();
        let TreeBuilder { names, mut paths, timeline, .. } = self.builder;
        let [calls, interrupts] = [tree::CALLS, tree::INTERRUPTS].map(|root| {
            let mut calls = paths.take_callees(root, &names, !self.has_entries);
            calls.sort_by_key(|call| std::cmp::Reverse((call.times.total_ns, call.times.calls)));
            calls
        });
        let mut trace = Trace { calls, interrupts, notes, ..self.trace };
        trace.drop_strays();
        Ok((trace, timeline))
    }
}

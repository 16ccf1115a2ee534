//! One task's open calls. Depths say which lines belong together, so a gap in the trace spoils only the calls that span it.

use systoll_formats::function_graph::Context;

use super::names::{FunctionKind, Name, Names};
use super::timeline::Timeline;
use super::tree::{self, Path, Paths, Times};

const UNKNOWN_CALLER: &[u8] = b"(not recorded)";

/// The tree, the names and the timeline that all tasks add to.
#[derive(Default)]
pub struct TreeBuilder {
    pub names: Names,
    pub paths: Paths,
    pub timeline: Option<Timeline>,
    pub open_calls: usize,
    /// Calls that were still open when the next at their depth began, and never returned.
    pub overtaken_calls: u64,
}

#[derive(Default)]
struct Frame {
    /// `None` if its entry is not in the trace. Its path then stays detached until its return names it.
    name: Option<Name>,
    /// `None` once the tree is full.
    path: Option<Path>,
    depth: usize,
    starts_interrupt: bool,
    is_in_interrupt: bool,
    switches: bool,
    start_ns: u64,
    /// The sums of its callees.
    inner: Times,
}

/// The calls that one task has open.
#[derive(Default)]
pub struct Stack {
    frames: Vec<Frame>,
    /// Its row in the timeline.
    pub track: u32,
    /// Where its last call ended in the timeline.
    now_ns: u64,
    pub is_being_interrupted: bool,
    /// The last call that was still open when the next at its depth began, and the time booked for it. A task that is
    /// preempted while the tracer writes a return prints the scheduler's calls before that return, at its depth.
    overtaken: Option<(Path, u64)>,
}

impl Stack {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Whether it went to sleep, and a line at this depth could be its next.
    pub fn could_resume_at(&self, depth: usize) -> bool {
        self.frames.iter().any(|frame| frame.switches) && self.frames.last().is_some_and(|top| top.depth + 1 == depth)
    }

    /// Whether a return at this depth would have no entry.
    pub fn lacks_entry_at(&self, depth: usize) -> bool {
        match &self.frames[..] {
            [] => true,
            [only] => only.name.is_none() && only.depth == depth,
            _ => false,
        }
    }

    /// Whether its innermost open call could be the one that returns here.
    pub fn could_return(&self, depth: usize, name: Option<Name>) -> bool {
        let top = self.frames.last().filter(|top| top.depth == depth).and_then(|top| top.name);
        top.is_some_and(|top| name.is_none_or(|name| name == top))
    }

    /// Takes over what its innermost call went on to do on another CPU, where that call's entry was missing.
    pub fn take_over(&mut self, builder: &mut TreeBuilder, mut later: Stack) {
        if let (Some(top), Some(rest)) = (self.frames.last_mut(), later.frames.pop()) {
            builder.open_calls -= 1;
            rest.path.into_iter().for_each(|detached| builder.paths.merge_into(detached, top.path));
            top.inner.add(&rest.inner);
            top.switches |= rest.switches;
        }
        self.now_ns = self.now_ns.max(later.now_ns);
    }

    fn push(&mut self, builder: &mut TreeBuilder, name: Option<Name>, path: Option<Path>, depth: usize) -> &mut Frame {
        let is_in_interrupt = self.frames.last().is_some_and(|caller| caller.is_in_interrupt);
        builder.open_calls += 1;
        self.frames.push(Frame { name, path, depth, is_in_interrupt, start_ns: self.now_ns, ..Frame::default() });
        self.frames.last_mut().expect("it was just pushed")
    }

    /// Gives up the open calls at this depth and below.
    pub fn cut(&mut self, builder: &mut TreeBuilder, depth: usize) {
        while let Some(mut frame) = self.frames.pop_if(|frame| frame.depth >= depth) {
            if frame.name.is_none() && self.frames.is_empty() {
                // What it called stands on its own.
                builder.open_calls -= 1;
                frame.path.into_iter().for_each(|detached| builder.paths.merge_into(detached, Some(tree::CALLS)));
                continue;
            } else if frame.name.is_none() {
                let name = builder.names.of(UNKNOWN_CALLER);
                self.identify(builder, &mut frame, name, false);
            }
            self.settle(builder, frame, None, true);
        }
    }

    fn stand_in_for_caller(&mut self, builder: &mut TreeBuilder, depth: usize, start_ns: u64) {
        if depth > self.frames.last().map_or(0, |top| top.depth + 1) {
            let detached = builder.paths.detached();
            self.push(builder, None, detached, depth - 1).start_ns = start_ns;
        }
    }

    fn starts_interrupt(&self, kind: FunctionKind, is_marked: bool) -> bool {
        (is_marked || kind == FunctionKind::Interrupt)
            && !self.frames.last().is_some_and(|caller| caller.is_in_interrupt)
    }

    fn path_for(&self, builder: &mut TreeBuilder, name: Name, starts_interrupt: bool) -> Option<Path> {
        let caller = self.frames.last().map_or(Some(tree::CALLS), |caller| caller.path);
        builder.paths.callee(if starts_interrupt { tree::INTERRUPTS } else { caller? }, name)
    }

    /// For a frame that has been popped.
    fn identify(&self, builder: &mut TreeBuilder, frame: &mut Frame, name: Name, is_marked: bool) {
        let kind = builder.names.kind(name);
        frame.starts_interrupt = self.starts_interrupt(kind, is_marked);
        frame.switches |= kind == FunctionKind::Scheduler;
        let path = self.path_for(builder, name, frame.starts_interrupt);
        frame.path.into_iter().for_each(|detached| builder.paths.merge_into(detached, path));
        (frame.name, frame.path) = (Some(name), path);
    }

    pub fn enter(&mut self, builder: &mut TreeBuilder, at: &Context<'_>, name: Name, is_leaf: bool) {
        self.cut(builder, at.depth + 1);
        if let Some(open) = self.frames.last().filter(|top| top.depth == at.depth) {
            builder.overtaken_calls += u64::from(open.name.is_some());
            let booked_ns = open.inner.total_ns.saturating_add(open.inner.interrupt_ns);
            self.overtaken = open.name.and(open.path).map(|path| (path, booked_ns));
            self.cut(builder, at.depth);
        }
        self.now_ns = self.now_ns.max(at.time_ns.unwrap_or(0));
        self.stand_in_for_caller(builder, at.depth, self.now_ns);
        let kind = builder.names.kind(name);
        let is_marked = std::mem::take(&mut self.is_being_interrupted)
            || at.is_in_hard_interrupt
            || (is_leaf && kind == FunctionKind::AfterInterrupt);
        let starts_interrupt = self.starts_interrupt(kind, is_marked);
        let path = self.path_for(builder, name, starts_interrupt);
        self.frames.last_mut().into_iter().for_each(|caller| caller.switches |= kind == FunctionKind::Switcher);
        let frame = self.push(builder, Some(name), path, at.depth);
        frame.starts_interrupt = starts_interrupt;
        frame.is_in_interrupt |= starts_interrupt;
        frame.switches = kind == FunctionKind::Scheduler || (is_leaf && kind == FunctionKind::Sleeper);
        if let Some(frame) = self.frames.pop_if(|_| is_leaf) {
            self.settle(builder, frame, at.duration_ns, false);
        }
    }

    pub fn leave(&mut self, builder: &mut TreeBuilder, at: &Context<'_>, name: Option<Name>) {
        self.cut(builder, at.depth + 1);
        if self.frames.last().and_then(|top| top.name).zip(name).is_some_and(|(entered, left)| entered != left) {
            self.cut(builder, at.depth);
        }
        if self.frames.last().is_none_or(|top| top.depth != at.depth) {
            self.now_ns = self.now_ns.max(at.time_ns.unwrap_or(0).saturating_sub(at.duration_ns.unwrap_or(0)));
            self.push(builder, None, None, at.depth);
        }
        let Some(mut frame) = self.frames.pop() else { return };
        let (is_cut, mut duration_ns) = (frame.name.is_none(), at.duration_ns);
        if is_cut {
            self.stand_in_for_caller(builder, at.depth, frame.start_ns);
            let name = name.unwrap_or_else(|| builder.names.of(UNKNOWN_CALLER));
            self.identify(builder, &mut frame, name, at.is_in_hard_interrupt);
            if let Some((path, booked_ns)) = self.overtaken.take_if(|late| Some(late.0) == frame.path) {
                // Its first part was booked as a call already.
                let times = builder.paths.times(path);
                (times.calls, times.cut_calls) = (times.calls.saturating_sub(1), times.cut_calls.saturating_sub(1));
                builder.overtaken_calls -= 1;
                duration_ns = duration_ns.map(|ns| ns.saturating_sub(booked_ns));
            }
        }
        self.settle(builder, frame, duration_ns, is_cut);
    }

    /// Books a call that has been popped.
    fn settle(&mut self, builder: &mut TreeBuilder, frame: Frame, duration_ns: Option<u64>, is_cut: bool) {
        builder.open_calls -= 1;
        let inner = frame.inner;
        // Long durations are printed with fewer digits, so the callees can add up to more.
        let rest_ns = duration_ns.unwrap_or(0).saturating_sub(inner.total_ns.saturating_add(inner.interrupt_ns));
        let part = |applies: bool| if applies { rest_ns } else { 0 };
        let own_off_cpu_ns = part(frame.switches);
        let times = Times {
            calls: 1,
            cut_calls: is_cut.into(),
            total_ns: inner.total_ns.saturating_add(rest_ns),
            self_ns: part(!frame.switches && !is_cut),
            off_cpu_ns: inner.off_cpu_ns.saturating_add(own_off_cpu_ns),
            interrupt_ns: inner.interrupt_ns,
            own_off_cpu_ns,
            own_squares: (rest_ns as f64).powi(2),
            unseen_ns: part(!frame.switches && is_cut),
        };
        frame.path.into_iter().for_each(|path| builder.paths.times(path).add(&times));
        match self.frames.last_mut() {
            Some(caller) if frame.starts_interrupt => {
                caller.inner.add(&Times { interrupt_ns: times.total_ns, ..Times::default() })
            }
            Some(caller) if frame.path.is_some() => caller.inner.add(&times),
            _ => {}
        }
        self.now_ns = self.now_ns.max(frame.start_ns.saturating_add(duration_ns.unwrap_or(0)));
        if let (Some(timeline), Some(name)) = (&mut builder.timeline, frame.name) {
            let is_interrupt = frame.is_in_interrupt || frame.starts_interrupt;
            timeline.add_call(self.track, builder.names.text(name), frame.start_ns..self.now_ns, is_interrupt);
        }
    }
}

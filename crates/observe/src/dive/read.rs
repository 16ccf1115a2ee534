//! Threads parse blocks of a trace side by side, and merge them in the trace's order.

use std::io::Read;
use std::path::Path;
use std::sync::{Condvar, Mutex};

use anyhow::Context;
use systoll_formats::function_graph;

use super::merge::Merger;
use super::{Timeline, Trace};
use crate::text_file::{self, Block, Blocks};

/// Merging is a third or more of the work, so more would only wait.
const MOST_THREADS: usize = 3;
const NO_PANIC: &str = "no thread panics";

struct Pipeline<Text> {
    /// With the count of blocks that have been read.
    source: Mutex<(u64, Blocks<Text>)>,
    /// With the count of blocks that have been merged. The first failure takes the merger's place.
    sink: Mutex<(u64, anyhow::Result<Merger>)>,
    turn_has_passed: Condvar,
}

impl<Text: Read> Pipeline<Text> {
    fn run(&self) {
        let mut block = Block::default();
        loop {
            let (turn, has_more) = {
                let (count, blocks) = &mut *self.source.lock().expect(NO_PANIC);
                *count += 1;
                (*count - 1, blocks.read_into(&mut block))
            };
            if !matches!(has_more, Ok(true)) {
                self.in_turn(turn, |_| has_more.map(drop));
                return;
            }
            let parsed: Vec<_> = block.lines().map(|(_, text)| function_graph::parse(text)).collect();
            let mut lines = block.lines().zip(parsed);
            if !self
                .in_turn(turn, |merger| lines.try_for_each(|((number, text), line)| merger.take(number, text, line)))
            {
                return;
            }
        }
    }

    /// Whether all has gone well so far.
    fn in_turn(&self, turn: u64, work: impl FnOnce(&mut Merger) -> anyhow::Result<()>) -> bool {
        let sink = self.sink.lock().expect(NO_PANIC);
        let (count, merger) = &mut *self.turn_has_passed.wait_while(sink, |sink| sink.0 != turn).expect(NO_PANIC);
        // The others wake only once the lock is free, which a panic brings about too.
        self.turn_has_passed.notify_all();
        if let Ok(Err(error)) = merger.as_mut().map(work) {
            *merger = Err(error);
        }
        *count += 1;
        merger.is_ok()
    }
}

impl Trace {
    /// The timeline gets every single call.
    pub fn read(text: impl Read + Send, timeline: Option<Timeline>) -> anyhow::Result<(Trace, Option<Timeline>)> {
        let (source, sink) = (Mutex::new((0, Blocks::of(text))), Mutex::new((0, Ok(Merger::new(timeline)))));
        let pipeline = Pipeline { source, sink, turn_has_passed: Condvar::new() };
        std::thread::scope(|scope| {
            for _ in 1..std::thread::available_parallelism().map_or(1, |count| count.get().min(MOST_THREADS)) {
                // If a thread is refused, the others do more.
                let _ = std::thread::Builder::new().spawn_scoped(scope, || pipeline.run());
            }
            pipeline.run();
        });
        pipeline.sink.into_inner().expect(NO_PANIC).1?.finish()
    }

    /// With a function, it keeps only the calls of that.
    pub fn open(
        path: &Path,
        function: Option<&str>,
        timeline: Option<Timeline>,
    ) -> anyhow::Result<(Trace, Option<Timeline>)> {
        let name = || path.display().to_string();
        let (mut trace, timeline) =
            text_file::open(path).and_then(|text| Trace::read(text, timeline)).with_context(name)?;
        function.map(|function| trace.focus(function)).transpose().with_context(name)?;
        Ok((trace, timeline))
    }
}

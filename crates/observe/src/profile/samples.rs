//! The stacks that one event took, live or in a file of perf's.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use rustc_hash::FxHashMap;
use systoll_formats::folded::{KERNEL_MARK, Stacks};
use systoll_formats::perf_samples::{Entry, Function, MOST_EVENTS, Reader, UNKNOWN};
use systoll_trace::sampling::Tally;

use crate::text_file;

const TIMERS: [&str; 2] = ["cpu-clock", "task-clock"];
/// Of a file's different stacks and names, in memory.
const MOST_HELD_BYTES: usize = 1 << 30;
/// About what the tables take for each, besides its contents.
const ENTRY_BYTES: usize = 100;
/// A file is given up on if so many strange lines come before its first sample.
const MOST_STRANGE_LINES: u64 = 10_000;
/// Likewise for lines of any kind.
const MOST_LINES_AHEAD: u64 = 1_000_000;

/// The stacks that one event took, each with its count and its weight.
#[derive(Clone, Default)]
pub struct Samples {
    pub event: String,
    /// A report may have only percentages.
    pub are_counted: bool,
    /// Each with its name in a stack.
    functions: Vec<(Function, String)>,
    numbers: FxHashMap<Function, u32>,
    /// By command. A stack has its innermost function first.
    stacks: FxHashMap<String, FxHashMap<Vec<u32>, Tally>>,
    /// By function: those that were taken just behind an instruction that lets interrupts in.
    pub(super) behind_enabling: FxHashMap<u32, f64>,
    /// What a report's rows leave out.
    unlisted: Tally,
    held_bytes: usize,
}

impl Samples {
    pub(super) fn new(event: &str) -> Samples {
        Samples { event: event.to_owned(), are_counted: true, ..Samples::default() }
    }

    pub fn is_by_timer(&self) -> bool {
        TIMERS.contains(&&self.event[..])
    }

    pub fn is_empty(&self) -> bool {
        self.stacks.is_empty()
    }

    pub(super) fn number(&mut self, function: &Function) -> u32 {
        if let Some(number) = self.numbers.get(function) {
            return *number;
        }
        let is_unknown = function.name == UNKNOWN && !function.binary.is_empty();
        let name =
            if is_unknown { format!("[{}]", function.binary.trim_matches(['[', ']'])) } else { function.name.clone() };
        self.held_bytes += 3 * (ENTRY_BYTES + name.len() + function.binary.len());
        self.functions.push((function.clone(), name + if function.is_in_kernel { KERNEL_MARK } else { "" }));
        *self.numbers.entry(function.clone()).or_insert(self.functions.len() as u32 - 1)
    }

    pub(super) fn function(&self, number: u32) -> &Function {
        &self.functions[number as usize].0
    }

    pub(super) fn label(&self, number: u32) -> &str {
        &self.functions[number as usize].1
    }

    pub(super) fn add(&mut self, command: &str, stack: Vec<u32>, tally: Tally) {
        if tally.weight > 0.0 && !stack.is_empty() {
            let held_bytes = &mut self.held_bytes;
            let of_command = self.stacks.entry(command.to_owned()).or_insert_with(|| {
                *held_bytes += 3 * ENTRY_BYTES + command.len();
                FxHashMap::default()
            });
            let known = of_command.entry(stack).or_insert_with_key(|stack| {
                *held_bytes += ENTRY_BYTES + size_of_val(&stack[..]);
                Tally::default()
            });
            known.add(tally);
        }
    }

    /// Of all commands together.
    pub(super) fn stacks(&self) -> impl Iterator<Item = (&[u32], Tally)> {
        let mut merged = FxHashMap::<&[u32], Tally>::default();
        self.stacks.values().flatten().for_each(|(stack, tally)| merged.entry(stack).or_default().add(*tally));
        merged.into_iter()
    }

    pub(super) fn all(&self) -> Tally {
        let mut all = self.unlisted;
        self.stacks.values().flatten().for_each(|(_, tally)| all.add(*tally));
        all
    }

    pub(super) fn count(&self) -> Option<u64> {
        self.are_counted.then(|| self.all().samples.round() as u64)
    }

    pub fn unlisted_share(&self) -> f64 {
        if self.unlisted.weight > 0.0 { self.unlisted.weight / self.all().weight } else { 0.0 }
    }

    pub(super) fn has_callers(&self) -> bool {
        self.stacks.values().flatten().any(|(stack, _)| stack.len() > 1)
    }

    /// In samples of the average weight, or else in hundredths of a percent.
    pub fn weighted_stacks(&self) -> Stacks<'_> {
        let (all, mut stacks) = (self.all(), Stacks::new(if self.are_counted { "samples" } else { "in 10,000" }));
        let scale = if self.are_counted { all.samples } else { 10_000.0 } / all.weight;
        for (command, of_command) in &self.stacks {
            for (stack, tally) in of_command {
                let command = Some(&command[..]).filter(|command| !command.is_empty());
                let names = command.into_iter().chain(stack.iter().rev().map(|function| self.label(*function)));
                stacks.add(names, (tally.weight * scale).round() as u64);
            }
        }
        stacks.add(std::iter::once("[not listed]"), (self.unlisted.weight * scale).round() as u64);
        stacks
    }

    fn take(events: &mut Vec<Samples>, entry: Entry) -> anyhow::Result<()> {
        let index = events.iter().position(|known| known.event == entry.event).unwrap_or(events.len());
        ensure!(index < MOST_EVENTS, "it has more than {MOST_EVENTS} events, which is systoll's limit");
        events.extend((index == events.len()).then(|| Samples::new(&entry.event)));
        let samples = &mut events[index];
        let stack = entry.stack.iter().map(|function| samples.number(function)).collect();
        samples.are_counted &= entry.samples.is_some();
        let tally = Tally { samples: entry.samples.unwrap_or(0.0), weight: entry.weight };
        match entry.stack.is_empty() {
            true => samples.unlisted.add(tally),
            false => samples.add(&entry.command.unwrap_or_default(), stack, tally),
        }
        ensure!(
            events.iter().map(|samples| samples.held_bytes).sum::<usize>() <= MOST_HELD_BYTES,
            "its different stacks and names take more than {} GiB, which is systoll's limit",
            MOST_HELD_BYTES >> 30
        );
        Ok(())
    }

    /// One for each event in the output of `perf script` or `perf report`, and a note on any lines that are neither's.
    pub fn open(path: &Path) -> anyhow::Result<(Vec<Samples>, Option<String>)> {
        let name = path.display().to_string();
        text_file::open(path).and_then(|text| Samples::read(text, &name)).context(name)
    }

    pub fn read(text: impl Read, name: &str) -> anyhow::Result<(Vec<Samples>, Option<String>)> {
        const NOT_PERFS: &str = "it is not the output of `perf script` or of `perf report --stdio`";
        let (mut reader, mut events, mut strange, mut first_strange) = (Reader::default(), Vec::new(), 0, None);
        text_file::for_each_line(text, |number, line| {
            ensure!(
                number <= MOST_LINES_AHEAD || !events.is_empty(),
                "it has no sample in its first {MOST_LINES_AHEAD} lines, which is systoll's limit"
            );
            let line = String::from_utf8_lossy(line);
            let Some(entries) = reader.line(&line) else {
                let first = first_strange.get_or_insert_with(|| {
                    format!("line {number} reads `{}`", line.chars().take(60).collect::<String>())
                });
                strange += 1;
                ensure!(strange < MOST_STRANGE_LINES || !events.is_empty(), "{NOT_PERFS}: {first}");
                return Ok(());
            };
            entries.into_iter().try_for_each(|entry| Samples::take(&mut events, entry))
        })?;
        reader.finish().into_iter().try_for_each(|entry| Samples::take(&mut events, entry))?;
        events.retain(|samples| !samples.is_empty());
        if events.is_empty() {
            bail!("{NOT_PERFS}: {}", first_strange.as_deref().unwrap_or("it has no samples with symbols"));
        }
        Ok((events, first_strange.map(|first| format!("{strange} lines of {name} could not be read; {first}."))))
    }
}

//! Weighted call stacks: their folded text, as flamegraph.pl reads it, and their layout as a flame graph.

use std::collections::BTreeMap;
use std::fmt::Write;

use systoll_text::printable;

/// Marks a kernel function, as in other tools' folded stacks.
pub const KERNEL_MARK: &str = "_[k]";

#[derive(Default)]
struct Frame<'a> {
    own: u64,
    total: u64,
    callees: BTreeMap<&'a str, Frame<'a>>,
}

/// Call stacks with their weights, merged into a tree.
pub struct Stacks<'a> {
    pub unit: &'static str,
    root: Frame<'a>,
}

/// A frame of a flame graph. It starts after the weights of all that lies to its left.
pub struct Span<'a> {
    pub name: &'a str,
    /// Counted from the outermost call.
    pub row: usize,
    pub start: u64,
    pub weight: u64,
}

impl<'a> Frame<'a> {
    fn fold(&self, path: &mut String, text: &mut String) {
        for (name, frame) in &self.callees {
            let length = path.len();
            *path += &printable(name).replace(';', ":");
            if frame.own > 0 {
                let _ = writeln!(text, "{path} {}", frame.own);
            }
            path.push(';');
            frame.fold(path, text);
            path.truncate(length);
        }
    }

    fn place(&self, name: &'a str, (row, mut start): (usize, u64), least: f64, placed: &mut Vec<Span<'a>>) {
        placed.push(Span { name, row, start, weight: self.total });
        for (name, frame) in &self.callees {
            if frame.total as f64 >= least {
                frame.place(name, (row + 1, start), least, placed);
            }
            start = start.saturating_add(frame.total);
        }
    }
}

impl<'a> Stacks<'a> {
    pub fn new(unit: &'static str) -> Stacks<'a> {
        Stacks { unit, root: Frame::default() }
    }

    /// The outermost call comes first.
    pub fn add(&mut self, stack: impl Iterator<Item = &'a str>, weight: u64) {
        if weight == 0 {
            return;
        }
        let mut frame = &mut self.root;
        for name in stack {
            frame.total = frame.total.saturating_add(weight);
            frame = frame.callees.entry(name).or_default();
        }
        (frame.own, frame.total) = (frame.own.saturating_add(weight), frame.total.saturating_add(weight));
    }

    pub fn folded(&self) -> String {
        let mut text = String::new();
        self.root.fold(&mut String::new(), &mut text);
        text
    }

    /// Each frame that has at least this share. The first is the whole.
    pub fn frames(&self, least_share: f64) -> Vec<Span<'a>> {
        let mut placed = Vec::new();
        self.root.place("[all]", (0, 0), self.root.total.max(1) as f64 * least_share, &mut placed);
        placed
    }
}

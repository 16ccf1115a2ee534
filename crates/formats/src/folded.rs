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
    /// What a differential graph is drawn against.
    earlier: Option<Frame<'a>>,
}

/// A frame of a flame graph. It starts after the weights of all that lies to its left.
pub struct Span<'a> {
    pub name: &'a str,
    /// Counted from the outermost call.
    pub row: usize,
    pub start: u64,
    pub weight: u64,
    /// How its share of the whole has grown since the earlier stacks, if there are any.
    pub gained_share: Option<f64>,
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
}

/// The measures of one layout.
struct Layout {
    least: f64,
    whole: f64,
    earlier_whole: Option<f64>,
}

impl Layout {
    /// The frame comes with its like among the earlier stacks.
    fn place<'a>(
        &self,
        (name, frame, earlier): (&'a str, &Frame<'a>, Option<&Frame<'a>>),
        (row, mut start): (usize, u64),
        placed: &mut Vec<Span<'a>>,
    ) {
        let [weight, earlier_weight] = [frame.total, earlier.map_or(0, |earlier| earlier.total)];
        let gained_share = self.earlier_whole.map(|whole| weight as f64 / self.whole - earlier_weight as f64 / whole);
        placed.push(Span { name, row, start, weight, gained_share });
        for (name, callee) in &frame.callees {
            if callee.total as f64 >= self.least {
                self.place((name, callee, earlier.and_then(|it| it.callees.get(name))), (row + 1, start), placed);
            }
            start = start.saturating_add(callee.total);
        }
    }
}

impl<'a> Stacks<'a> {
    pub fn new(unit: &'static str) -> Stacks<'a> {
        Stacks { unit, root: Frame::default(), earlier: None }
    }

    pub fn against(self, earlier: Stacks<'a>) -> Stacks<'a> {
        Stacks { earlier: Some(earlier.root), ..self }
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
        let (whole_of, mut placed) = (|root: &Frame<'_>| root.total.max(1) as f64, Vec::new());
        let (whole, earlier) = (whole_of(&self.root), self.earlier.as_ref());
        let layout = Layout { least: whole * least_share, whole, earlier_whole: earlier.map(whole_of) };
        layout.place(("[all]", &self.root, earlier), (0, 0), &mut placed);
        placed
    }
}

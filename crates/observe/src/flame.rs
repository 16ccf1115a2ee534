//! Weighted call stacks, as folded text or as a flame graph.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::hash::{BuildHasher, BuildHasherDefault};

use rustc_hash::FxHasher;
use systoll_rules::source::printable;

/// Marks a kernel function, as in other tools' folded stacks.
pub const KERNEL_MARK: &str = "_[k]";
const WIDTH: f64 = 1200.0;
const ROW: usize = 17;
const MARGIN: f64 = 10.0;
const HEADING: usize = 40;
const LETTER: f64 = 7.3;
const NARROWEST: f64 = 0.1;

/// A click on a frame widens it, and one on the lowest frame shows everything again.
const SCRIPT: &str = r#"
const frames = [...document.querySelectorAll('g')];
const span = frame => frame.dataset.span.split(' ').map(Number);
for (const chosen of frames) chosen.onclick = () => {
  const [from, length] = span(chosen);
  for (const frame of frames) {
    const [start, size] = span(frame);
    const left = Math.max(start - from, 0) / length, right = Math.min((start + size - from) / length, 1);
    const [title, box, label] = frame.children, width = (right - left) * WIDTH;
    frame.style.display = width > 0 ? '' : 'none';
    if (width <= 0) continue;
    box.setAttribute('x', MARGIN + left * WIDTH);
    box.setAttribute('width', width);
    label.setAttribute('x', MARGIN + left * WIDTH + 3);
    const name = title.textContent.replace(/ \([^(]*$/, ''), room = Math.floor((width - 6) / LETTER);
    label.textContent = name.length <= room ? name : room < 3 ? '' : name.slice(0, room - 1) + '…';
  }
};
"#;

#[derive(Default)]
struct Frame<'a> {
    own: u64,
    total: u64,
    callees: BTreeMap<&'a str, Frame<'a>>,
}

pub struct Stacks<'a> {
    unit: &'static str,
    root: Frame<'a>,
}

fn escaped(text: &str) -> String {
    let text = text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn colour(name: &str) -> String {
    let shade = BuildHasherDefault::<FxHasher>::default().hash_one(name) % 20;
    let (hue, saturation) = match name {
        _ if name.starts_with('[') || name.is_empty() => (210, 15),
        _ if name.ends_with(KERNEL_MARK) => (200, 65),
        _ => (20, 85),
    };
    format!("hsl({},{saturation}%,{}%)", hue + shade, 62 + shade / 2)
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

    /// Each frame that is wide enough to see, with its row and its start.
    fn place<'b>(
        &'b self,
        name: &'a str,
        (row, mut start): (usize, u64),
        least: f64,
        placed: &mut Vec<(&'a str, usize, u64, u64)>,
    ) {
        placed.push((name, row, start, self.total));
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

    pub fn unit(&self) -> &'static str {
        self.unit
    }

    /// The name, row, start and weight of each frame that has at least this share. The first is the whole.
    pub fn frames(&self, least_share: f64) -> Vec<(&'a str, usize, u64, u64)> {
        let mut placed = Vec::new();
        self.root.place("[all]", (0, 0), self.root.total.max(1) as f64 * least_share, &mut placed);
        placed
    }

    pub fn svg(&self, title: &str) -> String {
        let (whole, placed) = (self.root.total.max(1) as f64, self.frames(NARROWEST / WIDTH));
        let rows = placed.iter().map(|frame| frame.1 + 1).max().unwrap_or(1);
        let (width, height) = (WIDTH + 2.0 * MARGIN, HEADING + rows * ROW + MARGIN as usize);
        let mut svg = format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" font-family=\"monospace\" font-size=\"12\">\n\
             <style>g {{ cursor: pointer }}</style>\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n\
             <text x=\"{MARGIN}\" y=\"24\" font-size=\"15\">{}</text>\n",
            escaped(&printable(title))
        );
        for (name, row, start, total) in placed {
            let (x, y) = (MARGIN + WIDTH * start as f64 / whole, HEADING + (rows - 1 - row) * ROW);
            let (width, shown) =
                (WIDTH * total as f64 / whole, printable(name.strip_suffix(KERNEL_MARK).unwrap_or(name)));
            let label = match ((width - 6.0) / LETTER) as usize {
                room if shown.chars().count() <= room => shown.clone(),
                ..3 => String::new(),
                room => shown.chars().take(room - 1).chain(['…']).collect(),
            };
            let _ = writeln!(
                svg,
                "<g data-span=\"{start} {total}\"><title>{} ({total} {}, {:.2}%)</title>\
                 <rect x=\"{x:.2}\" y=\"{y}\" width=\"{width:.2}\" height=\"{}\" fill=\"{}\"/><text x=\"{:.2}\" y=\"{}\">{}</text></g>",
                escaped(&shown),
                self.unit,
                100.0 * total as f64 / whole,
                ROW - 1,
                colour(name),
                x + 3.0,
                y + 12,
                escaped(&label)
            );
        }
        svg + &format!(
            "<script><![CDATA[\nconst WIDTH = {WIDTH}, MARGIN = {MARGIN}, LETTER = {LETTER};{SCRIPT}]]></script>\n</svg>\n"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_and_widths_follow_the_weights() {
        let mut stacks = Stacks::new("samples");
        for (stack, weight) in [(&["a", "<b>;&\n"][..], 1), (&["a"], 2), (&["c_[k]"], 1), (&["d"], 0)] {
            stacks.add(stack.iter().copied(), weight);
        }
        assert_eq!(stacks.folded(), "a 2\na;<b>:&\\n 1\nc_[k] 1\n");
        let svg = stacks.svg("</text>");
        assert!(
            svg.contains(">&lt;/text&gt;<") && svg.contains("<title>&lt;b&gt;;&amp;\\n (1 samples, 25.00%)"),
            "{svg}"
        );
        assert!(svg.contains("c (1 samples, 25.00%)</title><rect x=\"910.00\" y=\"57\" width=\"300.00\""), "{svg}");
    }
}

//! Flame graphs: one within a page, which needs no script, and one as an SVG file that zooms.

use std::fmt::Write;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use systoll_formats::folded::{KERNEL_MARK, Span, Stacks};
use systoll_text::{abridged, printable};

use crate::markup::{Markup, percent};

const ROW: usize = 18;
/// Below this share, no letter fits on any screen.
const NARROWEST_LABEL: f64 = 0.02;
/// A frame narrower than the first of these shares is left out, or than a later one if the page would grow too large.
const LEAST_SHARES: [f64; 4] = [0.001, 0.004, 0.02, 0.1];
const MOST_FRAMES: usize = 5000;

// The measures of the file, in pixels.
const WIDTH: f64 = 1200.0;
const FILE_ROW: usize = 17;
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

/// A box of a flame graph within a page.
pub struct Frame {
    label: String,
    tooltip: String,
    class: &'static str,
    row: usize,
    /// These two are shares of the whole.
    start: f64,
    width: f64,
}

fn unmarked(name: &str) -> &str {
    name.strip_suffix(KERNEL_MARK).unwrap_or(name)
}

/// From -2 to 2: how far a frame's share has fallen or grown, in a differential graph.
fn step_of(gained_share: f64) -> i8 {
    let size = [0.005, 0.05].iter().filter(|least| gained_share.abs() >= **least).count() as i8;
    if gained_share < 0.0 { -size } else { size }
}

fn change_in_words(gained_share: Option<f64>) -> String {
    gained_share.map(|share| format!(", {:+.1} points", 100.0 * share)).unwrap_or_default()
}

impl Frame {
    /// `show` puts a weight in words.
    pub fn all_of(stacks: &Stacks<'_>, all_are_kernel: bool, show: &dyn Fn(f64) -> String) -> Vec<Frame> {
        let mut layouts = LEAST_SHARES.iter().map(|share| stacks.frames(*share));
        let spans = layouts.find(|spans| spans.len() <= MOST_FRAMES).unwrap_or_else(|| stacks.frames(LEAST_SHARES[3]));
        let whole = spans[0].weight.max(1) as f64;
        let frame = |Span { name, row, start, weight, gained_share }: Span<'_>| {
            let class = match gained_share.map(step_of) {
                Some(step) => ["fell", "fell slightly", "neither", "grew slightly", "grew"][(step + 2) as usize],
                _ if name.starts_with('[') => "neither",
                _ if all_are_kernel || name.ends_with(KERNEL_MARK) => "kernel",
                _ => "user",
            };
            let (label, width) = (unmarked(name).to_owned(), weight as f64 / whole);
            let tooltip =
                format!("{label} ({}, {:.1}%{})", show(weight as f64), 100.0 * width, change_in_words(gained_share));
            Frame { label, tooltip, class, row, start: start as f64 / whole, width }
        };
        spans.into_iter().map(frame).collect()
    }
}

/// Each frame is an SVG of its own, which cuts its label off at any width.
pub fn draw(markup: &mut Markup, frames: &[Frame]) {
    let rows = frames.iter().map(|frame| frame.row + 1).max().unwrap_or(1);
    markup.literal("<div class=\"wide\">");
    markup.open("svg", &[("class", "flame"), ("height", &(rows * ROW).to_string())]);
    for frame in frames {
        let [y, height] = [(rows - 1 - frame.row) * ROW, ROW].map(|pixels| pixels.to_string());
        let [x, width] = [frame.start, frame.width].map(percent);
        markup.open("svg", &[("x", &x), ("y", &y), ("width", &width), ("height", &height)]);
        markup.element("title", &[], &frame.tooltip);
        markup.element("rect", &[("class", frame.class), ("width", "100%"), ("height", "100%")], "");
        if frame.width >= NARROWEST_LABEL {
            markup.element("text", &[("x", "4"), ("y", "13")], &frame.label);
        }
        markup.literal("</svg>\n");
    }
    markup.literal("</svg></div>");
}

fn escaped(text: &str) -> String {
    html_escape::encode_text(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn colour(name: &str, gained_share: Option<f64>) -> String {
    if let Some(step) = gained_share.map(step_of) {
        let (hue, saturation) = (if step > 0 { 4 } else { 212 }, if step == 0 { 8 } else { 85 });
        return format!("hsl({hue},{saturation}%,{}%)", [88, 82, 64][step.unsigned_abs() as usize]);
    }
    let shade = FxBuildHasher.hash_one(name) % 20;
    let (hue, saturation) = match name {
        _ if name.starts_with('[') || name.is_empty() => (210, 15),
        _ if name.ends_with(KERNEL_MARK) => (200, 65),
        _ => (20, 85),
    };
    format!("hsl({},{saturation}%,{}%)", hue + shade, 62 + shade / 2)
}

pub fn flame_file(stacks: &Stacks<'_>, title: &str) -> String {
    let spans = stacks.frames(NARROWEST / WIDTH);
    let (whole, rows) = (spans[0].weight.max(1) as f64, spans.iter().map(|span| span.row + 1).max().unwrap_or(1));
    let (width, height) = (WIDTH + 2.0 * MARGIN, HEADING + rows * FILE_ROW + MARGIN as usize);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" font-family=\"monospace\" font-size=\"12\">\n\
         <style>g {{ cursor: pointer }}</style>\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n\
         <text x=\"{MARGIN}\" y=\"24\" font-size=\"15\">{}</text>\n",
        escaped(&printable(title))
    );
    for Span { name, row, start, weight, gained_share } in spans {
        let (x, y) = (MARGIN + WIDTH * start as f64 / whole, HEADING + (rows - 1 - row) * FILE_ROW);
        let (width, shown) = (WIDTH * weight as f64 / whole, printable(unmarked(name)));
        let label = match ((width - 6.0) / LETTER) as usize {
            room if shown.chars().count() <= room => escaped(&shown),
            ..3 => String::new(),
            room => escaped(&abridged(&shown, room - 1)),
        };
        let tooltip = format!(
            "{} ({weight} {}, {:.2}%{})",
            escaped(&shown),
            stacks.unit,
            100.0 * weight as f64 / whole,
            change_in_words(gained_share)
        );
        let (height, fill, left, base) = (FILE_ROW - 1, colour(name, gained_share), x + 3.0, y + 12);
        let _ = writeln!(
            svg,
            "<g data-span=\"{start} {weight}\"><title>{tooltip}</title>\
             <rect x=\"{x:.2}\" y=\"{y}\" width=\"{width:.2}\" height=\"{height}\" fill=\"{fill}\"/>\
             <text x=\"{left:.2}\" y=\"{base}\">{label}</text></g>"
        );
    }
    let measures = format!("const WIDTH = {WIDTH}, MARGIN = {MARGIN}, LETTER = {LETTER};");
    svg + &format!("<script><![CDATA[\n{measures}{SCRIPT}]]></script>\n</svg>\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_differential_graph_goes_by_shares_and_not_by_weights() {
        let stacks = |weights: [u64; 3]| {
            let mut stacks = Stacks::new("samples");
            ["a", "b", "c"]
                .into_iter()
                .zip(weights)
                .for_each(|(name, weight)| stacks.add(["main", name].into_iter(), weight));
            stacks
        };
        let frames =
            Frame::all_of(&stacks([50, 20, 30]).against(stacks([5, 5, 0])), false, &|weight| weight.to_string());
        assert_eq!(
            Vec::from_iter(frames.iter().map(|frame| frame.class)),
            ["neither", "neither", "neither", "fell", "grew"]
        );
        assert_eq!(frames[3].tooltip, "b (20, 20.0%, -30.0 points)");
    }

    #[test]
    fn names_stay_text_and_widths_follow_the_weights() {
        let mut stacks = Stacks::new("samples");
        for (stack, weight) in [(&["a", "<b>;&\n"][..], 1), (&["a"], 2), (&["c_[k]"], 1), (&["d"], 0)] {
            stacks.add(stack.iter().copied(), weight);
        }
        assert_eq!(stacks.folded(), "a 2\na;<b>:&\\n 1\nc_[k] 1\n");
        let svg = flame_file(&stacks, "</text>");
        assert!(
            svg.contains(">&lt;/text&gt;<") && svg.contains("<title>&lt;b&gt;;&amp;\\n (1 samples, 25.00%)"),
            "{svg}"
        );
        assert!(svg.contains("c (1 samples, 25.00%)</title><rect x=\"910.00\" y=\"57\" width=\"300.00\""), "{svg}");
    }
}

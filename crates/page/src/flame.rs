//! A flame graph that needs no script. Each frame is an SVG of its own, which cuts its label off at any width.

use crate::markup::{Markup, percent};

const ROW: usize = 18;
/// Below this share, no letter fits on any screen.
const NARROWEST_LABEL: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    User,
    Kernel,
    /// Not a function, such as time off the CPU.
    Other,
}

pub struct Frame {
    pub name: String,
    pub kind: FrameKind,
    /// Counted from the outermost call.
    pub row: usize,
    /// These two are shares of the whole.
    pub start: f64,
    pub width: f64,
    /// Its weight in words.
    pub shown: String,
}

pub fn draw(markup: &mut Markup, frames: &[Frame]) {
    let rows = frames.iter().map(|frame| frame.row + 1).max().unwrap_or(1);
    markup.literal("<div class=\"wide\">");
    markup.open("svg", &[("class", "flame"), ("height", &(rows * ROW).to_string())]);
    for frame in frames {
        let class = match frame.kind {
            FrameKind::User => "user",
            FrameKind::Kernel => "kernel",
            FrameKind::Other => "neither",
        };
        let [y, height] = [(rows - 1 - frame.row) * ROW, ROW].map(|pixels| pixels.to_string());
        let [x, width] = [frame.start, frame.width].map(percent);
        markup.open("svg", &[("x", &x), ("y", &y), ("width", &width), ("height", &height)]);
        markup.element("title", &[], &format!("{} ({}, {:.1}%)", frame.name, frame.shown, 100.0 * frame.width));
        markup.element("rect", &[("class", class), ("width", "100%"), ("height", "100%")], "");
        if frame.width >= NARROWEST_LABEL {
            markup.element("text", &[("x", "4"), ("y", "13")], &frame.name);
        }
        markup.literal("</svg>\n");
    }
    markup.literal("</svg></div>");
}

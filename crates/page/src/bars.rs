//! Bars with intervals. The words are HTML, so they wrap on a phone; the bars are SVG, so they print.

use crate::markup::{MOST_ROWS, Markup};
use crate::{Series, Tone};

/// What the full width of a bar chart stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    Shared,
    /// For groups that differ by orders of magnitude.
    EachGroup,
}

/// One row of a bar chart, with its whisker.
pub struct Bar {
    pub label: String,
    pub series: Series,
    pub value: f64,
    /// The value in words, with its unit.
    pub shown: String,
    pub interval: Option<[f64; 2]>,
    /// Single values that stand out.
    pub marks: Vec<f64>,
}

impl Bar {
    pub fn new(label: &str, series: Series, value: f64, shown: String) -> Bar {
        Bar { label: label.to_owned(), series, value, shown, interval: None, marks: Vec::new() }
    }

    fn reach(&self) -> f64 {
        self.marks.iter().chain(self.interval.iter().flatten()).copied().fold(self.value, f64::max)
    }

    fn draw(&self, markup: &mut Markup, full: f64) {
        markup.element("span", &[], &self.label);
        markup.literal("<svg aria-hidden=\"true\">");
        markup.rectangle(self.series.class(), [0.0, 0.0], [self.value / full, 1.0]);
        if let Some([low, high]) = self.interval.map(|ends| ends.map(|end| end / full)) {
            markup.line("whisker", [low, 0.5], [high, 0.5]);
            // An end below zero is off the chart, and gets no cap.
            for end in [low, high].into_iter().filter(|end| *end >= 0.0) {
                markup.line("whisker", [end, 0.15], [end, 0.85]);
            }
        }
        self.marks.iter().take(MOST_ROWS).for_each(|mark| markup.dot("alarm", [mark / full, 0.5]));
        markup.literal("</svg>");
        markup.element("span", &[("class", "number")], &self.shown);
    }
}

/// Bars that stand under one title.
#[derive(Default)]
pub struct BarGroup {
    pub title: String,
    pub remarks: Vec<(Tone, String)>,
    pub bars: Vec<Bar>,
}

impl BarGroup {
    pub fn new(title: &str, bars: Vec<Bar>) -> BarGroup {
        BarGroup { title: title.to_owned(), remarks: Vec::new(), bars }
    }

    fn reach(&self) -> f64 {
        self.bars.iter().map(Bar::reach).fold(0.0, f64::max)
    }
}

pub fn draw(markup: &mut Markup, scale: Scale, groups: &[BarGroup]) {
    let longest = groups.iter().map(BarGroup::reach).fold(0.0, f64::max);
    markup.literal("<div class=\"bars\">");
    for group in groups.iter().filter(|group| !group.bars.is_empty()).take(MOST_ROWS) {
        markup.literal("<div>");
        if !group.title.is_empty() {
            markup.literal("<p>");
            markup.element("b", &[], &group.title);
            for (tone, remark) in &group.remarks {
                markup.text(" ");
                markup.element("span", &[("class", tone.class())], remark);
            }
            markup.literal("</p>");
        }
        let full = if scale == Scale::Shared { longest } else { group.reach() };
        group.bars.iter().take(MOST_ROWS).for_each(|bar| bar.draw(markup, full));
        markup.say_what_is_left_out(group.bars.len(), MOST_ROWS);
        markup.literal("</div>\n");
    }
    markup.literal("</div>");
    markup.say_what_is_left_out(groups.len(), MOST_ROWS);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_start_at_zero_and_leave_room_for_their_intervals() {
        let bar = |value, interval| Bar { interval, ..Bar::new("", Series::Main, value, String::new()) };
        let groups =
            [BarGroup::new("a", vec![bar(50.0, Some([40.0, 200.0]))]), BarGroup::new("b", vec![bar(20.0, None)])];
        for (scale, widths) in [(Scale::Shared, ["25.00%", "10.00%"]), (Scale::EachGroup, ["25.00%", "100.00%"])] {
            let mut markup = Markup::default();
            draw(&mut markup, scale, &groups);
            let html = markup.finish();
            let drawn: Vec<_> = html.split(" width=\"").skip(1).filter_map(|rest| rest.split('"').next()).collect();
            assert_eq!(drawn, widths);
            assert!(html.contains(r#"x1="20.00%" y1="50.00%" x2="100.00%""#), "{html}");
        }
    }
}

//! Two axes, and what lies between them. Places are percentages, so the plot fits any width and its words keep their size.

use crate::Series;
use crate::markup::{Markup, percent};

const MOST_TICKS: f64 = 5.0;
const MOST_POINTS: usize = 4096;

/// How one direction of a plot is scaled and labelled. Its range comes from the data.
#[derive(Clone, Copy)]
pub struct Axis {
    pub title: &'static str,
    /// A tick's label. Without one the axis has no ticks.
    pub show: Option<fn(f64) -> String>,
    pub is_logarithmic: bool,
    pub from_zero: bool,
}

impl Axis {
    pub fn new(title: &'static str, show: fn(f64) -> String) -> Axis {
        Axis { title, show: Some(show), is_logarithmic: false, from_zero: true }
    }

    pub fn unmarked() -> Axis {
        Axis { title: "", show: None, is_logarithmic: false, from_zero: true }
    }

    pub fn logarithmic(self) -> Axis {
        Axis { is_logarithmic: true, from_zero: false, ..self }
    }

    pub fn fitted(self) -> Axis {
        Axis { from_zero: false, ..self }
    }
}

/// Something to draw in a plot, in the units of its axes.
pub enum Layer {
    /// Each has its left edge, its right edge and its height.
    Columns(Series, Vec<[f64; 3]>),
    Line(Series, Vec<[f64; 2]>),
    Dots(Series, Vec<[f64; 2]>),
    /// A shaded stretch of the x axis.
    Band([f64; 2]),
    MarkX(f64, String),
    MarkY(f64, String),
}

/// Layers drawn over one pair of axes.
pub struct Plot {
    pub x: Axis,
    pub y: Axis,
    pub layers: Vec<Layer>,
    pub legend: Vec<(Series, String)>,
}

/// An axis with the range that it has to cover.
struct AxisRange {
    axis: Axis,
    low: f64,
    high: f64,
}

impl AxisRange {
    fn over(axis: Axis, values: &[f64]) -> AxisRange {
        let mut range = AxisRange { axis, low: 0.0, high: 0.0 };
        let values = values.iter().chain(axis.from_zero.then_some(&0.0)).map(|value| range.stretched(*value));
        let ends = |(low, high): (f64, f64), value: f64| (low.min(value), high.max(value));
        (range.low, range.high) = values.filter(|value| value.is_finite()).fold((f64::MAX, f64::MIN), ends);
        if range.high <= range.low {
            range.low = range.low.min(range.high.max(0.0));
            range.high = range.low + 1.0;
        }
        range
    }

    fn stretched(&self, value: f64) -> f64 {
        if self.axis.is_logarithmic { value.max(1.0).log10() } else { value }
    }

    fn share(&self, value: f64) -> f64 {
        (self.stretched(value) - self.low) / (self.high - self.low)
    }

    /// Round numbers: 1, 2 or 5 times a power of ten apart, or on a long logarithmic axis the powers themselves.
    fn ticks(&self) -> Vec<f64> {
        let round = |low: f64, high: f64, least_step: f64| -> Vec<f64> {
            let rough = ((high - low) / MOST_TICKS).max(least_step);
            let power = 10_f64.powf(rough.log10().floor());
            let step = [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= rough).unwrap_or(10.0) * power;
            let ticks = (0..=MOST_TICKS as u8).map(|index| ((low / step).ceil() + f64::from(index)) * step + 0.0);
            ticks.filter(|tick| *tick <= high).collect()
        };
        let power = |exponent: f64| 10_f64.powf(exponent);
        match self.high - self.low {
            _ if !self.axis.is_logarithmic => round(self.low, self.high, 0.0),
            2.0.. => round(self.low, self.high, 1.0).into_iter().map(power).collect(),
            0.7.. => {
                let ticks =
                    (0..3).flat_map(|up| [1.0, 2.0, 5.0].map(|by| by * power(self.low.floor() + f64::from(up))));
                ticks.filter(|tick| (0.0..=1.0).contains(&self.share(*tick))).collect()
            }
            _ => round(power(self.low), power(self.high), 0.0),
        }
    }

    /// Each with its share of the axis. A label that rounds to its neighbour's would mislead, so all such are left out.
    fn labels(&self) -> Vec<(f64, String)> {
        let Some(show) = self.axis.show else { return Vec::new() };
        let labels: Vec<_> = self.ticks().into_iter().map(|tick| (self.share(tick), show(tick))).collect();
        labels.chunk_by(|a, b| a.1 == b.1).filter(|alike| alike.len() == 1).map(|alone| alone[0].clone()).collect()
    }
}

fn label(markup: &mut Markup, class: &str, at: [f64; 2], [dx, dy]: [&str; 2], text: &str) {
    let attributes = [("class", class), ("x", &percent(at[0])), ("y", &percent(at[1])), ("dx", dx), ("dy", dy)];
    markup.element("text", &attributes, text);
}

pub fn draw_legend(markup: &mut Markup, title: &str, legend: &[(Series, String)]) {
    markup.literal("<p class=\"legend\">");
    markup.element("span", &[], title);
    for (series, name) in legend {
        markup.literal("<span><svg aria-hidden=\"true\">");
        markup.rectangle(series.class(), [0.0; 2], [1.0; 2]);
        markup.literal("</svg>");
        markup.text(name);
        markup.literal("</span>");
    }
    markup.literal("</p>");
}

impl Layer {
    /// The values that each axis must cover.
    fn extend(&self, xs: &mut Vec<f64>, ys: &mut Vec<f64>) {
        match self {
            Layer::Columns(_, columns) => {
                xs.extend(columns.iter().flat_map(|column| [column[0], column[1]]));
                ys.extend(columns.iter().map(|column| column[2]));
            }
            Layer::Line(_, points) | Layer::Dots(_, points) => {
                xs.extend(points.iter().map(|point| point[0]));
                ys.extend(points.iter().map(|point| point[1]));
            }
            Layer::Band(ends) => xs.extend(ends),
            Layer::MarkX(x, _) => xs.push(*x),
            Layer::MarkY(y, _) => ys.push(*y),
        }
    }

    fn draw(&self, markup: &mut Markup, x: &AxisRange, y: &AxisRange) {
        let place = |point: &[f64; 2]| [x.share(point[0]), 1.0 - y.share(point[1])];
        match self {
            Layer::Columns(series, columns) => {
                for [from, to, height] in columns.iter().filter(|column| column[2] > 0.0).take(MOST_POINTS) {
                    markup.rectangle(series.class(), place(&[*from, *height]), [x.share(*to), 1.0]);
                }
            }
            Layer::Line(series, points) => {
                for pair in points.windows(2).take(MOST_POINTS) {
                    markup.line(series.class(), place(&pair[0]), place(&pair[1]));
                }
            }
            Layer::Dots(series, points) => {
                points.iter().take(MOST_POINTS).for_each(|point| markup.dot(series.class(), place(point)));
            }
            Layer::Band([from, to]) => markup.rectangle("band", [x.share(*from), 0.0], [x.share(*to), 1.0]),
            Layer::MarkX(at, text) => {
                let at = x.share(*at);
                markup.line("mark", [at, 0.0], [at, 1.0]);
                let (class, dx) = if at > 0.6 { ("note end", "-5") } else { ("note", "5") };
                label(markup, class, [at, 0.0], [dx, "10"], text);
            }
            Layer::MarkY(at, text) => {
                let at = 1.0 - y.share(*at);
                markup.line("mark", [0.0, at], [1.0, at]);
                label(markup, "note end", [1.0, at], ["", "-5"], text);
            }
        }
    }
}

impl Plot {
    pub fn new(x: Axis, y: Axis, layers: Vec<Layer>) -> Plot {
        Plot { x, y, layers, legend: Vec::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.layers.iter().all(|layer| match layer {
            Layer::Columns(_, columns) => columns.is_empty(),
            Layer::Line(_, points) | Layer::Dots(_, points) => points.is_empty(),
            _ => true,
        })
    }

    pub(crate) fn draw(&self, markup: &mut Markup, title: &str) {
        let (mut xs, mut ys) = (Vec::new(), Vec::new());
        self.layers.iter().for_each(|layer| layer.extend(&mut xs, &mut ys));
        let (x, mut y) = (AxisRange::over(self.x, &xs), AxisRange::over(self.y, &ys));
        // Room for a mark's label.
        y.high += (y.high - y.low) * 0.12;

        markup.open("div", &[("class", if self.y.show.is_some() { "plot marked" } else { "plot" })]);
        draw_legend(markup, self.y.title, &self.legend);
        markup.open("svg", &[("role", "img"), ("aria-label", title)]);
        for (share, text) in y.labels() {
            markup.line("grid", [0.0, 1.0 - share], [1.0, 1.0 - share]);
            label(markup, "end", [0.0, 1.0 - share], ["-6", "4"], &text);
        }
        for (share, text) in x.labels() {
            markup.line("grid", [share, 0.0], [share, 1.0]);
            label(markup, "middle", [share, 1.0], ["", "15"], &text);
        }
        self.layers.iter().for_each(|layer| layer.draw(markup, &x, &y));
        markup.line("axis", [0.0, 1.0], [1.0, 1.0]);
        markup.close("svg");
        markup.element("p", &[("class", "axis")], self.x.title);
        markup.close("div");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_few_and_on_the_axis() {
        let axis = Axis::new("", |value| value.to_string());
        assert_eq!(AxisRange::over(axis, &[37.0, 192.0]).ticks(), [0.0, 50.0, 100.0, 150.0]);
        assert_eq!(AxisRange::over(axis.logarithmic(), &[40.0, 3e4]).ticks(), [100.0, 1e3, 1e4]);
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let values = [0, 1].map(|_| 10_f64.powf(random.f64() * 9.0));
            let range = AxisRange::over([axis, axis.fitted(), axis.logarithmic()][seed as usize % 3], &values);
            let shares: Vec<f64> = range.ticks().into_iter().map(|tick| range.share(tick)).collect();
            assert!((1..=7).contains(&shares.len()), "{values:?}: {shares:?}");
            assert!(shares.is_sorted() && shares.iter().all(|share| (-1e-6..1.000_001).contains(share)), "{values:?}");
        }
    }

    #[test]
    fn an_axis_has_a_length_whatever_its_values() {
        for values in [&[][..], &[0.0], &[5.0, 5.0], &[f64::NAN, f64::INFINITY]] {
            let range = AxisRange::over(Axis::unmarked().fitted(), values);
            assert_eq!(range.high - range.low, 1.0, "{values:?}");
        }
    }
}

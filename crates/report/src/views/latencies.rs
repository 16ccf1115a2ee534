//! Distributions of times, for `sleep` and `func`.

use systoll_page::Cell::{Number, Text};
use systoll_page::{Axis, Basis, Blocks, Chart, Layer, Plot, Series};
use systoll_stats::Summary;
use systoll_text::units::time;

use crate::words::whole;

/// `100 µs` and `2 ms`, for an axis.
pub fn round_time(ns: f64) -> String {
    time(ns).replace(".00 ", " ").replace(".0 ", " ")
}

/// A histogram and a row of percentiles for each name and its times.
pub fn add(body: &mut Blocks, title: &str, mut all: Vec<(String, &Summary)>) {
    all.retain(|one| one.1.count > 0);
    let plots = all.iter().map(|(name, times)| {
        let bins = times.histogram.iter().filter(|bin| bin.from_ns <= times.p99_ns);
        let columns = bins.map(|bin| [bin.from_ns as f64, bin.to_ns as f64 + 1.0, bin.count as f64]);
        let median = Layer::MarkX(times.median_ns as f64, "median".to_owned());
        let layers = vec![Layer::Columns(Series::Main, columns.collect()), median];
        (name.clone(), Plot::new(Axis::new("", round_time).logarithmic(), Axis::unmarked(), layers))
    });
    let caption = "Up to the 99th percentile, each on a logarithmic scale of its own.";
    body.figure(title, Basis::Timed, caption, Chart::Plots(Vec::new(), plots.collect()));
    let rows = all.into_iter().map(|(name, of)| {
        let figures = [of.min_ns, of.median_ns, of.p90_ns, of.p99_ns, of.max_ns].map(|ns| time(ns as f64));
        [name, whole(of.count as f64)].into_iter().chain(figures).collect()
    });
    let figures = ["Count", "Min", "Median", "p90", "p99", "Max"].map(|title| (Number, title));
    body.table("Percentiles", Some(Basis::Timed), &[&[(Text, "")], &figures[..]].concat(), rows.collect());
}

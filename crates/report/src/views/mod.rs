//! A section for each kind of result.

pub mod bench;
pub mod boot;
pub mod cache;
pub mod change;
pub mod costs;
pub mod deploy;
pub mod findings;
pub mod fingerprint;
pub mod fleet;
pub mod mem;
pub mod plain;
pub mod proof;
pub mod stacks;
pub mod toll;
pub mod waits;

use systoll_page::{Bar, BarGroup, Blocks, Cell, Chart, Scale, Series};

use super::node::Node;

fn add_notes(body: &mut Blocks, result: Node<'_>) {
    body.list("Notes", Cell::Text, result.texts("notes"));
}

/// Bars on one scale, under no heading.
fn ranking(bars: Vec<Bar>) -> Chart {
    Chart::Bars(Scale::Shared, vec![BarGroup::new("", bars)])
}

fn before_and_after(values: [f64; 2], show: fn(f64) -> String) -> Vec<Bar> {
    let sides = [("before", Series::Base), ("after", Series::Main)].into_iter().zip(values);
    sides.map(|((label, series), value)| Bar::new(label, series, value, show(value))).collect()
}

/// The cells for Pearson's r and for its interval.
fn correlation(link: Node<'_>) -> [String; 2] {
    let interval = link.interval("interval").map(|[low, high]| format!("{low:+.2} to {high:+.2}"));
    [link.maybe_number("r").map_or("none".to_owned(), |r| format!("{r:+.2}")), interval.unwrap_or_default()]
}

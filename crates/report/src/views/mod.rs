//! A section for each kind of result.

pub mod bench;
pub mod bill;
pub mod boot;
pub mod cache;
pub mod change;
pub mod changes;
pub mod clock;
pub mod costs;
pub mod deploy;
pub mod diff;
pub mod dive;
pub mod explain;
pub mod fingerprint;
pub mod fleet;
pub mod func;
pub mod headers;
mod latencies;
pub mod lint;
pub mod log;
pub mod meaning;
pub mod mem;
pub mod overview;
pub mod plain;
pub mod sleep;
pub mod stacks;
pub mod tune;
pub mod verify;
pub mod why;

use systoll_page::{Bar, BarGroup, Chart, Scale, Series};

/// Bars on one scale, under no heading.
fn ranking(bars: Vec<Bar>) -> Chart {
    Chart::Bars(Scale::Shared, vec![BarGroup::new("", bars)])
}

fn before_and_after(values: [f64; 2], show: fn(f64) -> String) -> Vec<Bar> {
    let sides = [("before", Series::Base), ("after", Series::Main)].into_iter().zip(values);
    sides.map(|((label, series), value)| Bar::new(label, series, value, show(value))).collect()
}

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

use systoll_page::{Bar, BarGroup, Blocks, Cell, Chart, Scale};

use super::node::Node;

fn add_notes(body: &mut Blocks, result: Node<'_>) {
    body.list("Notes", Cell::Text, result.texts("notes"));
}

/// Bars on one scale, under no heading.
fn ranking(bars: Vec<Bar>) -> Chart {
    Chart::Bars(Scale::Shared, vec![BarGroup::new("", bars)])
}

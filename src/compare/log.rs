//! `compare` on two results of `audit log`.

use anyhow::{Context, bail};
use systoll_log::compare::{Comparison, Growth};
use systoll_log::result::Summary;
use systoll_store::Document;
use systoll_text::units::size;
use systoll_text::{Table, abridged};

use super::flags::Format;
use crate::output::Output;

const ROWS_SHOWN: usize = 10;

pub fn is_result(text: &str) -> bool {
    Document::parse(text).is_ok_and(|document| document.is::<Summary>())
}

/// Each with its name and its text.
pub fn compare(results: &[(String, String)], format: Format, output: &Output) -> anyhow::Result<()> {
    let [a, b] = results else { bail!("results of `audit log` are compared two at a time, not {}", results.len()) };
    let read = |(name, text): &(String, String)| {
        Document::parse(text).and_then(Document::into::<Summary>).context(name.clone())
    };
    output.show(&Comparison::of([a.0.clone(), b.0.clone()], [&read(a)?, &read(b)?]), |comparison| {
        text(comparison, format)
    })
}

fn text(comparison: &Comparison, format: Format) -> String {
    let row = |name: &str, growth: &Growth| {
        let gained = format!("{}{}", if growth.gained_bytes() > 0 { "+" } else { "" }, size(growth.gained_bytes()));
        vec![size(growth.before.bytes), size(growth.after.bytes), gained, abridged(name, 200)]
    };
    let table =
        |noun: &str, rows: Vec<Vec<String>>| Table::new(&["before", "after", "change", noun], 0..3, rows.into_iter());
    let [before, after] = &comparison.names;
    let whole = row(&format!("from {before} to {after}"), &comparison.total);
    let mut tables = vec![table(if comparison.per_day { "bytes a day, projected" } else { "bytes" }, vec![whole])];
    for (noun, rows) in comparison.lists() {
        let rows = rows.iter().take(ROWS_SHOWN).map(|growth| row(growth.name.as_deref().unwrap_or("(none)"), growth));
        tables.push(table(&format!("by {noun}"), rows.collect()));
    }
    format.page(&tables, &comparison.notes)
}

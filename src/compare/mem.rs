//! `compare` on two results of `mem`.

use anyhow::{Context, ensure};
use systoll_memory::changes::{Category, Change, Comparison};
use systoll_memory::report::Memory;
use systoll_store::Document;
use systoll_text::units::size;
use systoll_text::{printable, table};

use crate::output::{Exit, Output, paragraphs};

const ROWS_SHOWN: usize = 12;

pub fn is_result(text: &str) -> bool {
    Document::parse(text).is_ok_and(|document| document.is::<Memory>())
}

fn rows(section: &[Change]) -> Vec<Vec<String>> {
    let title = match section[0].section {
        Category::Total => "All chosen processes",
        Category::Groups => "By group, with page tables and huge pages",
        Category::Programs => "By program, PSS and page tables",
        Category::Kinds => "By kind of mapping",
        Category::Segments => "Resident in segments",
        Category::Pools => "Huge page pools",
        Category::Machine => "The whole machine",
    };
    let shown = section.iter().filter(|change| change.section == Category::Total || change.change_bytes != 0);
    let row = |change: &Change| {
        let sign = if change.change_bytes > 0 { "+" } else { "" };
        let name = format!("  {}", printable(&change.name));
        vec![name, size(change.before_bytes), size(change.after_bytes), format!("{sign}{}", size(change.change_bytes))]
    };
    let rows: Vec<_> = shown.take(ROWS_SHOWN).map(row).collect();
    rows.first().map(|_| vec![title.to_owned()]).into_iter().chain(rows).collect()
}

fn text(found: &Comparison) -> String {
    let heading = ["", "before", "after", "change"].map(printable).to_vec();
    let sections = found.changes.chunk_by(|a, b| a.section == b.section).flat_map(rows);
    let names = printable(&format!("From {} to {}", found.names[0], found.names[1]));
    names + "\n" + &table(&[heading].into_iter().chain(sections).collect::<Vec<_>>()) + &paragraphs(&found.notes)
}

/// Each with its name and its text. `limit` is the growth in percent at which the comparison fails.
pub fn compare(results: &[(String, String)], limit: Option<f64>, output: &Output) -> anyhow::Result<Exit> {
    ensure!(results.len() == 2, "results of `mem` are compared two at a time, not {}", results.len());
    let read = |(name, text): &(String, String)| Document::parse(text).and_then(Document::into).context(name.clone());
    let names = [0, 1].map(|side| results[side].0.clone());
    let found = Comparison::of(names, &read(&results[0])?, &read(&results[1])?, limit);
    output.show(&found, text)?;
    Ok(if found.fail_above.is_some_and(|limit| limit.exceeded) { Exit::Different } else { Exit::Fine })
}

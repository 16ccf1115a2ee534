//! `compare` on two results of `mem`.

use anyhow::{Context, ensure};
use serde_json::json;
use systoll_measure::store::Document;
use systoll_memory::changes::{self, Change, FOOTPRINT};
use systoll_memory::report::Memory;
use systoll_rules::source::printable;
use systoll_units::size;

use crate::output::{Exit, Output, table};

const ROWS_SHOWN: usize = 12;

pub fn is_result(text: &str) -> bool {
    Document::parse(text).is_ok_and(|document| document.is::<Memory>())
}

fn rows(section: &[Change]) -> Vec<Vec<String>> {
    let title = match section[0].section {
        "total" => "All chosen processes",
        "groups" => "By group, with page tables and huge pages",
        "programs" => "By program, PSS and page tables",
        "kinds" => "By kind of mapping",
        "segments" => "Resident in segments",
        "pools" => "Huge page pools",
        _ => "The whole machine",
    };
    let shown = section.iter().filter(|change| change.section == "total" || change.change_bytes != 0);
    let row = |change: &Change| {
        let sign = if change.change_bytes > 0 { "+" } else { "" };
        let name = format!("  {}", printable(&change.name));
        vec![name, size(change.before_bytes), size(change.after_bytes), format!("{sign}{}", size(change.change_bytes))]
    };
    let rows: Vec<_> = shown.take(ROWS_SHOWN).map(row).collect();
    rows.first().map(|_| vec![title.to_owned()]).into_iter().chain(rows).collect()
}

/// Each with its name and its text. `limit` is the growth in percent at which the comparison fails.
pub fn compare(results: &[(String, String)], limit: Option<f64>, output: &Output) -> anyhow::Result<Exit> {
    ensure!(results.len() == 2, "results of `mem` are compared two at a time, not {}", results.len());
    let read = |(name, text): &(String, String)| Document::parse(text).and_then(Document::into).context(name.clone());
    let (before, after): (Memory, Memory) = (read(&results[0])?, read(&results[1])?);
    let changes = changes::between(&before, &after);
    let [was, now] = [&before, &after].map(|memory| memory.total.usage.footprint() as f64);
    let is_exceeded = limit.is_some_and(|percent| now > was * (1.0 + percent / 100.0));

    let facts = |memory: &Memory| {
        [
            ("Chosen", memory.subject.clone()),
            ("Kernel", memory.kernel.clone().unwrap_or_else(|| "unknown".to_owned())),
            ("Processes", memory.total.processes.to_string()),
            ("Unreadable processes", memory.skipped.unreadable.len().to_string()),
        ]
    };
    let differing = facts(&before).into_iter().zip(facts(&after)).filter(|(was, now)| was != now);
    let mut notes: Vec<String> = differing.map(|((fact, was), (_, now))| format!("{fact}: {was} → {now}")).collect();
    notes.extend(limit.filter(|_| is_exceeded).map(|percent| format!("{FOOTPRINT} grew by more than {percent}%.")));
    let json = || {
        let verdict = limit.map(|percent| json!({ "limit_percent": percent, "exceeded": is_exceeded }));
        json!({ "changes": changes, "fail_above": verdict, "notes": notes })
    };
    let text = || {
        let heading = ["", &results[0].0, &results[1].0, "change"].map(printable).to_vec();
        let sections = changes.chunk_by(|a, b| a.section == b.section).flat_map(rows);
        table(&[heading].into_iter().chain(sections).collect::<Vec<_>>()) + &crate::output::paragraphs(&notes)
    };
    output.result(json, text)?;
    Ok(if is_exceeded { Exit::Different } else { Exit::Fine })
}

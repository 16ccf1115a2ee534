//! What other rules would have done to a log, and what could be cut, for the terminal.

use systoll_log::rankings::CANNOT_SHOW;
use systoll_log::result::{Fate, ReplayRow, Suggestion, Summary};
use systoll_rules::meaning::Meaning;
use systoll_rules::prove::Change;
use systoll_text::units::{percent, size};
use systoll_text::{counted, printable};

use super::summary::{Row, example, ranking};
use crate::audit::meaning;
use crate::output::indented;

const LOSSES_SHOWN: usize = 2;

pub fn replay(summary: &Summary, top: usize, is_verbose: bool) -> Vec<String> {
    let Some((replay, (_, verdict))) = summary.replay.as_ref().zip(summary.replay_verdict()) else { return Vec::new() };
    let saved = (replay.lost_bytes > 0).then(|| format!("; {} would not be written", size(replay.lost_bytes)));
    let (kept, lost, rekeyed, unknown) = (replay.kept, replay.lost, replay.rekeyed, replay.unknown);
    let counts =
        format!("Kept {kept}, lost {lost}, re-keyed {rekeyed}, unknown {unknown}{}.", saved.unwrap_or_default());
    let mut parts = vec![indented(0, &[verdict, counts, CANNOT_SHOW.to_owned()])];
    let row = |row: &ReplayRow| -> Row {
        (row.volume, vec![row.origin(), format!("  {}", row.outcome()), format!("  {}", example(&row.example))])
    };
    for alike in replay.rows.chunk_by(|a, b| (a.fate, a.loses_records) == (b.fate, b.loses_records)) {
        let title = match (alike[0].fate, alike[0].loses_records) {
            (Fate::Lost, _) => "lost",
            (Fate::Unknown, true) => "may be lost",
            (Fate::Unknown, false) => "unknown",
            (_, true) => "logged with fewer records",
            (Fate::Rekeyed, false) => "re-keyed",
            (Fate::Kept, false) if is_verbose => "kept",
            (Fate::Kept, false) => continue,
        };
        parts.extend(ranking(summary, title, alike.iter().map(row).collect(), top));
    }
    parts
}

fn whole_proof(proof: &Meaning) -> String {
    let more = if proof.truncated { meaning::MAYBE_MORE } else { "" };
    let found = meaning::differences(&proof.differences, &proof.mismatches) + more;
    let lines = found.lines().filter(|line| !line.is_empty()).map(|line| format!("   {line}\n"));
    "   The prover compares the set as it is (A) with the changed one (B).\n".to_owned() + &String::from_iter(lines)
}

fn first_losses(proof: &Meaning) -> String {
    let shown = proof.differences.iter().filter(|found| found.change == Change::Lost).take(LOSSES_SHOWN);
    let events = Vec::from_iter(shown.map(|found| format!("- {}", found.event)));
    let has_more = proof.truncated || events.len() < proof.differences.len() + proof.mismatches.len();
    let more = if has_more { "   That is not all: --verbose shows the rest.\n" } else { "" };
    format!("   It would no longer log when\n{}{more}", indented(5, &events))
}

fn suggestion(summary: &Summary, number: usize, suggestion: &Suggestion, is_verbose: bool) -> String {
    let Suggestion { volume, is_exact, rule, no_longer_logged, cautions, .. } = suggestion;
    let (least, loss) =
        (if *is_exact { "" } else { "at least " }, if rule.is_some() { "" } else { ", and loses nothing" });
    let (bytes, share, events) =
        (size(volume.bytes), percent(summary.share(*volume)), counted(volume.events as usize, "event"));
    let mut text =
        format!("{number}. {}\n   It saves {least}{bytes} ({share}) in {events}{loss}.\n", printable(&suggestion.text));
    if let Some((placing, rule)) = suggestion.placing().zip(rule.as_ref()) {
        text += &format!(
            "   {}:\n{}",
            printable(&placing),
            indented(7, &Vec::from_iter(rule.lines().map(|line| format!("`{line}`"))))
        );
    }
    text += &indented(3, cautions);
    text.extend(
        no_longer_logged.as_ref().map(|proof| if is_verbose { whole_proof(proof) } else { first_losses(proof) }),
    );
    text
}

pub fn suggestions(summary: &Summary, is_verbose: bool) -> Vec<String> {
    let Some(all) = &summary.suggestions else { return Vec::new() };
    let mut parts: Vec<String> =
        (1..).zip(all).map(|(number, one)| suggestion(summary, number, one, is_verbose)).collect();
    parts.extend(all.is_empty().then(|| "No safe change would cut as much as 1% of this log.\n".to_owned()));
    let withheld = summary.withheld.iter().map(|cut| (cut.volume, vec![cut.text.clone(), format!("  {}", cut.reason)]));
    parts.extend(ranking(summary, "never rules that are not suggested", withheld.collect(), usize::MAX));
    parts
}

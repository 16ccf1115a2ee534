//! `compare` on two results of `why`.

use anyhow::{Context, ensure};
use serde_json::json;
use systoll_measure::fingerprint;
use systoll_measure::store::Document;
use systoll_observe::why::{Gain, Why, gains};
use systoll_rules::source::printable;

use crate::output::{Output, table};
use crate::why::amount;

const FUNCTIONS_SHOWN: usize = 10;

pub fn is_result(text: &str) -> bool {
    Document::parse(text).is_ok_and(|document| document.is::<Why>())
}

fn notes(before: &Why, after: &Why) -> Vec<String> {
    let mut notes = vec!["A machine that is slower as a whole makes every function gain in proportion.".to_owned()];
    notes.extend(
        (before.subject != after.subject)
            .then(|| format!("The first is of {}, the second of {}.", before.subject, after.subject)),
    );
    notes.extend(
        (before.sampled_by != after.sampled_by).then(|| {
            "One was sampled by cycles and the other by a timer, which moves time between functions.".to_owned()
        }),
    );
    notes
}

pub fn json_of(before: &Why, after: &Why) -> serde_json::Value {
    let ([parts, functions], notes) = (gains(before, after), notes(before, after));
    let facts = fingerprint::differences(&[vec![&before.fingerprint], vec![&after.fingerprint]]);
    let facts: Vec<_> = facts.iter().map(|(fact, values)| json!({ "fact": fact, "values": values })).collect();
    json!({ "per": before.per, "before_ns": before.total_ns, "after_ns": after.total_ns, "parts": parts, "functions": functions, "fingerprint_differences": facts, "notes": notes })
}

/// Each with its name and its text.
pub fn compare(results: &[(String, String)], output: &Output) -> anyhow::Result<()> {
    ensure!(results.len() == 2, "results of `why` are compared two at a time, not {}", results.len());
    let read = |(name, text): &(String, String)| {
        let why: Why = Document::parse(text).and_then(Document::into).with_context(|| name.clone())?;
        ensure!(why.has_split(), "{name} has no split of the kernel's time: {}", why.notes.join(" "));
        Ok(why)
    };
    let (before, after) = (read(&results[0])?, read(&results[1])?);
    ensure!(before.per == after.per, "one result is of a probe's call and the other of a workload's second");

    let rows = |title: &str, gains: &mut dyn Iterator<Item = &Gain>| -> Vec<Vec<String>> {
        let row = |gain: &Gain| {
            let [was, now, gained] = [gain.before_ns, gain.after_ns, gain.gained_ns].map(|ns| amount(ns, before.per));
            vec![format!("  {}", printable(&gain.name)), was, now, gained]
        };
        let rows: Vec<_> = gains.map(row).collect();
        [vec![title.to_owned()]]
            .into_iter()
            .chain(if rows.is_empty() { vec![vec!["  none".to_owned()]] } else { rows })
            .collect()
    };
    let text = || {
        let [parts, functions] = gains(&before, &after);
        let facts = fingerprint::differences(&[vec![&before.fingerprint], vec![&after.fingerprint]]);
        let sure = functions.iter().filter(|gain| gain.beyond_noise);
        let totals =
            [before.total_ns, after.total_ns, after.total_ns - before.total_ns].map(|ns| amount(ns, before.per));
        let head = vec![
            ["", &results[0].0, &results[1].0, "gained"].map(printable).to_vec(),
            ["In all".to_owned()].into_iter().chain(totals).collect(),
        ];
        let all = [
            head,
            rows("Parts", &mut parts.iter()),
            rows(
                "Functions that gained time",
                &mut sure.clone().filter(|gain| gain.gained_ns > 0.0).take(FUNCTIONS_SHOWN),
            ),
            rows("Functions that lost time", &mut sure.rev().filter(|gain| gain.gained_ns < 0.0).take(FUNCTIONS_SHOWN)),
        ];
        let facts = facts.iter().map(|(fact, values)| {
            let [was, now] = [0, 1].map(|side| values[side].first().map_or("unknown", String::as_str));
            printable(&format!("{fact}: {was} → {now}")) + "\n"
        });
        format!(
            "{}\nFunctions are named only beyond sampling noise.\n{}{}",
            table(&all.concat()),
            crate::output::paragraphs(&notes(&before, &after)),
            facts.collect::<String>()
        )
    };
    output.result(|| json_of(&before, &after), text)
}

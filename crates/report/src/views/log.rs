//! `audit log`, and the comparison of two of its results.

use chrono::DateTime;
use systoll_log::compare::Comparison;
use systoll_log::rankings::CANNOT_SHOW;
use systoll_log::result::{Attribution, Period, Replay, Suggestion, Summary, Volume};
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Axis, Bar, Basis, Blocks, Card, Chart, Layer, Plot, Section, Series, Tone};
use systoll_rules::prove::Verdict;
use systoll_text::units::{percent, size};

use super::meaning::{add_differences, placed_rule};
use super::ranking;
use crate::words::{bytes, many, number, signed, whole};

const ROWS_SHOWN: usize = 12;
/// The units of the time axis, each with its seconds.
const UNITS: [(&str, f64); 4] = [("days", 86_400.0), ("hours", 3600.0), ("minutes", 60.0), ("seconds", 1.0)];

fn utc(unix_s: i64) -> String {
    DateTime::from_timestamp(unix_s, 0).unwrap_or_default().format("%F %T UTC").to_string()
}

/// The first rows of a list. Each has a text for each of the columns.
fn add_table(body: &mut Blocks, title: &str, columns: &[&str], rows: impl Iterator<Item = (Vec<String>, Volume)>) {
    let columns: Vec<_> =
        columns.iter().map(|name| (Code, *name)).chain([(Number, "Events"), (Number, "Bytes")]).collect();
    let row = |(texts, volume): (Vec<String>, Volume)| {
        [texts, vec![whole(volume.events as f64), size(volume.bytes)]].concat()
    };
    body.table(title, Some(Basis::Counted), &columns, rows.take(ROWS_SHOWN).map(row).collect());
}

fn add_timeline(body: &mut Blocks, period: &Period) {
    let (start, step) =
        (period.timeline.first().map_or(period.first_unix_s, |first| first.unix_s), period.step_s as f64);
    let length = period.last_unix_s as f64 - start as f64;
    let (unit, seconds) = UNITS.into_iter().find(|(_, seconds)| length >= 3.0 * seconds).unwrap_or(UNITS[3]);
    let columns = period.timeline.iter().map(|one| {
        let from = one.unix_s as f64 - start as f64;
        [from / seconds, (from + step) / seconds, one.volume.bytes as f64]
    });
    let layers = vec![Layer::Columns(Series::Main, columns.collect())];
    let plot = Plot { x: Axis::new(unit, number), y: Axis::new("bytes", bytes), layers, legend: Vec::new() };
    let caption = format!("From {} on. Each column is {}.", utc(start), many(step, "second"));
    body.figure("Volume over time", Basis::Counted, &caption, Chart::Plot(plot));
}

fn add_bars(body: &mut Blocks, summary: &Summary, title: &str, rows: impl Iterator<Item = (String, Series, Volume)>) {
    let bar = |(name, series, volume): (String, Series, Volume)| {
        Bar::new(
            &name,
            series,
            volume.bytes as f64,
            format!("{} ({})", size(volume.bytes), percent(summary.share(volume))),
        )
    };
    body.figure(title, Basis::Counted, "", ranking(rows.map(bar).collect()));
}

fn add_rules(body: &mut Blocks, summary: &Summary, attribution: &Attribution) {
    let name_of = |file: &str| file.rsplit('/').next().unwrap_or(file).to_owned();
    let rules = summary.by_rule.iter().take(ROWS_SHOWN);
    let rules = rules.map(|row| (format!("{}:{}", name_of(&row.line.file), row.line.number), Series::Main, row.volume));
    let others = attribution.remainders().map(|(name, volume)| (name.to_owned(), Series::Base, volume));
    add_bars(body, summary, "Volume by rule", rules.chain(others));
    add_table(
        body,
        "The rules that log the most",
        &["Rule"],
        summary.by_rule.iter().map(|row| (vec![placed_rule(&row.line)], row.volume)),
    );
    let rows = attribution.unsettled_rows.iter().map(|row| (vec![row.text(), row.example.event.clone()], row.volume));
    add_table(body, "Events whose records fit several lines", &["Lines", "Example"], rows);
    let rows = attribution.unexplained_rows.iter().map(|row| (vec![row.text(), row.example.event.clone()], row.volume));
    add_table(body, "Events that these rules would not have logged", &["Why", "Example"], rows);
    let idle = &attribution.never_fired;
    body.folded(&format!("{} never fired", many(idle.len() as f64, "rule")), &|inner| {
        inner.list("", Code, idle.iter().map(placed_rule).collect());
    });
}

fn add_replay(body: &mut Blocks, replay: &Replay) {
    for (label, count) in
        [("Kept", replay.kept), ("Lost", replay.lost), ("Re-keyed", replay.rekeyed), ("Unknown", replay.unknown)]
    {
        body.tile(label, &whole(count as f64), Basis::Modelled);
    }
    body.text(CANNOT_SHOW);
    let rows = replay.rows.iter().map(|row| (vec![row.origin(), row.outcome(), row.example.event.clone()], row.volume));
    add_table(body, "Under the replayed rules", &["Logged by", "Fate", "Example"], rows);
}

fn add_suggestion(body: &mut Blocks, suggestion: &Suggestion) {
    let (tone, tag) =
        if suggestion.rule.is_some() { (Tone::Doubtful, "logs less") } else { (Tone::Good, "loses nothing") };
    let least = if suggestion.is_exact { "" } else { "at least " };
    let mut lines = vec![(Text, format!("It saves {least}{} on this log.", size(suggestion.volume.bytes)))];
    lines.extend(suggestion.placing().map(|placing| (Text, placing + ":")));
    lines.extend(suggestion.rule.iter().flat_map(|rule| rule.lines()).map(|line| (Code, line.to_owned())));
    lines.extend(suggestion.cautions.iter().map(|caution| (Text, caution.clone())));
    body.cards("", vec![Card { tone, tag: tag.to_owned(), title: suggestion.text.clone(), lines }]);
    if let Some(proof) = &suggestion.no_longer_logged {
        body.folded("What would no longer be logged", &|inner| {
            add_differences(inner, &proof.differences, &proof.mismatches, ["Today", "With the rule"]);
        });
    }
}

pub fn view(summary: &Summary) -> Section {
    let period =
        summary.period.as_ref().map(|it| format!(", from {} to {}", utc(it.first_unix_s), utc(it.last_unix_s)));
    let volume =
        format!("{} in {}{}.", many(summary.events as f64, "event"), size(summary.bytes), period.unwrap_or_default());
    let (verdict, headline) = match summary.replay_verdict() {
        Some((Verdict::Same, words)) => (Some((Tone::Good, "nothing lost")), format!("{words} {volume}")),
        Some((Verdict::Different, words)) => (Some((Tone::Bad, "a loss")), format!("{words} {volume}")),
        Some((Verdict::Undecided, words)) => (Some((Tone::Doubtful, "undecided")), format!("{words} {volume}")),
        None => (None, volume),
    };
    let mut section = Section::new("The audit log", verdict, &headline);
    let body = &mut section.body;
    summary.replay.iter().for_each(|replay| add_replay(body, replay));
    if let Some(period) = &summary.period {
        body.tile("Events a second", &number(period.events_per_second), Basis::Counted);
        body.tile("A day, projected", &size(period.bytes_per_day), Basis::Modelled);
        add_timeline(body, period);
    }
    summary.attribution.iter().for_each(|attribution| add_rules(body, summary, attribution));
    summary.suggestions.iter().flatten().for_each(|suggestion| add_suggestion(body, suggestion));
    add_table(
        body,
        "Not suggested",
        &["Cut", "Reason"],
        summary.withheld.iter().map(|cut| (vec![cut.text.clone(), cut.reason.clone()], cut.volume)),
    );
    let lists = summary.rankings();
    if let Some(keys) = lists.first().filter(|_| summary.attribution.is_none()) {
        add_bars(
            body,
            summary,
            "Volume by key",
            keys.rows.iter().take(ROWS_SHOWN).map(|(key, volume)| (key.clone(), Series::Main, *volume)),
        );
    }
    for list in &lists {
        let title = format!("By {}{}", list.noun, if list.is_approximate { " (approximate)" } else { "" });
        body.folded(&title, &|inner| {
            add_table(inner, "", &[list.noun], list.rows.iter().map(|(name, volume)| (vec![name.clone()], *volume)))
        });
    }
    body.list("The disk (modelled)", Text, summary.storage_sentences());
    let backlog =
        summary.backlog.iter().flat_map(|backlog| [backlog.sentences(), summary.serials.sentences()].concat());
    body.list("The backlog (modelled)", Text, backlog.collect());
    let damage = summary
        .logs
        .iter()
        .filter_map(|log| Some(format!("{} was not read to its end: {}.", log.name, log.damage.as_ref()?)));
    body.list("Notes", Text, damage.chain(summary.notes.iter().cloned()).collect());
    section
}

pub fn comparison(result: &Comparison) -> Section {
    let (each, basis) = if result.per_day { (" a day", Basis::Modelled) } else { ("", Basis::Counted) };
    let [before, after] = [result.total.before, result.total.after].map(|volume| size(volume.bytes));
    let headline = format!("{before}{each} before, and {after} after ({}).", basis.words());
    let mut section = Section::new("The audit log, before and after", None, &headline);
    for (noun, rows) in result.lists() {
        let rows = rows.iter().take(ROWS_SHOWN).map(|row| {
            let name = row.name.clone().unwrap_or_else(|| "(none)".to_owned());
            vec![name, size(row.before.bytes), size(row.after.bytes), signed(row.gained_bytes() as f64, bytes)]
        });
        let columns = [(Code, noun), (Number, "Before"), (Number, "After"), (Number, "Change")];
        section.body.table(&format!("Bytes{each}, by {noun}"), Some(basis), &columns, rows.collect());
    }
    section.body.list("Notes", Text, result.notes.clone());
    section
}

//! What fills a log, for the terminal.

use systoll_log::result::{Attribution, Example, Summary, Volume};
use systoll_rules::emit::places;
use systoll_text::units::{figure, percent, size};
use systoll_text::{abridged, aligned, counted, printable};

use crate::output::{cells, indented};
use crate::times::local_time;

/// Of a text from a record or a rule.
const LONGEST: usize = 200;
/// The others are shown under `--verbose`.
const USUAL_LISTS: [&str; 3] = ["key", "program", "path"];

/// A row's volume, and the lines that say what it is.
pub type Row = (Volume, Vec<String>);

pub fn example(Example { log, line, event, .. }: &Example) -> String {
    format!("e.g. {log}:{line}: {event}")
}

/// The first rows in full, and the rest as one.
pub fn ranking(summary: &Summary, title: &str, rows: Vec<Row>, top: usize) -> Option<String> {
    let (shown, rest) = rows.split_at(top.min(rows.len()));
    let mut others = Volume::default();
    rest.iter().for_each(|(volume, _)| others += *volume);
    let others = (!rest.is_empty()).then(|| (others, vec![format!("({} more)", rest.len())]));
    let mut table = vec![cells(["     bytes", " share", "   events", title])];
    for (volume, lines) in shown.iter().chain(&others) {
        let mut figures = [size(volume.bytes), percent(summary.share(*volume)), volume.events.to_string()];
        let row = |line: &String| {
            std::mem::take(&mut figures).into_iter().chain([abridged(&printable(line), LONGEST)]).collect()
        };
        table.extend(lines.iter().map(row));
    }
    (!rows.is_empty()).then(|| aligned(&table, 0..3))
}

pub fn heading(summary: &Summary) -> String {
    let newest = summary.logs.last().map_or("", |log| &log.name);
    let others = (summary.logs.len() > 1).then(|| format!(" and {}", counted(summary.logs.len() - 1, "more file")));
    let (events, bytes) = (counted(summary.events as usize, "event"), size(summary.bytes));
    let busiest = summary.by_rule.first().filter(|_| summary.replay.is_none());
    let mut lines = Vec::from_iter(busiest.map(|row| {
        format!("The busiest rule wrote {} of the log: {}", percent(summary.share(row.volume)), row.line.place())
    }));
    let program = summary.by_program.first().filter(|_| busiest.is_some());
    lines.extend(program.and_then(|row| {
        Some(format!("The busiest program wrote {}: {}", percent(summary.share(row.volume)), row.program.as_ref()?))
    }));
    lines.push(format!("{events}, {bytes}, in {newest}{}.", others.unwrap_or_default()));
    lines.extend((summary.left_out > 0).then(|| format!("--since and --until leave out {} more.", summary.left_out)));
    if let Some(period) = &summary.period {
        lines.push(format!("From {} to {}.", local_time(period.first_unix_s), local_time(period.last_unix_s)));
        let (rate, day) = (figure(period.events_per_second), size(period.bytes_per_day));
        lines.push(format!("That is {rate} events a second, and a projected {day} a day."));
    }
    match summary.logging_ends_soon() {
        true => indented(0, &summary.storage_sentences()) + "\n" + &indented(0, &lines),
        false => indented(0, &[lines, summary.storage_sentences()].concat()),
    }
}

pub fn by_rule(summary: &Summary, top: usize) -> Option<String> {
    let attribution = summary.attribution.as_ref()?;
    let rules =
        summary.by_rule.iter().map(|row| (row.volume, vec![row.line.place(), format!("  {}", row.line.text.trim())]));
    let mut rows: Vec<Row> = rules.collect();
    let shown = top.min(rows.len());
    let remainders = attribution.remainders().map(|(name, volume)| (volume, vec![name.to_owned()]));
    rows.splice(shown..shown, remainders);
    ranking(summary, "by rule", rows, shown + attribution.remainders().count())
}

fn open_questions(
    summary: &Summary,
    attribution: &Attribution,
    top: usize,
    is_verbose: bool,
) -> impl Iterator<Item = String> {
    let unsettled = attribution.unsettled_rows.iter().map(|row| (row.volume, vec![row.text(), example(&row.example)]));
    let unexplained =
        attribution.unexplained_rows.iter().map(|row| (row.volume, vec![row.text(), example(&row.example)]));
    let idle = &attribution.never_fired;
    let idle = (is_verbose && !idle.is_empty()).then(|| {
        format!("{} never fired: {}\n", counted(idle.len(), "rule"), abridged(&printable(&places(idle)), 3 * LONGEST))
    });
    let unsettled = ranking(summary, "unsettled: the records fit several lines", unsettled.collect(), top);
    let unexplained = ranking(summary, "these rules would not have logged them", unexplained.collect(), top);
    [unsettled, unexplained, idle].into_iter().flatten()
}

pub fn details(summary: &Summary, top: usize, is_verbose: bool) -> Vec<String> {
    let mut parts: Vec<String> =
        summary.attribution.iter().flat_map(|it| open_questions(summary, it, top, is_verbose)).collect();
    for list in summary.rankings().into_iter().filter(|list| is_verbose || USUAL_LISTS.contains(&list.noun)) {
        let title = format!("by {}{}", list.noun, if list.is_approximate { " (approximate)" } else { "" });
        parts.extend(ranking(
            summary,
            &title,
            list.rows.into_iter().map(|(name, volume)| (volume, vec![name])).collect(),
            top,
        ));
    }
    let bursts = summary.period.iter().flat_map(|period| &period.bursts).map(|burst| {
        let node = burst.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        (burst.volume, vec![format!("{}{node}, {} records", local_time(burst.unix_s), burst.records)])
    });
    parts.extend(ranking(summary, "the busiest seconds", bursts.collect(), usize::MAX).filter(|_| is_verbose));
    parts.extend(summary.backlog.iter().map(|backlog| {
        let sentences = [backlog.sentences(), summary.serials.sentences()].concat();
        let is_well = backlog.is_safe() && summary.serials.missing + summary.serials.repeated == 0;
        let shown = if is_well && !is_verbose { &sentences[..1] } else { &sentences[..] };
        format!("The backlog (modelled)\n{}", indented(2, shown))
    }));
    parts.extend(
        (!is_verbose && summary.events > 0)
            .then(|| "--verbose adds users, calls, the busiest seconds and the idle rules.\n".to_owned()),
    );
    parts
}

pub fn next_step(summary: &Summary) -> Option<&'static str> {
    match &summary.attribution {
        _ if summary.events == 0 || summary.replay.is_some() => None,
        None => Some("`--rules RULES` ties each event to the line that logged it"),
        Some(_) if summary.suggestions.is_none() => Some("`--suggest` gives the changes that would cut the most"),
        Some(_) => summary.suggestions.iter().flatten().find_map(|suggestion| {
            suggestion
                .rule
                .as_ref()
                .map(|_| "to try a rule, add it to a copy of the set, and run `systoll audit log --replay COPY`")
        }),
    }
}

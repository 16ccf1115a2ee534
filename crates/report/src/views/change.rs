//! Did the latency change: `compare` and `campaign`.

use std::collections::{BTreeMap, BTreeSet};

use systoll_measure::compare::{Change, Comparison, Judgement, Verdict, letter};
use systoll_page::Cell::{Number, Text};
use systoll_page::{Bar, BarGroup, Basis, Blocks, Chart, Scale, Section, Series, Tone};
use systoll_text::{Table, listed};

use super::bench::basis;
use super::fingerprint;
use crate::words::{self, capitalised, many, number, whole};

pub const CAPTION: &str = "Each call has a scale of its own. Whiskers and brackets are the 95% interval of the change: \
                           where a whisker reaches the end of the first bar, no difference is shown.";
const MOST_PROBES_NAMED: usize = 8;

pub fn add_table(body: &mut Blocks, title: &str, basis: Option<Basis>, table: Table) {
    let cell = |column: usize| if table.figures.contains(&column) { Number } else { Text };
    let headings: Vec<String> = table.heading.iter().map(|heading| capitalised(heading)).collect();
    let columns: Vec<_> = headings.iter().enumerate().map(|(column, heading)| (cell(column), &heading[..])).collect();
    body.table(title, basis, &columns, table.rows);
}

/// For a heading.
pub fn limit_verdict(limit: f64, judgement: Judgement) -> (Tone, String) {
    match judgement {
        Judgement::Exceeded => (Tone::Bad, format!("over {limit}% slower")),
        Judgement::Unproven => (Tone::Doubtful, format!("undecided at {limit}%")),
        Judgement::Within => (Tone::Good, format!("within {limit}%")),
    }
}

/// A heading's verdict and a sentence, from each probe's name and verdict.
pub fn outcome(verdicts: &[(&String, Verdict)]) -> ((Tone, String), String) {
    let mut probes: BTreeMap<Verdict, BTreeSet<String>> = BTreeMap::new();
    verdicts.iter().for_each(|(probe, verdict)| _ = probes.entry(*verdict).or_default().insert((*probe).clone()));
    let (tone, word) =
        probes.keys().next().map_or((Tone::Plain, "nothing compared"), |first| (words::tone(*first), first.word()));
    let sentences = probes.into_iter().map(|(verdict, names)| {
        let names = Vec::from_iter(names);
        let names = if names.len() > MOST_PROBES_NAMED { many(names.len() as f64, "call") } else { listed(&names) };
        format!("{}: {names}.", capitalised(verdict.word()))
    });
    ((tone, word.to_owned()), sentences.collect::<Vec<_>>().join(" "))
}

fn side_name(comparison: &Comparison, side: usize) -> String {
    comparison.sides.get(side).map_or("an unknown side", |side| &side.name).to_owned()
}

fn bars(comparison: &Comparison, times: &[&Change]) -> Chart {
    let mut groups: Vec<BarGroup> = Vec::new();
    let bar = |side: usize, value: f64| {
        let shown = format!("{} {}", number(value), comparison.method.unit());
        Bar::new(&side_name(comparison, side), Series::nth(side), value, shown)
    };
    for change in times {
        let place = groups.iter().position(|group| group.title == change.probe).unwrap_or_else(|| {
            groups.push(BarGroup::new(&change.probe, vec![bar(0, change.base_per_call)]));
            groups.len() - 1
        });
        let interval = change.difference_interval_per_call.map(|ends| ends.map(|end| change.base_per_call + end));
        groups[place].bars.push(Bar { interval, ..bar(change.side, change.other_per_call) });
        let whose = if comparison.sides.len() > 2 { side_name(comparison, change.side) + " " } else { String::new() };
        let verdict = change.verdict;
        groups[place].remarks.push((words::tone(verdict), format!("{whose}{verdict}: {}", size(change))));
    }
    Chart::Bars(Scale::EachGroup, groups)
}

fn size(change: &Change) -> String {
    change.change_percent.map(|percent| words::change(percent, change.interval_percent)).unwrap_or_default()
}

fn add_tables(body: &mut Blocks, comparison: &Comparison, counters: &[&Change]) {
    let (basis, name) = (basis(comparison.method), |side| side_name(comparison, side));
    let boots = comparison.across_boots.iter().filter(|row| row.measure == comparison.method.unit()).map(|row| {
        let figures = [row.min_per_call, row.median_per_call, row.mean_per_call, row.max_per_call].map(number);
        [name(row.side), row.probe.clone(), row.measure.clone()].into_iter().chain(figures).collect()
    });
    let heading = ["Result", "Call", "Per call", "Min", "Median", "Mean", "Max"];
    add_table(body, "Across boots", Some(basis), Table::new(&heading, 3..7, boots));
    let correlations = comparison.correlations.iter().map(|row| {
        let interval = row.interval.map(|[low, high]| format!("{low:+.2} to {high:+.2}")).unwrap_or_default();
        let r = row.r.map_or("none".to_owned(), |r| format!("{r:+.2}"));
        vec![name(row.side), format!("{} with {}", row.x, row.y), whole(row.pairs as f64), r, interval]
    });
    let heading = ["Result", "Of", "Pairs", "Pearson's r", "95% interval"];
    add_table(body, "Correlation", Some(basis), Table::new(&heading, 2..5, correlations));
    let table = |are_times: bool| {
        let rows = counters.iter().filter(|row| row.measure.ends_with("_ns") == are_times).map(|row| {
            let [base, other] = [row.base_per_call, row.other_per_call].map(number);
            vec![
                name(row.side),
                row.probe.clone(),
                row.measure.clone(),
                base,
                other,
                size(row),
                row.verdict.to_string(),
            ]
        });
        Table::new(&["Result", "Call", "Per call", "First", "This", "Change", "Verdict"], 3..6, rows)
    };
    body.folded("Counters", &|inner| {
        add_table(inner, "Events", Some(if basis == Basis::Timed { Basis::Counted } else { basis }), table(false));
        add_table(inner, "CPU time", Some(basis), table(true));
    });
}

pub fn view(comparison: &Comparison) -> Section {
    let (times, counters): (Vec<&Change>, Vec<_>) =
        comparison.changes.iter().partition(|change| change.measure == comparison.method.unit());
    let (verdict, headline) = outcome(&times.iter().map(|change| (&change.probe, change.verdict)).collect::<Vec<_>>());
    let mut section = match &comparison.sides[..] {
        [only] => Section::new("Latency across boots", None, &format!("One arm: {}.", only.name)),
        _ => Section { verdict: Some(verdict), ..Section::new("Latency, before and after", None, &headline) },
    };
    if let Some(limit) = &comparison.fail_above {
        section.verdict = Some(limit_verdict(limit.limit_percent, limit.judgement()));
    }
    let body = &mut section.body;
    let over = comparison.sides.iter().enumerate().map(|(index, side)| {
        let count = side.count.map_or("several runs".to_owned(), |count| many(count as f64, side.level.word()));
        format!("{} is {}, over {count}.", letter(index), side.name)
    });
    let caption = format!("{CAPTION} {}", over.collect::<Vec<_>>().join(" "));
    body.figure("Cost of each call", basis(comparison.method), &caption, bars(comparison, &times));
    add_tables(body, comparison, &counters);
    let names: Vec<String> = comparison.sides.iter().map(|side| side.name.clone()).collect();
    fingerprint::add_differences(body, &comparison.fingerprint_differences, &names);
    body.list("Notes", Text, comparison.notes.clone());
    section
}

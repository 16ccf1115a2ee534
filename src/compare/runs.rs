//! A comparison of runs, campaigns or `perf stat` output, as text, Markdown or CSV.

use systoll_host::fingerprint::FactDifference;
use systoll_measure::compare::{Change, Comparison, Correlated, Level, SideSummary, Verdict, letter};
use systoll_text::units::figure;
use systoll_text::{Table, abridged, counted, listed, printable, spreadsheet_text};

use super::flags::Format;
use crate::output::{Output, cells, paragraphs};

const MAX_FACT_SHOWN: usize = 60;
/// A random id cannot wrap, and its start tells it from others.
const MAX_ID_SHOWN: usize = 8;
/// A counter below this, per call, is background: a stray switch or fault in a million calls.
const NEGLIGIBLE_COUNT: f64 = 0.000_05;

/// Of a command line, which is long and mostly the same everywhere, the words that some other value lacks.
fn telling_part(value: &str, all: &[Vec<String>]) -> String {
    let is_everywhere = |word: &str| all.iter().flatten().all(|other| other.split(' ').any(|theirs| theirs == word));
    let telling: Vec<&str> = value.split(' ').filter(|word| !is_everywhere(word)).collect();
    if all.iter().flatten().all(|other| other == value) {
        value.to_owned()
    } else {
        ["…"].into_iter().chain(telling).collect::<Vec<_>>().join(" ")
    }
}

fn fact_row(FactDifference { fact, values }: &FactDifference) -> Vec<String> {
    let show = |value: &String| {
        abridged(
            &if fact == "kernel.command_line" { telling_part(value, values) } else { value.clone() },
            if fact.ends_with("sha256") || fact == "boot_id" { MAX_ID_SHOWN } else { MAX_FACT_SHOWN },
        )
    };
    let cell = |own: &Vec<String>| {
        if own.is_empty() { "unknown".to_owned() } else { own.iter().map(show).collect::<Vec<_>>().join(" or ") }
    };
    [fact.clone()].into_iter().chain(values.iter().map(cell)).collect()
}

fn side_row((index, side): (usize, &SideSummary)) -> Vec<String> {
    let over = match side.count {
        Some(count @ 2..) if side.level == Level::Process => format!("{count} processes"),
        Some(count) => counted(count, side.level.word()),
        None => "several runs".to_owned(),
    };
    vec![letter(index), side.name.clone(), over]
}

fn change_row(change: &Change) -> Vec<String> {
    let signed = |value: f64| format!("{}{}", if value < 0.0 { "-" } else { "+" }, figure(value.abs()));
    let (interval, percent) = match (change.interval_percent, change.difference_interval_per_call) {
        (Some([low, high]), _) => (format!("{low:+.1}% to {high:+.1}%"), change.change_percent),
        (None, Some([low, high])) => (format!("{} to {}", signed(low), signed(high)), None),
        (None, None) => (String::new(), change.change_percent),
    };
    let (base, other) = (change.base_per_call, change.other_per_call);
    let size = percent.map_or_else(|| signed(other - base), |percent| format!("{percent:+.1}%"));
    cells([&change.probe, &change.measure, &figure(base), &figure(other), &size, &interval, change.verdict.word()])
}

fn correlation_row(one: &Correlated) -> Vec<String> {
    let interval = one.interval.map(|[low, high]| format!("{low:+.2} to {high:+.2}")).unwrap_or_default();
    let r = one.r.map_or(if one.pairs < 3 { "too few" } else { "one is constant" }.to_owned(), |r| format!("{r:+.2}"));
    vec![letter(one.side), format!("{} with {}", one.x, one.y), one.pairs.to_string(), r, interval]
}

/// Of the times.
fn verdict(comparison: &Comparison) -> String {
    let times = || comparison.changes.iter().filter(|change| change.measure == comparison.method.unit());
    let line = |(verdict, word): (Verdict, &str)| {
        let name = |change: &Change| {
            let side = String::from_iter((comparison.sides.len() > 2).then(|| format!(" in {}", letter(change.side))));
            let size = String::from_iter(change.change_percent.map(|percent| format!(" by {:.1}%", percent.abs())));
            printable(&format!("{}{side}{size}", change.probe))
        };
        let names = Vec::from_iter(times().filter(|change| change.verdict == verdict).map(name));
        names.first().map(|_| format!("{word}: {}.\n", listed(&names)))
    };
    let lines =
        String::from_iter([(Verdict::Slower, "Slower"), (Verdict::Faster, "Faster")].into_iter().filter_map(line));
    match times().next() {
        None => lines,
        _ if !lines.is_empty() => lines + "\n",
        _ if times().all(|change| change.verdict == Verdict::NoInterval) => {
            "Undecided: there are too few values for an interval.\n\n".to_owned()
        }
        _ => "No difference is shown.\n\n".to_owned(),
    }
}

/// Unless it `shows_all`, it has only the counters that differ.
fn tables(comparison: &Comparison, shows_all: bool) -> Vec<Table> {
    let Comparison { method, sides, changes, .. } = comparison;
    let summaries = comparison.across_boots.iter().map(|row| {
        let figures = [row.min_per_call, row.mean_per_call, row.median_per_call, row.max_per_call].map(figure);
        [letter(row.side), row.probe.clone(), row.measure.clone()].into_iter().chain(figures).collect()
    });
    let mut tables = vec![
        Table::new(&["", "result", "over"], 0..0, sides.iter().enumerate().map(side_row)),
        Table::new(&["", "probe", "per call", "min", "mean", "median", "max"], 3..7, summaries),
    ];
    for side in 1..sides.len() {
        let own = changes.iter().filter(|change| change.side == side);
        let (times, mut counters): (Vec<_>, Vec<_>) = own.partition(|change| change.measure == method.unit());
        // JSON and CSV have these too.
        counters.retain(|change| change.base_per_call.max(change.other_per_call) >= NEGLIGIBLE_COUNT);
        counters.retain(|change| shows_all || change.verdict != Verdict::NoDifferenceShown);
        let heading = ["probe", "per call", "A", &letter(side), "change", "95% interval", "verdict"];
        tables.push(Table::new(&heading, 2..6, times.into_iter().chain(counters).map(change_row)));
    }
    let heading = ["", "correlation", "pairs", "Pearson's r", "95% interval"];
    tables.push(Table::new(&heading, 2..5, comparison.correlations.iter().map(correlation_row)));
    let heading = ["what differs".to_owned()].into_iter().chain((0..sides.len()).map(letter)).collect();
    tables.push(Table {
        heading,
        figures: 0..0,
        rows: comparison.fingerprint_differences.iter().map(fact_row).collect(),
    });
    tables
}

fn csv(comparison: &Comparison) -> anyhow::Result<String> {
    let number = |value: Option<f64>| value.map_or(String::new(), |value| format!("{value:.4}"));
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(
        "base other probe measure method base_per_call other_per_call change_percent low_percent high_percent verdict"
            .split(' '),
    )?;
    for change in &comparison.changes {
        let [base, other] = [0, change.side].map(|side| comparison.sides[side].name.as_str());
        let [low, high] = [0, 1].map(|end| change.interval_percent.map(|ends| ends[end]));
        let names = [base, other, &change.probe, &change.measure, comparison.method.word()].map(spreadsheet_text);
        let numbers = [Some(change.base_per_call), Some(change.other_per_call), change.change_percent, low, high];
        csv.write_record(names.into_iter().chain(numbers.map(number)).chain([change.verdict.to_string()]))?;
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}

pub fn show(comparison: &Comparison, format: Format, output: &Output) -> anyhow::Result<()> {
    if format != Format::Csv {
        return output.show(comparison, |comparison| {
            let tables = tables(comparison, output.verbose || format != Format::Text);
            String::from_iter((format == Format::Text).then(|| verdict(comparison)))
                + &format.page(&tables, &comparison.notes)
        });
    }
    output.print(&csv(comparison)?)?;
    comparison.fail_above.iter().for_each(|limit| output.note(&paragraphs(&limit.notes)));
    Ok(())
}

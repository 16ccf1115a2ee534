//! Did the latency change: `compare` and `campaign`.

use systoll_page::Cell::{Number, Text};
use systoll_page::{Bar, BarGroup, Basis, Blocks, Chart, Scale, Section, Series, Tone};
use systoll_rules::describe::listed;

use super::{add_notes, correlation, fingerprint};
use crate::node::Node;
use crate::words::{self, many, number};

pub const CAPTION: &str = "Each call has a scale of its own. Whiskers and brackets are the 95% interval of the change: \
                           where a whisker reaches the end of the first bar, no difference is shown.";
const MOST_PROBES_NAMED: usize = 8;

/// For a heading.
pub fn limit_verdict(limit: f64, has_regressed: bool, is_undecided: bool) -> (Tone, String) {
    match (has_regressed, is_undecided) {
        (true, _) => (Tone::Bad, format!("over {limit}% slower")),
        (_, true) => (Tone::Doubtful, format!("undecided at {limit}%")),
        _ => (Tone::Good, format!("within {limit}%")),
    }
}

/// A heading's verdict and a sentence, from each probe's name and verdict.
pub fn outcome(verdicts: &[(String, String)]) -> ((Tone, String), String) {
    let probes = |wanted: &str| {
        let mut names: Vec<String> = verdicts.iter().filter(|one| one.1 == wanted).map(|one| one.0.clone()).collect();
        names.sort();
        names.dedup();
        if names.len() > MOST_PROBES_NAMED { many(names.len() as f64, "call") } else { listed(&names) }
    };
    let kinds = [
        ("slower", "Slower"),
        ("faster", "Faster"),
        ("no difference shown", "No difference shown"),
        ("no interval", "No interval"),
    ];
    let found: Vec<_> =
        kinds.iter().map(|(word, start)| (*word, start, probes(word))).filter(|kind| !kind.2.is_empty()).collect();
    let word = found.first().map_or("nothing compared", |kind| kind.0);
    let sentences: Vec<String> = found.iter().map(|(_, start, names)| format!("{start}: {names}.")).collect();
    ((words::tone(word), word.to_owned()), sentences.join(" "))
}

fn side_name(names: &[String], row: Node<'_>) -> String {
    let name = names.get(row.number("side") as usize).cloned();
    name.unwrap_or_else(|| {
        row.fail("`side` should be the number of one of the `sides`".to_owned());
        String::new()
    })
}

fn bars(times: &[Node<'_>], names: &[String], unit: &str) -> Chart {
    let mut groups: Vec<BarGroup> = Vec::new();
    let bar = |name: &str, side: usize, value: f64| {
        Bar::new(name, Series::nth(side), value, format!("{} {unit}", number(value)))
    };
    for change in times {
        let (probe, base, name) = (change.text("probe"), change.number("base_per_call"), side_name(names, *change));
        let place = groups.iter().position(|group| group.title == probe).unwrap_or_else(|| {
            groups.push(BarGroup::new(&probe, vec![bar(names.first().unwrap_or(&name), 0, base)]));
            groups.len() - 1
        });
        let interval = change.interval("difference_interval_per_call").map(|ends| ends.map(|end| base + end));
        let other = bar(&name, change.number("side") as usize, change.number("other_per_call"));
        groups[place].bars.push(Bar { interval, ..other });
        let (whose, verdict) = (if names.len() > 2 { name + " " } else { String::new() }, change.text("verdict"));
        groups[place].remarks.push((words::tone(&verdict), format!("{whose}{verdict}: {}", size(*change))));
    }
    Chart::Bars(Scale::EachGroup, groups)
}

fn size(change: Node<'_>) -> String {
    let percent = change.maybe_number("change_percent");
    percent.map(|percent| words::change(percent, change.interval("interval_percent"))).unwrap_or_default()
}

fn add_tables(body: &mut Blocks, result: Node<'_>, names: &[String], basis: Basis, unit: &str) {
    let boots = result.rows("across_boots", &|row| {
        let figures =
            ["min_per_call", "median_per_call", "mean_per_call", "max_per_call"].map(|key| number(row.number(key)));
        [vec![side_name(names, row), row.text("probe"), row.text("measure")], figures.into()].concat()
    });
    let columns = [
        (Text, "Result"),
        (Text, "Call"),
        (Text, "Per call"),
        (Number, "Min"),
        (Number, "Median"),
        (Number, "Mean"),
        (Number, "Max"),
    ];
    body.table("Across boots", Some(basis), &columns, boots.into_iter().filter(|row| row[2] == unit).collect());
    let correlations = result.rows("correlations", &|row| {
        let [r, interval] = correlation(row);
        vec![
            side_name(names, row),
            format!("{} with {}", row.text("x"), row.text("y")),
            row.count("pairs"),
            r,
            interval,
        ]
    });
    let columns =
        [(Text, "Result"), (Text, "Of"), (Number, "Pairs"), (Number, "Pearson's r"), (Number, "95% interval")];
    body.table("Correlation", Some(basis), &columns, correlations);
    body.folded("Counters", &|inner| {
        let rows = result.rows("changes", &|row| {
            let [base, other] = ["base_per_call", "other_per_call"].map(|key| number(row.number(key)));
            vec![
                side_name(names, row),
                row.text("probe"),
                row.text("measure"),
                base,
                other,
                size(row),
                row.text("verdict"),
            ]
        });
        let columns = [
            (Text, "Result"),
            (Text, "Call"),
            (Text, "Per call"),
            (Number, "First"),
            (Number, "This"),
            (Number, "Change"),
            (Text, "Verdict"),
        ];
        let counters = rows.into_iter().filter(|row| row[2] != unit);
        let (times, counts) = counters.partition(|row| row[2].ends_with("_ns"));
        inner.table("Events", Some(if basis == Basis::Timed { Basis::Counted } else { basis }), &columns, counts);
        inner.table("CPU time", Some(basis), &columns, times);
    });
}

pub fn view(result: Node<'_>) -> Section {
    let (basis, unit) =
        result.choice("method", &[("timed", (Basis::Timed, "ns")), ("counted", (Basis::Emulated, "instructions"))]);
    let names = result.lines("sides", &|side| side.text("name"));
    let times: Vec<Node<'_>> =
        result.items("changes").into_iter().filter(|change| change.text("measure") == unit).collect();
    let verdicts: Vec<_> = times.iter().map(|change| (change.text("probe"), change.text("verdict"))).collect();
    let (verdict, headline) = outcome(&verdicts);
    let mut section = match names.len() {
        1 => Section::new("Latency across boots", None, &format!("One arm: {}.", names[0])),
        _ => Section { verdict: Some(verdict), ..Section::new("Latency, before and after", None, &headline) },
    };
    if let Some(limit) = result.maybe("fail_above") {
        let [has_regressed, is_undecided] = ["regressed", "undecided"].map(|key| !limit.items(key).is_empty());
        section.verdict = Some(limit_verdict(limit.number("limit_percent"), has_regressed, is_undecided));
    }
    let body = &mut section.body;
    let over = result.items("sides").into_iter().enumerate().map(|(index, side)| {
        let count =
            side.maybe_number("count").map_or("several runs".to_owned(), |count| many(count, &side.text("level")));
        format!("{} is {}, over {count}.", systoll_measure::compare::letter(index), side.text("name"))
    });
    let caption = format!("{CAPTION} {}", over.collect::<Vec<_>>().join(" "));
    body.figure("Cost of each call", basis, &caption, bars(&times, &names, unit));
    add_tables(body, result, &names, basis, unit);
    fingerprint::add_differences(body, result, &names);
    add_notes(body, result);
    section
}

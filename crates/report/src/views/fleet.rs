//! Many hosts.

use systoll_fleet::{Comparison, Summary};
use systoll_page::Cell::Text;
use systoll_page::{Bar, BarGroup, Basis, Blocks, Chart, Scale, Section, Series, Tone};

use super::change::{self, CAPTION, add_table};
use crate::fleet_tables as tables;
use crate::words::{self, many, number, whole};

/// The largest are drawn. The tables have the rest.
const COMPARISONS_DRAWN: usize = 6;
const GROUPS_DRAWN: usize = 8;

fn basis(is_counted: bool) -> Basis {
    if is_counted { Basis::Emulated } else { Basis::Timed }
}

fn add_comparison(body: &mut Blocks, comparison: &Comparison) {
    let [base, other] = tables::side_names(comparison);
    let bar = |name, series, value: f64| {
        Bar::new(name, series, value, format!("{} {}", number(value), comparison.setup.method().unit()))
    };
    let groups = comparison.changes.iter().map(|change| {
        let interval = change.interval_percent.map(|ends| ends.map(|end| change.base_per_call * (1.0 + end / 100.0)));
        let bars = vec![
            bar(base, Series::Base, change.base_per_call),
            Bar { interval, ..bar(other, Series::Main, change.other_per_call) },
        ];
        let size = words::change(change.change_percent, change.interval_percent);
        BarGroup {
            remarks: vec![(words::tone(change.verdict), format!("{}: {size}", change.verdict))],
            ..BarGroup::new(&change.probe, bars)
        }
    });
    let caption = format!("{} {CAPTION}", tables::explanation(comparison));
    body.figure(
        &tables::title(comparison),
        basis(comparison.setup.counted),
        &caption,
        Chart::Bars(Scale::EachGroup, groups.collect()),
    );
}

fn add_comparisons(body: &mut Blocks, comparisons: &[&Comparison]) {
    let (drawn, rest) = comparisons.split_at(COMPARISONS_DRAWN.min(comparisons.len()));
    drawn.iter().for_each(|comparison| add_comparison(body, comparison));
    for is_counted in [false, true] {
        let own: Vec<&Comparison> = rest.iter().filter(|one| one.setup.counted == is_counted).copied().collect();
        add_table(body, "The smaller groups", Some(basis(is_counted)), tables::changes(&own, false));
    }
}

/// A scale for each probe, with a bar for each group.
fn spread(summary: &Summary, is_counted: bool) -> Chart {
    let mut probes: Vec<BarGroup> = Vec::new();
    for group in summary.groups.iter().filter(|group| group.setup.counted == is_counted).take(GROUPS_DRAWN) {
        for spread in &group.probes {
            let deviations = summary.outliers.iter().filter(|one| one.group == group.group).flat_map(|one| &one.probes);
            let (series, median) =
                (if group.canaries > 0 { Series::Main } else { Series::Base }, spread.median_per_call);
            let bar = Bar {
                interval: Some([spread.p5_per_call, spread.p95_per_call]).filter(|_| spread.hosts > 1),
                marks: deviations.filter(|one| one.probe == spread.probe).map(|one| one.per_call).collect(),
                ..Bar::new(
                    &format!("group {}", group.group),
                    series,
                    median,
                    format!("{} {}", number(median), group.setup.method().unit()),
                )
            };
            match probes.iter_mut().find(|known| known.title == spread.probe) {
                Some(known) => known.bars.push(bar),
                None => probes.push(BarGroup::new(&spread.probe, vec![bar])),
            }
        }
    }
    Chart::Bars(Scale::EachGroup, probes)
}

pub fn view(summary: &Summary) -> Section {
    let compared = summary.comparisons.iter().filter(|comparison| !comparison.changes.is_empty());
    let (of_canaries, over_time): (Vec<&Comparison>, Vec<_>) =
        compared.partition(|comparison| comparison.is_of_canaries());
    let mut section = Section::new("The fleet", None, &tables::census(summary));
    let (leading, whose) =
        if of_canaries.is_empty() { (&over_time, "their earlier runs") } else { (&of_canaries, "the controls") };
    if !leading.is_empty() {
        let changes = leading.iter().flat_map(|comparison| &comparison.changes);
        let (verdict, outcome) = change::outcome(&changes.map(|one| (&one.probe, one.verdict)).collect::<Vec<_>>());
        let who = if of_canaries.is_empty() { "Hosts" } else { "Canaries" };
        (section.verdict, section.headline) =
            (Some(verdict), format!("{} {who} are set against {whose}. {outcome}", section.headline));
    }
    let body = &mut section.body;
    let canaries = summary.hosts.iter().filter(|host| host.canary).count();
    let counts = [
        ("Hosts", summary.hosts.len()),
        ("Groups", summary.groups.len()),
        ("Canaries", canaries),
        ("Outliers", summary.outliers.len()),
        ("Damaged files", summary.damaged.len()),
    ];
    counts.into_iter().for_each(|(label, count)| body.tile(label, &whole(count as f64), Basis::Counted));
    if let Some(gate) = &summary.fail_above {
        section.verdict = Some(change::limit_verdict(gate.limit_percent, gate.judgement()));
        body.list(&format!("Against the limit of {}%", gate.limit_percent), Text, tables::gate_notes(gate));
    } else if section.verdict.is_none() && !summary.outliers.is_empty() {
        section.verdict = Some((Tone::Doubtful, many(summary.outliers.len() as f64, "outlier")));
    }
    add_table(body, "Groups", Some(Basis::Counted), tables::groups(summary));
    add_comparisons(body, leading);
    if !of_canaries.is_empty() {
        body.folded("Each group against its earlier runs", &|inner| add_comparisons(inner, &over_time));
    }
    let caption = format!(
        "Bars are medians, of up to {GROUPS_DRAWN} groups; blue groups have canaries. Whiskers reach from the 5th to the 95th \
         percentile of the hosts, and red dots are outliers. Each call has a scale of its own."
    );
    for is_counted in [false, true] {
        let draw = |body: &mut Blocks| {
            body.figure("Cost of each call, by group", basis(is_counted), &caption, spread(summary, is_counted))
        };
        if leading.is_empty() {
            draw(body)
        } else {
            body.folded("How the hosts are spread", &draw)
        }
        add_table(body, "Outliers", Some(basis(is_counted)), tables::outliers(summary, Some(is_counted)));
    }
    add_table(body, "Is the approved set in force?", Some(Basis::Counted), tables::attestations(summary));
    add_table(body, "What is installed", Some(Basis::Counted), tables::installed(summary));
    let damaged = summary.damaged.iter().map(|one| format!("{}: {}", one.file, one.reason));
    body.list("Damaged files, which were left out", Text, damaged.collect());
    body.list("Notes", Text, tables::notes(summary));
    section
}

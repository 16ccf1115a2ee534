//! `audit cache`: the sets, and the cliff.

use systoll_page::Cell::{Number, Text};
use systoll_page::{Axis, Basis, Blocks, Chart, Layer, Plot, Section, Series, Tone};

use super::{add_notes, correlation};
use crate::node::Node;
use crate::words::{many, ns, number, whole};

/// Of a set's width, on each side of its middle.
const HALF_COLUMN: f64 = 0.42;

fn add_sets(body: &mut Blocks, placement: Node<'_>, ways: f64, basis: Basis) {
    body.tile("On the exit list", &placement.count("entries"), Basis::Counted);
    body.tile("Sets that they can reach", &placement.count("reachable_sets"), Basis::Modelled);
    body.tile("Overfull sets", &placement.count("overfull_sets"), basis);
    body.tile("Misses a call", &placement.count("predicted_misses"), Basis::Modelled);
    let lines = (0..).map(f64::from).zip(placement.items("populations").into_iter().map(Node::as_number));
    let whole_sets: Vec<[f64; 3]> = lines.map(|(set, lines)| [set - HALF_COLUMN, set + HALF_COLUMN, lines]).collect();
    let within = whole_sets.iter().map(|[from, to, lines]| [*from, *to, lines.min(ways)]).collect();
    let beyond = whole_sets.into_iter().filter(|set| set[2] > ways).collect();
    let layers = vec![
        Layer::Columns(Series::Alarm, beyond),
        Layer::Columns(Series::Main, within),
        Layer::MarkY(ways, many(ways, "way")),
    ];
    let legend = vec![(Series::Main, "fit".to_owned()), (Series::Alarm, "too many".to_owned())];
    let plot =
        Plot { legend, ..Plot::new(Axis::new("set of the L1 data cache", number), Axis::new("lines", number), layers) };
    let caption = "A set holds as many lines as it has ways. One with more misses on every walk of the list.";
    body.figure("How the rules fall into the cache's sets", basis, caption, Chart::Plot(plot));
}

fn add_cliff(body: &mut Blocks, sweep: Node<'_>) {
    let steps: Vec<[f64; 2]> =
        sweep.items("steps").into_iter().map(|step| [step.number("entries"), step.number("timed_rule_ns")]).collect();
    let predicted = sweep.interval("predicted_range");
    let cliff = sweep.maybe("cliff").map(|cliff| cliff.number("entries"));
    let layers = predicted.map(Layer::Band).into_iter();
    let layers = layers.chain([Layer::Line(Series::Main, steps.clone()), Layer::Dots(Series::Main, steps)]);
    let layers = layers.chain(cliff.map(|entries| Layer::MarkX(entries, format!("cliff at {entries}"))));
    let plot = Plot::new(
        Axis::new("entries on the exit list", number),
        Axis::new("ns added to a call", whole),
        layers.collect(),
    );
    let caption = predicted.map_or("The model predicts no cliff: no set fills.".to_owned(), |[first, last]| {
        format!("Shaded: where the model puts the cliff, from {first} entries, when the first set is full, to {last}, when all overflow.")
    });
    body.figure("The cliff", Basis::Timed, &caption, Chart::Plot(plot));
}

fn add_loads(body: &mut Blocks, result: Node<'_>) {
    let loads =
        result.items("loads").into_iter().map(|load| [load.number("cacheline_spread"), load.number("timed_rule_ns")]);
    let (x, y) = (Axis::new("cacheline spread", number).fitted(), Axis::new("ns added to a call", whole));
    let plot = Plot::new(x, y, vec![Layer::Dots(Series::Main, loads.collect())]);
    let caption =
        "A dot for each load of the same rules. The spread is the standard deviation of the sets' populations.";
    body.figure("Time against placement", Basis::Timed, caption, Chart::Plot(plot));
    let rows = result.rows("correlations", &|link| {
        let [r, interval] = correlation(link);
        vec![link.text("with").replace('_', " "), r, interval]
    });
    body.table(
        "Correlation",
        Some(Basis::Timed),
        &[(Text, "Time with"), (Number, "Pearson's r"), (Number, "95% interval")],
        rows,
    );
}

pub fn view(result: Node<'_>) -> Section {
    let (cache, call) = (result.at("cache"), result.text("call"));
    let basis = if result.text("addresses_from") == "modelled" { Basis::Modelled } else { Basis::Counted };
    let mut section = Section::new("The rules in the CPU's cache", None, "");
    if let Some(placement) = result.maybe("placement") {
        let overfull = placement.number("overfull_sets");
        section.verdict = match overfull > 0.0 {
            true => Some((Tone::Bad, "past the cliff".to_owned())),
            // An even spread is the best case, so it shows nothing by fitting.
            false => (basis == Basis::Counted).then(|| (Tone::Good, "fits".to_owned())),
        };
        let (sets, misses) = (many(overfull, "set"), many(placement.number("predicted_misses"), "time"));
        section.headline = format!("With {sets} overfull, {call}'s walk of the list should miss {misses} (modelled).");
        add_sets(&mut section.body, placement, cache.number("ways"), basis);
    }
    if let Some(sweep) = result.maybe("sweep") {
        section.title = "The cache cliff".to_owned();
        section.headline = sweep.maybe("cliff").map_or("The times show no cliff.".to_owned(), |cliff| {
            let [before, after] = ["ns_per_entry_before", "ns_per_entry_after"].map(|key| ns(cliff.number(key)));
            format!(
                "An entry costs {call} {before} in a list of up to {}, and {after} past that (timed).",
                cliff.count("entries")
            )
        });
        add_cliff(&mut section.body, sweep);
    }
    if result.items("loads").len() > 1 {
        section.body.folded("Load by load", &|inner| add_loads(inner, result));
    }
    let [sets, ways, line] = ["sets", "ways", "line_bytes"].map(|key| cache.count(key));
    let from = if basis == Basis::Modelled {
        "none: an even spread is modelled".to_owned()
    } else {
        result.text("addresses_from")
    };
    section.body.facts(
        "",
        &[("L1 data cache", format!("{sets} sets, {ways} ways, lines of {line} bytes")), ("Addresses from", from)],
    );
    add_notes(&mut section.body, result);
    section
}

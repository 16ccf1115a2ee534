//! `audit cache`: the sets, and the cliff.

use systoll_observe::cache::{AddressSource, CacheAnalysis, Sweep};
use systoll_page::Cell::{Number, Text};
use systoll_page::{Axis, Basis, Blocks, Chart, Layer, Plot, Section, Series, Tone};
use systoll_rules::cache::{Geometry, Placement};

use crate::words::{many, ns, number, whole};

/// Of a set's width, on each side of its middle.
const HALF_COLUMN: f64 = 0.42;

fn add_sets(body: &mut Blocks, placement: &Placement, ways: f64, basis: Basis) {
    body.tile("On the exit list", &whole(placement.entries as f64), Basis::Counted);
    body.tile("Sets that they can reach", &whole(placement.reachable_sets as f64), Basis::Modelled);
    body.tile("Overfull sets", &whole(placement.overfull_sets as f64), basis);
    body.tile("Misses a call", &whole(placement.predicted_misses as f64), Basis::Modelled);
    let lines = (0..).map(f64::from).zip(placement.populations.iter().map(|lines| *lines as f64));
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

fn add_cliff(body: &mut Blocks, sweep: &Sweep) {
    let steps: Vec<[f64; 2]> = sweep.steps.iter().map(|step| [step.entries as f64, step.timed_rule_ns]).collect();
    let predicted = sweep.predicted_range.map(|range| range.map(|entries| entries as f64));
    let cliff = sweep.cliff.map(|cliff| cliff.entries as f64);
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

fn add_loads(body: &mut Blocks, result: &CacheAnalysis) {
    let loads = result.loads.iter().map(|load| [load.placement.cacheline_spread, load.timed_rule_ns]);
    let (x, y) = (Axis::new("cacheline spread", number).fitted(), Axis::new("ns added to a call", whole));
    let plot = Plot::new(x, y, vec![Layer::Dots(Series::Main, loads.collect())]);
    let caption =
        "A dot for each load of the same rules. The spread is the standard deviation of the sets' populations.";
    body.figure("Time against placement", Basis::Timed, caption, Chart::Plot(plot));
    let rows = result.correlations.iter().map(|one| {
        let interval = one.interval.map(|[low, high]| format!("{low:+.2} to {high:+.2}")).unwrap_or_default();
        vec![one.with.replace('_', " "), one.r.map_or("none".to_owned(), |r| format!("{r:+.2}")), interval]
    });
    let columns = [(Text, "Time with"), (Number, "Pearson's r"), (Number, "95% interval")];
    body.table("Correlation", Some(Basis::Timed), &columns, rows.collect());
}

pub fn view(result: &CacheAnalysis) -> Section {
    let (Geometry { sets, ways, line_bytes }, call) = (result.cache, &result.call);
    let basis = if result.addresses_from == AddressSource::Modelled { Basis::Modelled } else { Basis::Counted };
    let mut section = Section::new("The rules in the CPU's cache", None, "");
    if let Some(placement) = &result.placement {
        let overfull = placement.overfull_sets as f64;
        section.verdict = match overfull > 0.0 {
            true => Some((Tone::Bad, "past the cliff".to_owned())),
            // An even spread is the best case, so it shows nothing by fitting.
            false => (basis == Basis::Counted).then(|| (Tone::Good, "fits".to_owned())),
        };
        let (sets, misses) = (many(overfull, "set"), many(placement.predicted_misses as f64, "time"));
        section.headline = format!("With {sets} overfull, {call}'s walk of the list should miss {misses} (modelled).");
        add_sets(&mut section.body, placement, ways as f64, basis);
    }
    if let Some(sweep) = &result.sweep {
        section.title = "The cache cliff".to_owned();
        section.headline = sweep.cliff.map_or("The times show no cliff.".to_owned(), |cliff| {
            let [before, after] = [cliff.ns_per_entry_before, cliff.ns_per_entry_after].map(ns);
            let most = whole(cliff.entries as f64);
            format!("An entry costs {call} {before} in a list of up to {most}, and {after} past that (timed).")
        });
        add_cliff(&mut section.body, sweep);
    }
    if result.loads.len() > 1 {
        section.body.folded("Load by load", &|inner| add_loads(inner, result));
    }
    let [sets, ways, line] = [sets, ways, line_bytes].map(|count| whole(count as f64));
    let cache = format!("{sets} sets, {ways} ways, lines of {line} bytes");
    let from = if basis == Basis::Modelled { "none: an even spread is modelled" } else { result.addresses_from.word() };
    section.body.facts("", &[("L1 data cache", cache), ("Addresses from", from.to_owned())]);
    section.body.list("Notes", Text, result.notes.clone());
    section
}

//! Runs of `bench`: the latency of each call, and how it is distributed.

use systoll_measure::results::{Method, ProbeResult, Run};
use systoll_page::Cell::{Number, Text};
use systoll_page::{Axis, Bar, Basis, Blocks, Chart, Layer, Plot, Section, Series};
use systoll_stats::quantile;
use systoll_text::units::percent;

use super::{fingerprint, ranking};
use crate::words::{many, number};

const BINS: usize = 48;
/// More would hide each other.
const MOST_OVERLAID: usize = 3;
/// A picture ends at this quantile, or at this multiple of the median: preempted batches would squeeze it flat.
const SHOWN_SHARE: f64 = 0.99;
const SHOWN_MEDIANS: f64 = 2.0;

pub fn basis(method: Method) -> Basis {
    if method == Method::Timed { Basis::Timed } else { Basis::Emulated }
}

/// Each side's samples in bins that all share, and the largest share of a side's samples that lies beyond them.
fn distribution(sides: &[(Series, &[f64])], unit: &'static str) -> (Plot, f64) {
    let low = sides.iter().map(|side| quantile(side.1, 0.0)).fold(f64::INFINITY, f64::min);
    let highs = sides.iter().map(|side| quantile(side.1, SHOWN_SHARE).min(SHOWN_MEDIANS * quantile(side.1, 0.5)));
    let width = (highs.fold(low * 1.01, f64::max) - low) / (BINS as f64 - 0.5);
    let (mut layers, mut beyond) = (Vec::new(), 0.0_f64);
    for (series, samples) in sides {
        let mut shares = [0.0; BINS + 1];
        samples
            .iter()
            .for_each(|sample| shares[(((sample - low) / width) as usize).min(BINS)] += 1.0 / samples.len() as f64);
        let edge = |bin: usize| low + bin as f64 * width;
        layers.push(Layer::Columns(*series, (0..BINS).map(|bin| [edge(bin), edge(bin + 1), shares[bin]]).collect()));
        beyond = beyond.max(shares[BINS]);
    }
    (Plot::new(Axis::new(unit, number).fitted(), Axis::unmarked(), layers), beyond)
}

/// What goes under the bars, for one run or for several that are compared.
pub fn add_details(body: &mut Blocks, runs: &[(&str, &Run)]) {
    let (first, is_alone) = (runs[0].1, runs.len() == 1);
    let overlaid = || (usize::from(is_alone)..).map(Series::nth).zip(runs.iter().take(MOST_OVERLAID));
    let (mut plots, mut beyond) = (Vec::new(), 0.0_f64);
    for ProbeResult { probe, .. } in &first.results {
        let sides = overlaid().filter_map(|(series, (_, run))| {
            let result = run.results.iter().find(|result| result.probe == *probe && !result.samples_ns.is_empty())?;
            Some((series, &result.samples_ns[..]))
        });
        let (plot, share) = distribution(&sides.collect::<Vec<_>>(), first.method.unit());
        plots.push((probe.clone(), plot));
        beyond = beyond.max(share);
    }
    let legend = overlaid().filter(|_| !is_alone).map(|(series, (name, _))| (series, (*name).to_owned()));
    let caption = format!(
        "Each sample is the mean of a batch of calls. The slowest, up to {}, lie off to the right.",
        percent(beyond)
    );
    body.figure("Distribution of the batches", basis(first.method), &caption, Chart::Plots(legend.collect(), plots));

    body.folded("All the figures", &|inner| {
        let rows = runs.iter().flat_map(|(name, run)| {
            run.results.iter().map(|result| {
                let tails = result.tails.as_ref().map(|tails| [tails.p99_ns, tails.p999_ns]).unwrap_or_default();
                let figures = [result.quiet_ns, result.min_ns, result.median_ns, result.max_ns]
                    .map(Some)
                    .into_iter()
                    .chain(tails);
                let figures = figures.map(|figure| figure.map(number).unwrap_or_default());
                [(*name).to_owned(), result.probe.clone()].into_iter().chain(figures).collect()
            })
        });
        let figures =
            ["Quiet", "Min", "Median", "Max", "p99 of calls", "p99.9 of calls"].map(|heading| (Number, heading));
        let columns = [&[(Text, "Result"), (Text, "Call")][..], &figures].concat();
        inner.table(&format!("In {} a call", first.method.unit()), Some(basis(first.method)), &columns, rows.collect());
    });
    let doubts = runs.iter().flat_map(|(name, run)| {
        let noisy: Vec<&str> =
            run.results.iter().filter(|result| result.noisy).map(|result| &result.probe[..]).collect();
        let noisy = (!noisy.is_empty())
            .then(|| format!("{name} is too noisy to trust small differences in {}.", noisy.join(", ")));
        noisy
            .into_iter()
            .chain(run.skipped.iter().map(move |one| format!("{name} lacks {}: {}", one.probe, one.reason)))
    });
    body.list("Cautions", Text, doubts.collect());
    let title = if is_alone { "The machine".to_owned() } else { format!("The machine of {}", runs[0].0) };
    fingerprint::add(body, &title, &first.fingerprint);
}

pub fn alone(name: &str, run: &Run) -> Section {
    let shown = |result: &ProbeResult| format!("{} {}", number(result.quiet_ns), run.method.unit());
    let (first, probes) = (&run.results[0], many(run.results.len() as f64, "call"));
    let headline =
        format!("{probes} measured: {} takes {} ({}).", first.probe, shown(first), basis(run.method).words());
    let mut section = Section::new("Latency of system calls", None, &headline);
    let bars = run.results.iter().map(|result| Bar {
        interval: result.interval_ns,
        ..Bar::new(&result.probe, Series::Main, result.quiet_ns, shown(result))
    });
    let caption = "In the machine's calmest moments. Whiskers are 95% intervals, over fresh processes.";
    section.body.figure("Cost of each call", basis(run.method), caption, ranking(bars.collect()));
    add_details(&mut section.body, &[(name, run)]);
    section
}

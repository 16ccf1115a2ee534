//! `bench`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use systoll_measure::bench::{self, ProbeList, ProbeSet};
use systoll_measure::campaign;
use systoll_measure::results::{Method, ProbeResult, Run};
use systoll_stats::Histogram;
use systoll_store::check_writable;
use systoll_text::units::figure;
use systoll_text::{printable, table};

use crate::output::{Exit, Output, pasted};
use crate::probes::ProbeFlags;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Time system calls, so that a small change can be trusted. Needs no root.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    probes: ProbeFlags,
    /// Save the result here, for `systoll compare`.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Describe the probes and the sets, and run nothing.
    #[arg(long)]
    list: bool,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    if args.list {
        output.show(&bench::list(), list_text)?;
        return Ok(Exit::Fine);
    }
    let plan = args.probes.plan(Method::Timed)?;
    let file = args.output.as_deref().filter(|path| *path != Path::new("-"));
    if let Some(file) = file {
        check_writable(file)?;
        campaign::check_is_spared(file)?;
    }
    let run = plan.run(Method::Timed, &|done, total| output.progress("timing", done, total))?;
    run.warn_of_doubts(output);
    file.iter().try_for_each(|file| systoll_store::save(file, &run))?;
    let output = Output { json: output.json || args.output.is_some() && file.is_none(), ..*output };
    let next = file.map(|file| {
        format!(
            "Next: after a change, save another, and run `systoll compare {} OTHER`.\n",
            pasted(&file.to_string_lossy())
        )
    });
    output.show_stored(&run, |run| text(run, output.verbose) + &next.unwrap_or_default())?;
    Ok(Exit::Fine)
}

fn list_text(list: &ProbeList) -> String {
    let probes = list.probes.iter().map(|one| format!("{:23}{}\n", one.probe, one.about));
    let sets = list.sets.iter().map(|ProbeSet { name, probes }| match probes.len() == list.probes.len() {
        true => vec![name.to_string(), "every probe".to_owned()],
        false => vec![name.to_string(), probes.iter().map(|probe| probe.name()).collect::<Vec<_>>().join(" ")],
    });
    String::from_iter(probes) + "\nSets\n" + &systoll_text::aligned(&Vec::from_iter(sets), 0..0)
}

fn bars(histogram: &Histogram) -> String {
    let most = histogram.counts.iter().copied().max().unwrap_or(0).max(1);
    histogram
        .counts
        .iter()
        .map(|count| if *count == 0 { ' ' } else { BARS[(count * BARS.len()).div_ceil(most) - 1] })
        .collect()
}

fn rows(run: &Run, heading: &[&str], cells: impl Fn(&ProbeResult) -> Vec<String>) -> String {
    let body = run.results.iter().map(|result| [result.probe.clone()].into_iter().chain(cells(result)).collect());
    table(&[heading.iter().map(ToString::to_string).collect()].into_iter().chain(body).collect::<Vec<_>>())
}

pub fn text(run: &Run, is_verbose: bool) -> String {
    let mut text = rows(run, &["ns a call", "quiet", "95% interval", "min", "mean", "median", "max"], |result| {
        let interval =
            result.interval_ns.map_or(String::new(), |[low, high]| format!("{} to {}", figure(low), figure(high)));
        let spread = [result.min_ns, result.mean_ns, result.median_ns, result.max_ns].map(figure);
        [figure(result.quiet_ns), interval].into_iter().chain(spread).collect()
    });
    if is_verbose {
        text += "\n";
        text += &rows(run, &["batches, ns", "from", "histogram", "to"], |ProbeResult { histogram, .. }| {
            vec![figure(histogram.from_ns), bars(histogram), figure(histogram.to_ns)]
        });
    }
    let or_dash = |value: Option<f64>| value.map_or("-".to_owned(), figure);
    if run.results.iter().any(|result| result.tails.is_some()) {
        text += "\n";
        text += &rows(run, &["single calls, ns", "calls", "p50", "p99", "p99.9", "max"], |result| {
            let cells = result.tails.iter().flat_map(|tails| {
                [
                    tails.calls.to_string(),
                    figure(tails.p50_ns),
                    or_dash(tails.p99_ns),
                    or_dash(tails.p999_ns),
                    figure(tails.max_ns),
                ]
            });
            cells.collect()
        });
    }
    let counters: BTreeSet<&str> =
        run.results.iter().flat_map(|result| result.counters_per_call.keys()).map(String::as_str).collect();
    if !counters.is_empty() {
        text += "\n";
        text += &rows(
            run,
            &["counters a call"].into_iter().chain(counters.iter().copied()).collect::<Vec<_>>(),
            |result| counters.iter().map(|name| or_dash(result.counters_per_call.get(*name).copied())).collect(),
        );
    }
    text += "\n";
    text.extend(run.counters_missing.iter().map(|missing| format!("{missing}\n")));
    let running_share = run.results.iter().map(|result| result.counters_running_share).fold(1.0, f64::min);
    if running_share < 0.99 {
        text += &format!(
            "Counters were shared with other users and are scaled up, from as little as {:.0}% of the time.\n",
            100.0 * running_share
        );
    }
    let machine =
        format!("{}, Linux {}", run.fingerprint.cpu_name(), run.fingerprint.kernel.release.as_deref().unwrap_or("?"));
    text + &format!(
        "Timed in batches, in {} fresh processes a probe, on CPU {} of {}.\n\
         \"quiet\" is the time while nothing else slowed the core, and is what `systoll compare` compares.\n",
        run.results[0].processes.len(),
        run.cpu,
        printable(&machine)
    )
}

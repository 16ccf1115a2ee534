//! `audit cache`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use systoll_measure::Probe;
use systoll_observe::cache::{AddressSource, CacheAnalysis, Request, Sweep};
use systoll_rules::cache::{Geometry, Placement};
use systoll_text::units::figure;
use systoll_text::{counted, table};

use super::consent::Consent;
use crate::output::{Exit, Output};

const MOST_SETS_DRAWN: usize = 64;
const MOST_LINES_DRAWN: u64 = 60;
const BAR_WIDTH: f64 = 40.0;

/// Show how the exit list's entries fall into the sets of the L1 cache, and what that costs.
#[derive(clap::Args)]
#[command(after_help = "Exits 3 if the real addresses could not be found.")]
pub struct Args {
    /// Load these, as one set, in a confined trial where audit is unused [default: look at the loaded rules]
    #[arg(group = "timing")]
    rules: Vec<PathBuf>,
    /// Load them so many times, and correlate the time with the placement.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000), requires = "rules", conflicts_with = "sweep")]
    reloads: Option<u16>,
    /// Time growing lists in a trial, and find the cliff.
    #[arg(long, group = "timing")]
    sweep: bool,
    /// Model this CPU's cache and not this machine's.
    #[arg(long = "cpu-model", value_name = "MODEL", value_parser = PossibleValuesParser::new(Geometry::KNOWN.map(|known| known.0)).try_map(geometry_of))]
    cpu: Option<Geometry>,
    /// The call whose walk it is. One with a number above 127 reads two lines of each entry.
    #[arg(long, value_name = "CALL", default_value = "getpid", value_parser = PossibleValuesParser::new(["getpid", "futex", "read", "write"]).try_map(|name| crate::probes::one(&name)))]
    call: Probe,
    /// Go on past lines that auditctl refuses, as its -i does.
    #[arg(long, requires = "rules")]
    keep_going: bool,
    #[command(flatten)]
    consent: Consent,
}

fn geometry_of(name: String) -> Result<Geometry, &'static str> {
    Geometry::KNOWN.iter().find(|known| known.0 == name).map(|known| known.1).ok_or("unknown CPU")
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let (keep_going, loads) = (args.keep_going, args.reloads.map_or(1, usize::from));
    let request =
        Request { sweeps: args.sweep, files: &args.rules, keep_going, loads, geometry: args.cpu, probe: args.call };
    let consent = |what: &str, permit: &_| args.consent.is_given(what, permit, output);
    let Some(analysis) = CacheAnalysis::run(&request, consent, output)? else { return Ok(Exit::Fine) };
    output.show(&analysis, text)?;
    Ok(if analysis.addresses_from == AddressSource::Modelled { Exit::Undecided } else { Exit::Fine })
}

/// A line for each set in use: `#` within its ways, `!` beyond them.
fn drawing(placement: &Placement, ways: u64) -> String {
    let used = placement.populations.iter().enumerate().filter(|(_, lines)| **lines > 0);
    let row = |(set, lines): (usize, &u64)| {
        let (within, beyond) = ((*lines).min(ways) as usize, lines.saturating_sub(ways).min(MOST_LINES_DRAWN) as usize);
        let (within, beyond, width) = ("#".repeat(within), "!".repeat(beyond), ways as usize);
        format!("  set {set:>3} {lines:>4}  {within:.<width$}|{beyond}\n")
    };
    let more =
        used.clone().count().checked_sub(MOST_SETS_DRAWN + 1).map(|more| format!("  and {} more sets\n", more + 1));
    used.take(MOST_SETS_DRAWN).map(row).chain(more).collect()
}

fn loads_text(CacheAnalysis { loads, correlations, .. }: &CacheAnalysis) -> String {
    let has_counters = loads.iter().all(|load| load.l1d_misses_per_call.is_some());
    let heading = ["load", "spread", "predicted misses", "rules, timed", "L1d misses"];
    let mut rows = vec![heading.iter().take(4 + usize::from(has_counters)).map(ToString::to_string).collect()];
    for (number, load) in (1..).zip(loads) {
        let Placement { cacheline_spread, predicted_misses, .. } = load.placement;
        let (spread, time) = (format!("{cacheline_spread:.2}"), format!("{} ns", figure(load.timed_rule_ns)));
        let cells = [number.to_string(), spread, predicted_misses.to_string(), time];
        rows.push(cells.into_iter().chain(load.l1d_misses_per_call.map(figure)).collect());
    }
    let mut text = format!("\n{}", table(&rows));
    for one in correlations {
        let interval = one.interval.map_or(String::new(), |[low, high]| format!(" (95%: {low:.2} to {high:.2})"));
        let r =
            one.r.map_or("none; too few loads, or one side never varied".to_owned(), |r| format!("{r:.2}{interval}"));
        text += &format!("Pearson's r of time with {}: {r}\n", one.with.replace('_', " "));
    }
    text + if has_counters { "" } else { "This CPU shows no counter of L1d misses.\n" }
}

fn sweep_text(sweep: &Sweep) -> String {
    let most_ns = sweep.steps.iter().map(|step| step.timed_rule_ns).fold(1.0, f64::max);
    let mut text = "\nentries  rules, timed  predicted misses\n".to_owned();
    for step in &sweep.steps {
        let bar = "#".repeat((BAR_WIDTH * step.timed_rule_ns / most_ns) as usize);
        text += format!("{:>7}  {:>9.0} ns  {:>16.0}  {bar}", step.entries, step.timed_rule_ns, step.predicted_misses)
            .trim_end();
        text.push('\n');
    }
    text += &sweep.cliff.map_or("\nThe times show no cliff.\n".to_owned(), |cliff| {
        format!(
            "\nThe cliff is at {} entries: an entry costs {:.1} ns before it and {:.1} ns after.\n",
            cliff.entries, cliff.ns_per_entry_before, cliff.ns_per_entry_after
        )
    });
    text + &sweep.predicted_range.map_or("The populations predict none: no set fills.\n".to_owned(), |[first, last]| {
        format!("The populations predict it between {first} entries, when the first set is full, and {last}, when all overflow.\n")
    })
}

fn text(analysis: &CacheAnalysis) -> String {
    let Geometry { sets, ways, line_bytes } = analysis.cache;
    let from = match analysis.addresses_from {
        AddressSource::Kcore => "Addresses are from /proc/kcore",
        AddressSource::Tracepoint => "Addresses are from the kmalloc tracepoint",
        AddressSource::Both => "/proc/kcore and the kmalloc tracepoint agree on the addresses",
        AddressSource::Modelled => "Entries are modelled as evenly spread, which is the best case",
    };
    let mut text = format!("L1d cache of {sets} sets, {ways} ways and lines of {line_bytes} bytes. {from}.\n");
    if let Some(placement) = &analysis.placement {
        text += &format!(
            "\n{}\nThe exit list has {} entries, which can start in {} of the sets. Their cacheline spread is {:.2}.\n\
             With {} overfull, {}'s walk should miss {} times (modelled).\n",
            drawing(placement, ways),
            placement.entries,
            placement.reachable_sets,
            placement.cacheline_spread,
            counted(placement.overfull_sets, "set"),
            analysis.call,
            placement.predicted_misses
        );
    }
    text.extend(analysis.loads.first().map(|_| loads_text(analysis)));
    text.extend(analysis.sweep.as_ref().map(sweep_text));
    text + &crate::output::paragraphs(&analysis.notes)
}

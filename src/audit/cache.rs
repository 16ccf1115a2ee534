//! `audit cache`.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::{Value, json};
use systoll_measure::loaded::Loaded;
use systoll_measure::trial::{self, Availability, Permit};
use systoll_measure::{Probe, addresses, bench, fingerprint};
use systoll_observe::cache::{self, Found, Lens, Load, SWEEPS, Sweep};
use systoll_rules::cache::{Geometry, Placement};
use systoll_rules::describe::counted;
use systoll_rules::rule::Rule;
use systoll_units::figure;

use super::consent::Consent;
use super::input;
use super::staged::Staged;
use super::target::TargetFlags;
use crate::output::{Exit, Output, table};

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
    #[arg(long, alias = "loads", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000), requires = "rules", conflicts_with = "sweep")]
    reloads: Option<u16>,
    /// Time growing lists in a trial, and find the cliff.
    #[arg(long, group = "timing")]
    sweep: bool,
    /// Model this CPU's cache and not this machine's.
    #[arg(long = "cpu-model", alias = "cpu", value_name = "MODEL", value_parser = PossibleValuesParser::new(Geometry::KNOWN.map(|known| known.0)).try_map(geometry_of))]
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

struct Report {
    found: Found,
    placement: Option<Placement>,
    loads: Vec<Load>,
    sweep: Option<Sweep>,
    notes: Vec<String>,
}

impl Report {
    fn of(found: Found, placement: Option<Placement>, notes: Vec<String>) -> Report {
        Report { found, placement, loads: Vec::new(), sweep: None, notes }
    }

    fn modelled(lens: &Lens, entries: usize, reason: &anyhow::Error) -> Report {
        Report::of(Found::Modelled, Some(lens.if_even(entries)), vec![format!("No addresses: {reason:#}.")])
    }
}

fn permit() -> anyhow::Result<Permit> {
    match trial::availability()? {
        Availability::Free(permit) => Ok(permit),
        Availability::InUse { reason, .. } => Err(anyhow!("audit is in use here ({reason}), so no trial can run")),
    }
}

fn of_loaded_rules(lens: &Lens) -> anyhow::Result<Report> {
    let rules =
        Loaded::read().context("the loaded rules are only shown to root; name a rule file to model its list")?.rules();
    let entries = rules.map(|rules| rules.iter().filter(|rule| rule.is_on_exit_list()).count());
    anyhow::ensure!(entries != Some(0), "the exit list is empty here; name rules to try in a trial, or pass --sweep");
    match lens.of_loaded_rules() {
        Ok(placement) => Ok(Report::of(Found::Kcore, Some(placement), Vec::new())),
        Err(reason) => entries.map(|entries| Report::modelled(lens, entries, &reason)).ok_or(reason),
    }
}

/// `None` after a dry run.
fn investigate(args: &Args, lens: &Lens, cpu: usize, output: &Output) -> anyhow::Result<Option<Report>> {
    let progress = |done, total| output.progress("timing", done, total);
    if args.sweep {
        let (permit, longest) = (permit()?, lens.sweep_lengths().pop().unwrap_or_default());
        if !args.consent.is_given(&format!("grow a list to {longest} rules {SWEEPS} times"), &permit, output)? {
            return Ok(None);
        }
        let tried = lens.sweep(permit, cpu, &progress)?;
        return Ok(Some(Report { sweep: Some(tried.result), ..Report::of(tried.found, None, tried.notes) }));
    } else if args.rules.is_empty() {
        return of_loaded_rules(lens).map(Some);
    }
    let (sources, target) = input::read_sets(&args.rules, &TargetFlags::this_machine())?;
    let staged = Staged::of(vec![input::join(sources)?], &target, args.keep_going)?;
    input::warn_of_refusals(&staged.loads[0], output);
    let rules: Vec<Rule> = staged.loads[0].set.rules().cloned().collect();
    let permit = match permit() {
        Ok(permit) => permit,
        Err(reason) => {
            return Ok(Some(Report::modelled(
                lens,
                rules.iter().filter(|rule| rule.is_on_exit_list()).count(),
                &reason,
            )));
        }
    };
    let loads = args.reloads.map_or(1, usize::from);
    let deed = if loads == 1 { "load the set once".to_owned() } else { format!("load the set {loads} times") };
    if !args.consent.is_given(&deed, &permit, output)? {
        return Ok(None);
    }
    let tried = lens.reload((permit, &staged.stage, cpu), &rules, loads, &progress)?;
    let first = tried.result.first().map(|load| load.placement.clone());
    Ok(Some(Report { loads: tried.result, ..Report::of(tried.found, first, tried.notes) }))
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let cpu = bench::choose_cpu(None)?;
    let own = addresses::l1d_geometry(&fingerprint::take("/".as_ref(), cpu, None));
    let geometry =
        args.cpu.or(own).context("this machine does not describe its L1 data cache; name a CPU with --cpu-model")?;
    let lens = Lens::new(geometry, args.call)?;
    let Some(mut report) = investigate(args, &lens, cpu, output)? else { return Ok(Exit::Fine) };
    if own != Some(geometry) && (report.sweep.is_some() || !report.loads.is_empty()) {
        report.notes.push("The times are this machine's; only the sets and misses are for the other cache.".to_owned());
    }
    if lens.layout.is_none() && report.found != Found::Modelled {
        report.notes.push("This kernel has no BTF, so an entry is taken to be laid out as usual.".to_owned());
    }
    output.result(|| to_json(&report, &lens), || text(&report, &lens))?;
    Ok(if report.found == Found::Modelled { Exit::Undecided } else { Exit::Fine })
}

fn to_json(report: &Report, lens: &Lens) -> Value {
    json!({
        "addresses_from": report.found,
        "cache": lens.geometry,
        "call": lens.probe,
        "placement": report.placement,
        "loads": report.loads,
        "correlations": if report.loads.len() > 1 { cache::links(&report.loads) } else { Vec::new() },
        "sweep": report.sweep,
        "notes": report.notes,
    })
}

/// A line for each set in use: `#` within its ways, `!` beyond them.
fn drawing(placement: &Placement, ways: u64) -> String {
    let used = placement.populations.iter().enumerate().filter(|(_, lines)| **lines > 0);
    let row = |(set, lines): (usize, &u64)| {
        let (within, beyond) = ((*lines).min(ways) as usize, lines.saturating_sub(ways).min(MOST_LINES_DRAWN) as usize);
        format!(
            "  set {set:>3} {lines:>4}  {:.<width$}|{}\n",
            "#".repeat(within),
            "!".repeat(beyond),
            width = ways as usize
        )
    };
    let more =
        used.clone().count().checked_sub(MOST_SETS_DRAWN + 1).map(|more| format!("  and {} more sets\n", more + 1));
    used.take(MOST_SETS_DRAWN).map(row).chain(more).collect()
}

fn loads_text(loads: &[Load]) -> String {
    let has_counters = loads.iter().all(|load| load.l1d_misses_per_call.is_some());
    let heading = ["load", "spread", "predicted misses", "rules, timed", "L1d misses"];
    let mut rows = vec![heading.iter().take(4 + usize::from(has_counters)).map(ToString::to_string).collect()];
    for (number, load) in (1..).zip(loads) {
        let Placement { cacheline_spread, predicted_misses, .. } = load.placement;
        let cells = [
            format!("{number}"),
            format!("{cacheline_spread:.2}"),
            predicted_misses.to_string(),
            format!("{} ns", figure(load.timed_rule_ns)),
        ];
        rows.push(cells.into_iter().chain(load.l1d_misses_per_call.map(figure)).collect());
    }
    let mut text = format!("\n{}", table(&rows));
    for link in cache::links(loads).iter().filter(|_| loads.len() > 1) {
        let interval = link.interval.map_or(String::new(), |[low, high]| format!(" (95%: {low:.2} to {high:.2})"));
        let r =
            link.r.map_or("none; too few loads, or one side never varied".to_owned(), |r| format!("{r:.2}{interval}"));
        text += &format!("Pearson's r of time with {}: {r}\n", link.with.replace('_', " "));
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

fn text(report: &Report, lens: &Lens) -> String {
    let Geometry { sets, ways, line_bytes } = lens.geometry;
    let from = match report.found {
        Found::Kcore => "Addresses are from /proc/kcore",
        Found::Tracepoint => "Addresses are from the kmalloc tracepoint",
        Found::Both => "/proc/kcore and the kmalloc tracepoint agree on the addresses",
        Found::Modelled => "Entries are modelled as evenly spread, which is the best case",
    };
    let mut text = format!("L1d cache of {sets} sets, {ways} ways and lines of {line_bytes} bytes. {from}.\n");
    if let Some(placement) = &report.placement {
        text += &format!(
            "\n{}\nThe exit list has {} entries, which can start in {} of the sets. Their cacheline spread is {:.2}.\n\
             With {} overfull, {}'s walk should miss {} times (modelled).\n",
            drawing(placement, ways),
            placement.entries,
            placement.reachable_sets,
            placement.cacheline_spread,
            counted(placement.overfull_sets, "set"),
            lens.probe,
            placement.predicted_misses
        );
    }
    text.extend(report.loads.first().map(|_| loads_text(&report.loads)));
    text.extend(report.sweep.as_ref().map(sweep_text));
    text + &crate::output::paragraphs(&report.notes)
}

//! `dive diff`.

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::json;
use systoll_observe::dive::Trace;
use systoll_observe::dive::diff::{Change, Diff, Kind, Side};
use systoll_rules::source::printable;
use systoll_units::{figure, time};

use crate::output::{Exit, Output, aligned, cells, paragraphs};

const CHANGES_SHOWN: usize = 25;
const ROOTS_SHOWN: usize = 5;
const CALLERS_SHOWN: usize = 3;

/// Say which calls appeared, vanished or slowed between two saved traces.
#[derive(clap::Args)]
#[command(after_help = "Exits 1 if they differ.")]
pub struct Args {
    /// The trace from before.
    a: PathBuf,
    /// The trace to compare with it.
    b: PathBuf,
    /// Only the calls of this function or syscall, from wherever they were made.
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// The least change of a time or a count that is reported.
    #[arg(long, value_name = "PERCENT", default_value = "25%", value_parser = share)]
    min_change: f64,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse::<f64>().ok().filter(|percent| (0.0..1e9).contains(percent));
    percent.map(|percent| percent / 100.0).ok_or("give a percentage, such as 25%")
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let open = |path: &PathBuf| -> anyhow::Result<Trace> {
        let trace = super::open(path, args.function.as_deref(), None)?.0;
        ensure!(!trace.calls.is_empty(), "{}: it has no calls", path.display());
        Ok(trace)
    };
    let traces = [open(&args.a)?, open(&args.b)?];
    let diff = Diff::between(&traces[0], &traces[1], args.min_change);
    let of_side =
        |(side, trace): (&str, &Trace)| trace.notes.iter().map(|note| format!("{side}: {note}")).collect::<Vec<_>>();
    let notes: Vec<String> = ["A", "B"].into_iter().zip(&traces).flat_map(of_side).collect();
    let json = || {
        json!({
            "verdict": if diff.is_same() { "same" } else { "different" },
            "roots": diff.roots,
            "changes": diff.changes,
            "inflation": traces.each_ref().map(Trace::inflation),
            "notes": notes,
        })
    };
    output.result(json, || text(&diff, &traces) + &paragraphs(&notes))?;
    Ok(if diff.is_same() { Exit::Fine } else { Exit::Different })
}

fn row(change: &Change) -> Vec<String> {
    let (word, amount): (_, fn(Side) -> String) = match change.change {
        Kind::Appeared => ("appeared", |side| time(side.total_ns)),
        Kind::Vanished => ("vanished", |side| time(side.total_ns)),
        Kind::Slower => ("slower", |side| time(side.own_ns)),
        Kind::Faster => ("faster", |side| time(side.own_ns)),
        Kind::MoreCalls => ("more calls", |side| format!("{}×", figure(side.calls))),
        Kind::FewerCalls => ("fewer calls", |side| format!("{}×", figure(side.calls))),
        Kind::Inlined => ("inlined", |side| format!("{}×", figure(side.calls))),
    };
    let hidden = change.callers.len().saturating_sub(CALLERS_SHOWN);
    let callers = (hidden > 0).then_some("…").into_iter().chain(change.callers[hidden..].iter().map(String::as_str));
    let mut path = callers.chain([&change.name[..]]).collect::<Vec<_>>().join(" > ");
    path.extend(
        (!change.callees.is_empty())
            .then(|| format!(" (with {})", change.callees[..change.callees.len().min(3)].join(", "))),
    );
    let gain = format!("{}{}", if change.gained_ns > 0.0 { "+" } else { "" }, time(change.gained_ns));
    let [a, b] = [change.a, change.b].map(|side| side.map_or("-".to_owned(), amount));
    vec![format!("  {word}{}", if change.rare { ", rare" } else { "" }), a, b, gain, printable(&path)]
}

fn text(diff: &Diff, traces: &[Trace; 2]) -> String {
    let mut text = String::new();
    for root in diff.roots.iter().take(ROOTS_SHOWN) {
        let ([a, b], [from, to]) = (root.invocations, root.mean_ns.map(time));
        text += &format!(
            "{}: {from} in A ({a} invocations), {to} in B ({b}), timed under tracing.\n",
            printable(&root.name)
        );
    }
    if !diff.changes.is_empty() {
        let heading = cells(["for each invocation", "A", "B", "change", "call"]);
        let rows: Vec<_> = [heading].into_iter().chain(diff.changes.iter().take(CHANGES_SHOWN).map(row)).collect();
        text += &format!("\n{}", aligned(&rows, 1..4));
        if let more @ 1.. = diff.changes.len().saturating_sub(CHANGES_SHOWN) {
            text += &format!("{more} smaller changes are hidden; --json lists all.\n");
        }
    }
    text += if diff.is_same() { "\nThe common paths are the same, and no change in time is shown.\n" } else { "\n" };
    if diff
        .changes
        .iter()
        .any(|change| matches!(change.change, Kind::Slower | Kind::Faster) && change.interval_ns.is_none())
    {
        text += "Some times rest on a single call, and may be noise.\n";
    }
    if let [Some(a), Some(b)] = traces.each_ref().map(Trace::inflation) {
        text += &format!(
            "Tracing makes up an estimated {} of an invocation in A ({} calls) and {} in B ({}), so a path with more calls looks dearer than it is.\n",
            time(a.added_ns),
            figure(a.traced_calls),
            time(b.added_ns),
            figure(b.traced_calls)
        );
    }
    text
}

//! `dive diff`.

use std::path::PathBuf;

use anyhow::ensure;
use systoll_observe::dive::Trace;
use systoll_observe::dive::diff::{Change, ChangeKind, Diff, PerInvocation};
use systoll_rules::prove::Verdict;
use systoll_text::units::{figure, time};
use systoll_text::{aligned, printable};

use crate::following::headed;
use crate::output::{Exit, Output, paragraphs};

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
        let trace = Trace::open(path, args.function.as_deref(), None)?.0;
        ensure!(!trace.calls.is_empty(), "{}: it has no calls", path.display());
        Ok(trace)
    };
    let diff = Diff::between(&open(&args.a)?, &open(&args.b)?, args.min_change);
    output.show(&diff, text).map(|()| diff.verdict.into())
}

fn row(change: &Change) -> Vec<String> {
    let amount = |side: PerInvocation| match change.change {
        ChangeKind::Appeared | ChangeKind::Vanished => time(side.total_ns),
        ChangeKind::Slower | ChangeKind::Faster => time(side.own_ns),
        ChangeKind::MoreCalls | ChangeKind::FewerCalls | ChangeKind::Inlined => format!("{}×", figure(side.calls)),
    };
    let hidden = change.callers.len().saturating_sub(CALLERS_SHOWN);
    let callers = (hidden > 0).then_some("…").into_iter().chain(change.callers[hidden..].iter().map(String::as_str));
    let mut path = callers.chain([&change.name[..]]).collect::<Vec<_>>().join(" > ");
    if !change.callees.is_empty() {
        path += &format!(" (with {})", change.callees[..change.callees.len().min(3)].join(", "));
    }
    let gain = format!("{}{}", if change.gained_ns > 0.0 { "+" } else { "" }, time(change.gained_ns));
    let [a, b] = [change.a, change.b].map(|side| side.map_or("-".to_owned(), amount));
    vec![format!("  {}", change.in_words()), a, b, gain, printable(&path)]
}

fn text(diff: &Diff) -> String {
    let mut text = String::new();
    for root in diff.roots.iter().take(ROOTS_SHOWN) {
        let (name, [a, b]) = (printable(&root.name), root.invocations);
        let [from, to] = root.mean_ns.map(|ns| ns.map_or("?".to_owned(), time));
        text += &format!("{name}: {from} in A ({a} invocations), {to} in B ({b}), timed under tracing.\n");
    }
    if !diff.changes.is_empty() {
        let rows = headed(
            ["for each invocation", "A", "B", "change", "call"],
            diff.changes.iter().take(CHANGES_SHOWN).map(row),
        );
        text += &format!("\n{}", aligned(&rows, 1..4));
        if let more @ 1.. = diff.changes.len().saturating_sub(CHANGES_SHOWN) {
            text += &format!("{more} smaller changes are hidden; --json lists all.\n");
        }
    }
    text += if diff.verdict == Verdict::Same {
        "\nThe common paths are the same, and no change in time is shown.\n"
    } else {
        "\n"
    };
    let mut timed = diff.changes.iter().filter(|one| matches!(one.change, ChangeKind::Slower | ChangeKind::Faster));
    if timed.any(|change| change.interval_ns.is_none()) {
        text += "Some times rest on a single call, and may be noise.\n";
    }
    if let [Some(a), Some(b)] = diff.inflation {
        let [(added_a, calls_a), (added_b, calls_b)] = [a, b].map(|one| (time(one.added_ns), figure(one.traced_calls)));
        text += &format!(
            "Tracing makes up an estimated {added_a} of an invocation in A ({calls_a} calls) and {added_b} in B ({calls_b}), so a path with more calls looks dearer than it is.\n"
        );
    }
    text + &paragraphs(&diff.notes)
}

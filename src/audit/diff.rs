//! `audit diff`.

use std::path::PathBuf;

use systoll_audit::diff::{Diff, Request};
use systoll_rules::prove::Verdict;
use systoll_text::printable;

use super::flags::{GuardFlags, ReadingFlags};
use super::meaning::{self, MAYBE_MORE};
use super::target::TargetFlags;
use super::upgrade::{self, UpgradeFlags};
use crate::output::{Exit, Output, indented, paragraphs};

/// Prove that two rule sets log the same, or one set before and after an upgrade; or show an event that tells them apart.
#[derive(clap::Args)]
#[command(after_help = "Exits 0 if they are the same, 1 if different, 3 if undecided.")]
pub struct Args {
    /// A file, a folder, - for standard input, or loaded: for the kernel's.
    a: PathBuf,
    /// The set to compare it with.
    #[arg(required_unless_present = "upgrade")]
    b: Option<PathBuf>,
    /// Ask only whether B logs every event that the baseline A does. Keys, and whatever B adds, do not count.
    #[arg(long)]
    covers: bool,
    /// Answer for both sets with any of these rules added, as an agent would add them.
    #[arg(long, value_name = "RULES", conflicts_with = "covers")]
    foreign: Vec<PathBuf>,
    #[command(flatten)]
    reading: ReadingFlags,
    #[command(flatten)]
    guard: GuardFlags,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    upgrade: UpgradeFlags,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let Some(b) = args.b.clone() else {
        return upgrade::run(&args.a, args.reading.keep_going, &args.target, &args.upgrade, output);
    };
    let request = Request {
        sets: [args.a.clone(), b],
        covers: args.covers,
        foreign: &args.foreign,
        keep_going: args.reading.keep_going,
        policy: args.guard.unchecked(),
    };
    let result = request.run(&args.target.host()?, output)?;
    output.show(&result, |result| text(result, args.covers)).map(|()| result.meaning.verdict.into())
}

fn text(Diff { meaning, target, assumptions, notes, .. }: &Diff, asks_for_cover: bool) -> String {
    let text = match meaning.verdict {
        Verdict::Same => format!(
            "{} on {target}.\nThe proof assumes that {}.\n",
            if asks_for_cover { "Covered: B logs every event that A does" } else { "Same: A and B log the same" },
            printable(&assumptions.join("; "))
        ),
        Verdict::Different => format!(
            "{}, on {target}.\n{}\n{}",
            if asks_for_cover { "Not covered" } else { "Different" },
            meaning::differences(&meaning.differences, &meaning.mismatches),
            if meaning.truncated { MAYBE_MORE } else { "" }
        ),
        Verdict::Undecided => format!(
            "Undecided, on {target}.{}\n{}",
            if asks_for_cover { "" } else { " `systoll audit verify` can put it to a real kernel." },
            indented(2, &meaning.doubts)
        ),
    };
    text + &paragraphs(notes)
}

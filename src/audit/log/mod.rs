//! `audit log`.

mod changes;
mod summary;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use systoll_audit::log::Request;
use systoll_log::Interval;
use systoll_log::result::Summary;

use super::flags::ReadingFlags;
use super::target::TargetFlags;
use crate::output::{Exit, Output, paragraphs};
use crate::times::moment;

/// Say which rule fills the log, what other rules would have done to it, and what could be cut.
#[derive(clap::Args)]
#[command(after_help = "It changes no file. With --replay it exits 1 on a loss, and 3 if the log cannot rule one out.")]
pub struct Args {
    /// Logs, gzipped or not, folders of them, or - for standard input [default: the target's audit.log and its rotations]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// The rules under which the log was written [default: for the target's own log, those that it loads at boot]
    #[arg(long, value_name = "RULES")]
    rules: Vec<PathBuf>,
    /// Count the events that this other set would have kept, lost or given another key.
    #[arg(long, value_name = "RULES")]
    replay: Vec<PathBuf>,
    /// Give the few changes that would cut the most.
    #[arg(long)]
    suggest: bool,
    /// Suggest nothing that hides an event which these rules log.
    #[arg(long, value_name = "RULES", requires = "suggest")]
    baseline: Vec<PathBuf>,
    /// Leave out earlier events: 2026-12-30, '2026-12-30 14:00', yesterday, or 2h or 7d for so long ago.
    #[arg(long, value_name = "TIME", value_parser = moment, allow_hyphen_values = true)]
    since: Option<i64>,
    /// Leave out the events from this time on.
    #[arg(long, value_name = "TIME", value_parser = moment, allow_hyphen_values = true)]
    until: Option<i64>,
    /// The rows to show of each list. JSON has up to 1,000.
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// Also save the result here, for `systoll compare` and `systoll report`.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    reading: ReadingFlags,
    #[command(flatten)]
    target: TargetFlags,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let Args { logs, rules, replay, baseline, suggest, since, until, .. } = args;
    ensure!(since.zip(*until).is_none_or(|(since, until)| since < until), "--since must be earlier than --until");
    let file = args.output.as_deref().filter(|path| *path != Path::new("-"));
    file.map(systoll_store::check_writable).transpose()?;
    let (interval, keep_going) = (Interval { since: *since, until: *until }, args.reading.keep_going);
    let request = Request { logs, rules, replay, baseline, suggest: *suggest, keep_going, interval };
    let summary = request.run(&args.target.host()?, output)?;
    output.deliver(&summary, args.output.as_deref(), |summary| text(summary, args.top as usize, output.verbose))?;
    Ok(summary.replay_verdict().map_or(Exit::Fine, |(verdict, _)| verdict.into()))
}

fn text(result: &Summary, top: usize, is_verbose: bool) -> String {
    let mut parts = changes::replay(result, top, is_verbose);
    parts.insert(parts.len().min(1), summary::heading(result));
    if result.replay.is_none() || result.suggestions.is_some() {
        parts.extend(summary::by_rule(result, top));
    }
    if result.replay.is_none() && result.suggestions.is_none() {
        parts.extend(summary::details(result, top, is_verbose));
    }
    parts.extend(changes::suggestions(result, is_verbose));
    parts.extend((!result.notes.is_empty()).then(|| paragraphs(&result.notes)));
    parts.extend(summary::next_step(result).map(|step| format!("Next: {step}.\n")));
    parts.join("\n")
}

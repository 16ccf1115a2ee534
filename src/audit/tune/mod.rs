//! `audit tune`.

mod text;

use std::path::PathBuf;

use systoll_audit::tune::{self, Request};
use systoll_rules::passes::Pass;

use super::flags::{GuardFlags, KeepFlags, ReadingFlags};
use super::live::LiveFlags;
use super::target::TargetFlags;
use crate::output::{Exit, Output};
use crate::words::one_of;

/// Rewrite a rule set into a cheaper one, and prove that it logs the same.
#[derive(clap::Args)]
pub struct Args {
    /// Files, folders (read as augenrules reads them) or - for standard input, as one set [default: /etc/audit/rules.d]
    rules: Vec<PathBuf>,
    /// Write the tuned rules here, as a plain file that loads wherever its source does; - is standard output. Without this, only report.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write each source rule with the tuned rules that cover it: as CSV if the name ends in .csv, else as Markdown.
    #[arg(long, value_name = "FILE")]
    map: Option<PathBuf>,
    /// Write an approval bundle in this folder: the tuned rules, the map, and the hashes of all that they rest on.
    /// It is checked at each load, so it can rely on more than a plain file, and saves more.
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    reading: ReadingFlags,
    /// Use the perm classes of the target's kernel alone. Cheaper for stat, but to be tuned again for a newer kernel.
    #[arg(long)]
    only_this_kernel: bool,
    /// Accept a rewrite or a guard that makes some calls a little dearer, where others gain more by it.
    #[arg(long)]
    allow_dearer: bool,
    /// Tune for the calls and the credentials in this result of `systoll bill`, and not for the usual hot calls.
    #[arg(long, value_name = "FILE")]
    workload: Option<PathBuf>,
    /// Switch these passes off.
    #[arg(long, value_name = "PASSES", value_delimiter = ',', value_parser = one_of(Pass::ALL, Pass::word))]
    skip: Vec<Pass>,
    /// Also time the calls before and after on this machine, as `audit cost --live` does.
    #[arg(long, id = "timing")]
    measure: bool,
    #[command(flatten)]
    keep: KeepFlags,
    #[command(flatten)]
    guard: GuardFlags,
    #[command(flatten)]
    live_flags: LiveFlags,
    #[command(flatten)]
    target: TargetFlags,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let request = Request {
        host: &args.target.host()?,
        rules: &args.rules,
        output: args.output.as_deref(),
        map: args.map.as_deref(),
        bundle: args.bundle.as_deref(),
        keep_going: args.reading.keep_going,
        only_this_kernel: args.only_this_kernel,
        allows_dearer: args.allow_dearer,
        workload: args.workload.as_deref(),
        skip: &args.skip,
        keep: args.keep.request(),
        policy: args.guard.unchecked(),
        calibration: &args.live_flags.given_calibration()?,
        live: args.measure.then(|| args.live_flags.request(output)),
    };
    let tuning = match tune::run(&request, output)? {
        Ok(tuning) => tuning,
        Err(undecided) => return output.show(&undecided, text::undecided).map(|()| Exit::Undecided),
    };
    match tuning.rules_text.as_ref().filter(|_| !output.json) {
        Some(rules) => {
            output.note(&text::tuning(&tuning, output.verbose));
            output.print_data(rules)?;
        }
        None => output.show(&tuning, |tuning| text::tuning(tuning, output.verbose))?,
    }
    Ok(Exit::Fine)
}

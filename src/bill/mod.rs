//! `bill`.

mod text;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use systoll_host::Host;
use systoll_observe::bill::{Bill, Request, RulesToPrice};
use systoll_store::check_inputs_are_spared;
use systoll_trace::scope::Scope;

use crate::output::{Exit, Output};
use crate::watching::{CHOICES, SaveFlag, Workload};

const USUAL_TIME: Duration = Duration::from_secs(10);
const DURATION_HELP: &str =
    "How long to count; a command that still runs then gets SIGTERM [default: 10s, or until the command ends]";

/// Count a workload's syscalls, say what audit takes for them, and rank the remedies.
#[derive(clap::Args)]
#[command(mut_arg("duration", |flag| flag.help(DURATION_HELP)))]
pub struct Args {
    #[command(flatten)]
    workload: Workload,
    /// Every process on this machine.
    #[arg(long, groups = ["subject", "workload"])]
    all: bool,
    /// Also time each call, on the CPU and off it.
    #[arg(long)]
    latency: bool,
    /// Price the calls under these rules, which are not loaded [default: the loaded ones]
    #[arg(long, value_name = "RULES")]
    rules: Option<PathBuf>,
    /// Go on past lines that auditctl refuses, as its -i does.
    #[arg(long, requires = "rules")]
    keep_going: bool,
    /// Model times for the CPU on which `audit cost --live --calibrate` saved this file.
    #[arg(long, value_name = "FILE")]
    calibration: Option<PathBuf>,
    /// Count through perf events, which costs more, and load no BPF program.
    #[arg(long)]
    no_bpf: bool,
    #[command(flatten)]
    save: SaveFlag,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let (file, everyone) = (args.save.checked()?, args.all.then(|| args.workload.watch_of(Scope::Machine, USUAL_TIME)));
    let watch = args.workload.watch_for(USUAL_TIME)?.or(everyone);
    let watch = watch.with_context(|| format!("say what to count: --all, {CHOICES}"))?;
    let calibration = systoll_measure::calibrate::open(args.calibration.as_deref())?;
    let other = args.rules.as_ref().map(|path| RulesToPrice::read(path, args.keep_going, output)).transpose()?;
    let loaded = RulesToPrice::loaded();
    check_inputs_are_spared()?;
    let request = Request { times_calls: args.latency, avoids_bpf: args.no_bpf, measures_audit: loaded.is_ok() };
    let mut bill = Bill::count(&watch, &request)?;
    bill.add_prices(other, loaded, &calibration, systoll_fastpath::status::is_possible(&Host::this_machine()));
    output.deliver(&bill, file, |bill| text::text(bill, file, output.verbose))?;
    Ok(Exit::Fine)
}

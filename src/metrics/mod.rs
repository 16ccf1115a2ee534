//! `metrics`.

mod exposition;
mod families;

use std::path::{Path, PathBuf};

use anyhow::Context;
use systoll_audit::metrics::{Readings, saved_run};
use systoll_host::Host;
use systoll_measure::bench::choose_cpu;
use systoll_measure::results::Method;
use systoll_store::check_writable;

use crate::audit::flags::GuardFlags;
use crate::output::{Exit, Output};
use crate::probes::ProbeFlags;

/// Print latency, the rule count, drift and lost records as OpenMetrics, for node_exporter's textfile collector.
#[derive(clap::Args)]
#[command(after_help = "All but the latency takes root. What cannot be known is left out, with a warning. \
    Exits 0 whatever the metrics say.")]
pub struct Args {
    #[command(flatten)]
    probes: ProbeFlags,
    /// Replace this file atomically, and print nothing. node_exporter reads only names that end in .prom.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Take the latency from this result of `systoll bench`, and time nothing.
    #[arg(long, value_name = "FILE", conflicts_with = "ProbeFlags")]
    bench: Option<PathBuf>,
    /// Leave the latency out.
    #[arg(long, conflicts_with_all = ["ProbeFlags", "bench"])]
    no_latency: bool,
    #[command(flatten)]
    guard: GuardFlags,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    // A mistake in the flags is an error, and not an unknown.
    let file = args.output.as_deref().filter(|path| *path != Path::new("-"));
    file.map(check_writable).transpose()?;
    let (plan, saved) = (args.probes.plan(Method::Timed)?, args.bench.as_deref().map(saved_run).transpose()?);
    let (cpu, policy) = (choose_cpu(plan.cpu)?, args.guard.policy(Host::this_machine().target()?.machine)?);

    let time = || {
        let run = plan.run(Method::Timed, &|done, total| output.progress("timing", done, total))?;
        run.warn_of_doubts(output);
        Ok(run)
    };
    let readings = Readings::take((!args.no_latency).then(|| saved.map_or_else(time, Ok)), cpu, &policy, output);
    let text = families::text(&readings);
    if let Some(file) = file {
        systoll_linux::files::publish(file, text.as_bytes())
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    output.verbatim(true).show(&readings, |_| if file.is_some() { String::new() } else { text }).map(|()| Exit::Fine)
}

//! `metrics`.

mod exposition;
mod readings;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use readings::Readings;
use serde_json::json;
use systoll_measure::bench::choose_cpu;
use systoll_measure::loaded::Loaded;
use systoll_measure::results::{Method, Run};
use systoll_measure::{fingerprint, store};
use systoll_rules::source::printable;

use crate::audit::flags::GuardFlags;
use crate::audit::health::{Deployed, FileDrift};
use crate::audit::target::TargetFlags;
use crate::output::{Exit, Output, check_writable};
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

/// A part that fails must not cost the others.
struct Parts<'a> {
    unknown: BTreeMap<&'static str, Option<String>>,
    output: &'a Output,
}

impl Parts<'_> {
    fn note<T>(&mut self, part: &'static str, found: anyhow::Result<T>) -> Option<T> {
        let reason = found.as_ref().err().map(|error| format!("{error:#}"));
        for line in reason.iter().flat_map(|reason| reason.lines().next()) {
            self.output.warn(&format!("the {part} metrics are left out: {}", printable(line)));
        }
        self.unknown.insert(part, reason);
        found.ok()
    }
}

fn saved_run(file: &Path) -> anyhow::Result<Run> {
    let run: Run = store::open(file)?;
    ensure!(run.method == Method::Timed, "{} was counted under emulation, and holds no times", file.display());
    // node_exporter would fail on a series that comes twice.
    let names: BTreeSet<&str> = run.results.iter().map(|result| result.probe.as_str()).collect();
    ensure!(names.len() == run.results.len(), "{} is damaged: it has a probe twice", file.display());
    Ok(run)
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    // A mistake in the flags is an error, and not an unknown.
    let file = args.output.as_deref().filter(|path| *path != Path::new("-"));
    file.map(check_writable).transpose()?;
    let (plan, saved) = (args.probes.plan(Method::Timed)?, args.bench.as_deref().map(saved_run).transpose()?);
    let (cpu, policy) = (choose_cpu(plan.cpu)?, args.guard.policy(TargetFlags::this_machine().target()?.machine)?);

    let mut parts = Parts { unknown: BTreeMap::new(), output };
    let time = || {
        let run = plan.run(Method::Timed, &|done, total| output.progress("timing", done, total))?;
        crate::bench::warn_about(&run, output);
        Ok(run)
    };
    let run = if args.no_latency { None } else { parts.note("latency", saved.map_or_else(time, Ok)) };
    let loaded = parts.note("audit", Loaded::read().context(Loaded::NEEDS));
    let deployed = parts.note("bundle", Deployed::find()).flatten();
    let drift = parts.note("drift", FileDrift::find(deployed.as_ref(), &policy));
    let readings = Readings {
        latency: run.map(Into::into),
        audit: loaded.as_ref().map(Into::into),
        drift,
        bundle: deployed.map(|deployed| deployed.health),
        unknown: parts.unknown,
        fingerprint: fingerprint::take(Path::new("/"), cpu, loaded.as_ref()),
    };

    let text = readings.exposition();
    if let Some(file) = file {
        systoll_linux::files::publish(file, text.as_bytes())
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    output.result(|| json!(readings), || if file.is_some() { String::new() } else { text }).map(|()| Exit::Fine)
}

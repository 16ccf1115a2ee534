//! `metrics`: what this machine has to tell its monitoring.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use systoll_deploy::health::{BundleHealth, Deployed, FileDrift};
use systoll_host::fingerprint::Fingerprint;
use systoll_host::loaded::Loaded;
use systoll_measure::results::{Method, Run};
use systoll_rules::guard::Policy;
use systoll_store::Printed;
use systoll_text::{Messages, printable};

/// The result of `metrics`. A part is null if there is none, or if it is unknown.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Readings {
    pub latency: Option<Latency>,
    pub audit: Option<Audit>,
    pub drift: Option<FileDrift>,
    pub bundle: Option<BundleHealth>,
    /// For each part that was asked for, why it is unknown if it is.
    pub unknown: BTreeMap<String, Option<String>>,
    pub fingerprint: Fingerprint,
}

impl Printed for Readings {
    const KIND: &str = "metrics";
}

/// The headline figures of a run of `bench`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Latency {
    pub started_unix_s: u64,
    pub probes: Vec<ProbeLatency>,
}

/// One call, timed while the core was quiet.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ProbeLatency {
    pub probe: String,
    pub quiet_ns: f64,
    pub interval_ns: Option<[f64; 2]>,
    pub noisy: bool,
}

impl From<Run> for Latency {
    fn from(run: Run) -> Latency {
        let probes = run.results.into_iter().map(|result| ProbeLatency {
            probe: result.probe,
            quiet_ns: result.quiet_ns,
            interval_ns: result.interval_ns,
            noisy: result.noisy,
        });
        Latency { started_unix_s: run.started_unix_s, probes: probes.collect() }
    }
}

/// The kernel's audit status, and the size of the loaded set.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Audit {
    pub enabled: u32,
    pub daemon: bool,
    pub rules: u32,
    pub exit_list_entries: Option<u32>,
    pub lost: u32,
    pub backlog: u32,
    pub backlog_limit: u32,
}

impl From<&Loaded> for Audit {
    fn from(loaded: &Loaded) -> Audit {
        let status = loaded.status;
        Audit {
            enabled: status.enabled,
            daemon: status.daemon_pid != 0,
            rules: loaded.raw_rules.len() as u32,
            exit_list_entries: loaded
                .rules()
                .map(|all| all.iter().filter(|rule| rule.is_on_exit_list()).count() as u32),
            lost: status.lost,
            backlog: status.backlog,
            backlog_limit: status.backlog_limit,
        }
    }
}

/// A result of `bench` that can stand in for timing.
pub fn saved_run(file: &Path) -> anyhow::Result<Run> {
    let run: Run = systoll_store::open(file)?;
    ensure!(run.method == Method::Timed, "{} was counted under emulation, and holds no times", file.display());
    // node_exporter would fail on a series that comes twice.
    let names: BTreeSet<&str> = run.results.iter().map(|result| result.probe.as_str()).collect();
    ensure!(names.len() == run.results.len(), "{} is damaged: it has a probe twice", file.display());
    Ok(run)
}

/// A part that fails must not cost the others.
struct Parts<'a> {
    unknown: BTreeMap<String, Option<String>>,
    messages: &'a dyn Messages,
}

impl Parts<'_> {
    fn note<T>(&mut self, part: &str, found: anyhow::Result<T>) -> Option<T> {
        let reason = found.as_ref().err().map(|error| format!("{error:#}"));
        for line in reason.iter().flat_map(|reason| reason.lines().next()) {
            self.messages.warn(&format!("the {part} metrics are left out: {}", printable(line)));
        }
        self.unknown.insert(part.to_owned(), reason);
        found.ok()
    }
}

impl Readings {
    /// `latency` is `None` if it was not asked for. `policy` holds where there is no bundle.
    pub fn take(
        latency: Option<anyhow::Result<Run>>,
        cpu: usize,
        policy: &Policy,
        messages: &dyn Messages,
    ) -> Readings {
        let mut parts = Parts { unknown: BTreeMap::new(), messages };
        let run = latency.and_then(|run| parts.note("latency", run));
        let loaded = parts.note("audit", Loaded::read().context(Loaded::NEEDS));
        let deployed = parts.note("bundle", Deployed::find()).flatten();
        Readings {
            latency: run.map(Into::into),
            audit: loaded.as_ref().map(Into::into),
            drift: parts.note("drift", FileDrift::find(deployed.as_ref(), policy)),
            bundle: deployed.map(|deployed| deployed.health),
            unknown: parts.unknown,
            fingerprint: Fingerprint::take(Path::new("/"), cpu, loaded.as_ref()),
        }
    }
}

//! The metrics of each part. What is unknown gets no sample.

use systoll_audit::metrics::{Audit, Latency, ProbeLatency, Readings};
use systoll_deploy::health::{BundleHealth, FileDrift};
use systoll_linux::livepatch::FastPathState;
use systoll_rules::prove::{Change, Verdict};

use super::exposition::Exposition;

/// Times are kept to a hundredth of a nanosecond; dividing that whole number leaves no stray digits.
fn seconds(ns: f64) -> f64 {
    (ns * 100.0).round() / 1e11
}

fn is_same(verdict: Verdict) -> Option<bool> {
    (verdict != Verdict::Undecided).then_some(verdict == Verdict::Same)
}

pub fn text(readings: &Readings) -> String {
    let mut out = Exposition::default();
    out.gauge_by("build_info", "version", "The systoll that wrote this.", [(env!("CARGO_PKG_VERSION"), 1)]);
    let known = readings.unknown.iter().map(|(part, reason)| (part.as_str(), reason.is_none()));
    out.gauge_by("part_known", "part", "0 if this part is unknown, and its metrics are left out.", known);
    readings.latency.iter().for_each(|latency| add_latency(&mut out, latency));
    readings.audit.iter().for_each(|audit| add_audit(&mut out, audit));
    let hash = readings.fingerprint.rules_sha256().map(|hash| (hash, 1));
    out.gauge_by("audit_rules_info", "sha256", "The hash of the loaded rules.", hash);
    let state = readings.fingerprint.fastpath.unwrap_or(FastPathState::Off);
    out.gauge_by("fastpath_info", "state", "The state of the fast path.", [(state.word(), 1)]);
    readings.drift.iter().for_each(|drift| add_drift(&mut out, drift));
    readings.bundle.iter().for_each(|bundle| add_bundle(&mut out, bundle));
    out.end()
}

fn add_latency(out: &mut Exposition, latency: &Latency) {
    let mut by_probe = |name: &str, help: &str, value: fn(&ProbeLatency) -> Option<f64>| {
        let samples = latency.probes.iter().filter_map(|one| Some((one.probe.as_str(), value(one)?)));
        out.gauge_by(name, "probe", help, samples);
    };
    by_probe("latency_seconds", "A call, timed while the core was quiet.", |one| Some(seconds(one.quiet_ns)));
    by_probe("latency_low_seconds", "The low end of its 95% interval.", |one| Some(seconds(one.interval_ns?[0])));
    by_probe("latency_high_seconds", "The high end of its 95% interval.", |one| Some(seconds(one.interval_ns?[1])));
    by_probe("latency_noisy", "1 if the machine was too noisy for small differences.", |one| Some(one.noisy.into()));
    out.gauge("latency_timestamp_seconds", "When the calls were timed.", Some(latency.started_unix_s as f64));
}

fn add_audit(out: &mut Exposition, audit: &Audit) {
    out.gauge("audit_enabled", "0 off, 1 on, 2 locked until reboot.", Some(audit.enabled));
    out.gauge("audit_daemon_registered", "1 if a daemon takes the records.", Some(audit.daemon));
    out.gauge("audit_rules", "Loaded rules.", Some(audit.rules));
    out.gauge("audit_exit_list_entries", "Loaded rules that a syscall may walk.", audit.exit_list_entries);
    out.gauge("audit_lost_records", "Records lost since boot, or since auditctl --reset-lost.", Some(audit.lost));
    out.gauge("audit_backlog_records", "Records that wait for the daemon.", Some(audit.backlog));
    out.gauge("audit_backlog_limit_records", "How many may wait; 0 is no limit.", Some(audit.backlog_limit));
}

fn add_drift(out: &mut Exposition, drift: &FileDrift) {
    let Some(is_same) = is_same(drift.verdict) else { return };
    out.gauge("audit_drift", "1 if the loaded rules or settings mean otherwise than the rule files.", Some(!is_same));
    let counts = [(Change::Lost, drift.lost), (Change::Gained, drift.gained), (Change::Rekeyed, drift.rekeyed)];
    let counts = counts.map(|(change, count)| (change.word(), count));
    let counts = counts.into_iter().chain([("hidden", drift.hidden), ("setting", drift.settings)]);
    out.gauge_by("audit_drift_differences", "change", "Differences found, from the files to the kernel.", counts);
}

fn add_bundle(out: &mut Exposition, bundle: &BundleHealth) {
    let hash = bundle.sha256.as_deref().map(|hash| (hash, 1));
    out.gauge_by("bundle_info", "sha256", "The bundle that is staged, else the one last applied.", hash);
    out.gauge("bundle_attested", "1 if that bundle is in force, as audit attest judges.", is_same(bundle.verdict));
    out.gauge("bundle_loads_at_boot", "1 if the next boot would load it.", Some(bundle.loads_at_boot));
}

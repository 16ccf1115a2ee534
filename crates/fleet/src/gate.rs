//! May the rollout go on? Whatever keeps a judged host from being judged leaves that undecided.

use std::collections::BTreeSet;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use systoll_measure::compare::{Judgement, Verdict};
use systoll_text::counted;

use crate::comparisons::Comparison;
use crate::effect::FEWEST_HOSTS;
use crate::folder::Fleet;
use crate::host::Host;
use crate::outliers::Outlier;

/// Whether a rollout keeps to `--fail-above`, and what stands in its way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Gate {
    pub limit_percent: f64,
    pub regressed: Vec<GateFailure>,
    pub undecided: Vec<GateFailure>,
    /// The highest end of any interval that was judged.
    pub at_worst_percent: Option<f64>,
}

/// One reason why the gate is not passed, with the group, host or probe that it is about.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct GateFailure {
    pub group: Option<usize>,
    pub host: Option<String>,
    pub probe: Option<String>,
    pub reason: String,
}

/// A control raises none: the rest of the controls stand in for it.
fn doubt_about(host: &Host, is_damaged: bool, has_canaries: bool) -> Option<&'static str> {
    let [now, before] = [&host.now, &host.before].map(|run| run.as_ref().map(|run| run.setup.counted));
    let has_drifted = host.attestation.as_ref().is_some_and(|attested| attested.verdict == "different");
    let is_judged = if has_canaries { host.is_canary } else { before.is_some() || is_damaged };
    let doubts = [
        (now.is_none(), "has no usable measurement"),
        (is_damaged, "has a damaged file"),
        (!has_canaries && now != before, "has no earlier measurement that can be compared"),
        (has_canaries && has_drifted, "is a canary, and its approved rules are not in force"),
    ];
    doubts.into_iter().find(|doubt| is_judged && doubt.0).map(|doubt| doubt.1)
}

impl Gate {
    /// It judges the canaries. With none, it judges the hosts whose setup has changed, or else all that have two runs.
    pub(crate) fn of(limit: f64, fleet: &Fleet, all: &[Comparison], outliers: &[Outlier]) -> anyhow::Result<Gate> {
        let mut gate = Gate { limit_percent: limit, ..Gate::default() };
        let has_canaries = fleet.hosts.iter().any(|host| host.is_canary) || !fleet.absent_canaries.is_empty();
        ensure!(
            has_canaries || fleet.hosts.iter().any(|host| host.before.is_some()),
            "--fail-above needs canaries (--canaries, or canaries.txt in the folder), or each host's bench-before.json"
        );
        let has_changes = all.iter().any(|comparison| !comparison.has_one_setup());
        let is_judged = |one: &&Comparison| match has_canaries {
            true => one.is_of_canaries(),
            false => !has_changes || !one.has_one_setup(),
        };
        all.iter().filter(is_judged).for_each(|comparison| gate.judge_group(comparison));

        for name in &fleet.absent_canaries {
            gate.doubt_host(name, "is a canary, and is not in the folder");
        }
        let damaged: BTreeSet<&String> = fleet.damaged.iter().map(|one| &one.host).collect();
        for host in &fleet.hosts {
            if let Some(doubt) = doubt_about(host, damaged.contains(&host.name), has_canaries) {
                gate.doubt_host(&host.name, doubt);
            }
        }
        for outlier in outliers.iter().filter(|outlier| outlier.canary) {
            if let Some(far) = outlier.probes.iter().find(|probe| probe.change_percent > limit) {
                let reason = format!("is {:.0}% slower than the other canaries in {}", far.change_percent, far.probe);
                gate.doubt_host(&outlier.host, &reason);
            }
        }
        Ok(gate)
    }

    fn doubt_host(&mut self, name: &str, what: &str) {
        self.undecided.push(GateFailure {
            host: Some(name.to_owned()),
            reason: format!("{name} {what}"),
            ..GateFailure::default()
        });
    }

    fn judge_group(&mut self, comparison: &Comparison) {
        let (group, limit) = (comparison.group, self.limit_percent);
        let failure = |probe: Option<&String>, reason: String| GateFailure {
            group: Some(group),
            host: None,
            probe: probe.cloned(),
            reason: format!("in group {group}, {reason}"),
        };
        let lack = if comparison.base_hosts == 0 {
            Some("the canaries have no controls of the same kernel and CPU".to_owned())
        } else if comparison.changes.is_empty() {
            Some("the two sides have no probe in common".to_owned())
        } else {
            (comparison.hosts.min(comparison.base_hosts) < FEWEST_HOSTS).then(|| {
                let (own, base) = (counted(comparison.hosts, "host"), comparison.base_hosts);
                format!("there is no interval for {own} against {base}: it takes {FEWEST_HOSTS} on each side")
            })
        };
        if let Some(lack) = lack {
            return self.undecided.push(failure(None, lack));
        }
        for probe in &comparison.missing_probes {
            self.undecided.push(failure(Some(probe), format!("some hosts lack {probe}")));
        }
        for change in &comparison.changes {
            let (probe, percent) = (&change.probe, change.change_percent);
            let Some([low, high]) = change.interval_percent else {
                self.undecided.push(failure(Some(probe), format!("too few hosts have {probe} for an interval")));
                continue;
            };
            self.at_worst_percent = Some(self.at_worst_percent.map_or(high, |worst| worst.max(high)));
            if percent > limit && change.verdict == Verdict::Slower {
                let reason = format!("{probe} is {percent:.1}% slower ({low:+.1}% to {high:+.1}%)");
                self.regressed.push(failure(Some(probe), reason));
            } else if percent > limit {
                let reason = format!("{probe} seems {percent:.1}% slower, but that may be noise");
                self.undecided.push(failure(Some(probe), reason));
            }
        }
    }

    pub fn judgement(&self) -> Judgement {
        Judgement::of(&self.regressed, &self.undecided)
    }
}

//! What is kept of a host's files. It is little, so that thousands of hosts fit in memory.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use systoll_measure::results::Method;

/// What hosts must share to be in one group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Setup {
    pub kernel: String,
    pub cpu: String,
    /// Null if `bench` did not run as root.
    pub rules_sha256: Option<String>,
    /// If so, figures per call are instructions under emulation, and else timed nanoseconds.
    pub counted: bool,
}

impl Setup {
    /// Whether only the rules may differ.
    pub fn is_like(&self, other: &Setup) -> bool {
        (&self.kernel, &self.cpu, self.counted) == (&other.kernel, &other.cpu, other.counted)
    }

    pub fn method(&self) -> Method {
        if self.counted { Method::Counted } else { Method::Timed }
    }
}

/// One run of `bench`.
#[derive(Clone, Debug)]
pub struct Measurement {
    pub setup: Setup,
    /// Each probe's quiet time, which is above zero.
    pub per_call: Vec<(String, f64)>,
    pub is_noisy: bool,
    pub started_unix_s: u64,
    /// The fingerprint, by dotted names.
    pub facts: BTreeMap<String, String>,
}

impl Measurement {
    /// Older, or a copy: a rollout that is cut short leaves the earlier run under both names.
    pub fn is_stale_beside(&self, before: &Measurement) -> bool {
        self.started_unix_s < before.started_unix_s
            || (self.started_unix_s, &self.per_call) == (before.started_unix_s, &before.per_call)
    }

    pub fn of(&self, probe: &str) -> Option<f64> {
        self.per_call.iter().find(|one| one.0 == probe).map(|one| one.1)
    }
}

/// What `audit attest` found on a host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Attestation {
    pub verdict: String,
    pub bundle_sha256: Option<String>,
}

/// What `audit facts` found on a host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Installed {
    pub arch: String,
    pub kernel: Option<String>,
    pub auditctl: Option<String>,
    /// Of the rule files that it loads at boot, with their names.
    pub rule_files_sha256: Option<String>,
}

/// One host of a fleet, with whichever results its files had.
#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: String,
    pub is_canary: bool,
    pub now: Option<Measurement>,
    pub before: Option<Measurement>,
    pub attestation: Option<Attestation>,
    pub installed: Option<Installed>,
}

impl Host {
    pub fn has_results(&self) -> bool {
        self.now.is_some() || self.before.is_some() || self.attestation.is_some() || self.installed.is_some()
    }
}

/// A host's file that could not be used.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Damaged {
    pub host: String,
    pub file: String,
    pub reason: String,
}

/// A host that has a measurement.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub host: &'a Host,
    pub now: &'a Measurement,
}

/// The hosts of each setup, the largest group first. A group's number is its place here, from 1.
pub fn grouped(hosts: &[Host]) -> Vec<Vec<Member<'_>>> {
    let mut groups: BTreeMap<&Setup, Vec<Member<'_>>> = BTreeMap::new();
    for member in hosts.iter().filter_map(|host| Some(Member { host, now: host.now.as_ref()? })) {
        groups.entry(&member.now.setup).or_default().push(member);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|members| std::cmp::Reverse(members.len()));
    groups
}

/// Every probe that any of them has, in the order in which they first come.
pub fn probes<'a>(members: &[Member<'a>]) -> Vec<&'a str> {
    let mut seen = std::collections::BTreeSet::new();
    let names = members.iter().flat_map(|member| &member.now.per_call).map(|one| one.0.as_str());
    names.filter(|name| seen.insert(*name)).collect()
}

#[cfg(test)]
pub mod invented {
    use super::*;

    pub fn normal(random: &mut fastrand::Rng) -> f64 {
        (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
    }

    /// `setup` is a kernel, a CPU and a rule hash, with spaces between them.
    pub fn measurement(setup: &str, times: &[f64]) -> Measurement {
        let [kernel, cpu, rules] = [0, 1, 2].map(|word| setup.split(' ').nth(word).unwrap().to_owned());
        Measurement {
            setup: Setup { kernel, cpu, rules_sha256: Some(rules), counted: false },
            per_call: times.iter().enumerate().map(|(index, time)| (format!("p{index}"), *time)).collect(),
            is_noisy: false,
            started_unix_s: 0,
            facts: BTreeMap::new(),
        }
    }

    pub fn host(is_canary: bool, setup: &str, times: &[f64]) -> Host {
        Host { is_canary, now: Some(measurement(setup, times)), ..Host::default() }
    }

    pub fn named(mut hosts: Vec<Host>) -> Vec<Host> {
        hosts.iter_mut().enumerate().for_each(|(index, host)| host.name = format!("h{index}"));
        hosts
    }
}

//! All that is said of a fleet. These types are the JSON of `compare`, so fields may be added but not changed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use systoll_measure::CONFIDENCE;
use systoll_measure::results::rounded;
use systoll_rules::describe::counted;
use systoll_stats::quantile;

use crate::comparisons::{self, Comparison};
use crate::folder::Fleet;
use crate::gate::Gate;
use crate::host::{Attestation, Damaged, Installed, Member, Setup, grouped, probes};
use crate::outliers::{self, FEWEST_PEERS, Outlier};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub confidence: f64,
    pub groups: Vec<Group>,
    pub comparisons: Vec<Comparison>,
    pub outliers: Vec<Outlier>,
    pub damaged: Vec<Damaged>,
    pub unused_files: Vec<String>,
    pub absent_canaries: Vec<String>,
    pub fail_above: Option<Gate>,
    pub notes: Vec<String>,
    pub hosts: Vec<HostRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    pub group: usize,
    pub setup: Setup,
    pub exit_list_entries: Option<u64>,
    pub hosts: usize,
    pub canaries: usize,
    pub probes: Vec<Spread>,
}

/// Of one probe, over a group's hosts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spread {
    pub probe: String,
    pub hosts: usize,
    pub p5_per_call: f64,
    pub median_per_call: f64,
    pub p95_per_call: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostRow {
    pub name: String,
    pub canary: bool,
    /// `None` if it has no usable measurement.
    pub group: Option<usize>,
    pub per_call: BTreeMap<String, f64>,
    pub attest: Option<Attestation>,
    pub facts: Option<Installed>,
}

impl Group {
    fn of(group: usize, members: &[Member<'_>]) -> Group {
        let spread = |probe: &str| {
            let values: Vec<f64> = members.iter().filter_map(|member| member.now.of(probe)).collect();
            let [p5_per_call, median_per_call, p95_per_call] =
                [0.05, 0.5, 0.95].map(|at| rounded(quantile(&values, at)));
            Spread { probe: probe.to_owned(), hosts: values.len(), p5_per_call, median_per_call, p95_per_call }
        };
        Group {
            group,
            setup: members[0].now.setup.clone(),
            exit_list_entries: members[0].now.facts.get("audit.exit_list_entries").and_then(|count| count.parse().ok()),
            hosts: members.len(),
            canaries: members.iter().filter(|member| member.host.is_canary).count(),
            probes: probes(members).into_iter().map(spread).collect(),
        }
    }
}

fn notes(fleet: &Fleet, members: &[Member<'_>], comparisons: &[Comparison], judged: usize) -> Vec<String> {
    let mut notes = Vec::new();
    let mut tell = |count: usize, noun: &str, what: &str| {
        notes.extend((count > 0).then(|| format!("{what}: {}.", counted(count, noun))));
    };
    let boots: Vec<&String> = members.iter().filter_map(|member| member.now.facts.get("boot_id")).collect();
    let twins = boots.len() - BTreeSet::from_iter(&boots).len();
    tell(
        twins,
        "host",
        "With the boot id of another, so that they are not independent and the intervals are too short",
    );
    let unknown = members.iter().filter(|member| member.now.setup.rules_sha256.is_none()).count();
    tell(unknown, "host", "With no rule hash, which `bench` takes only as root");
    tell(members.iter().filter(|member| member.now.is_noisy).count(), "host", "With a run that `bench` called noisy");
    tell(members.len() - judged, "host", &format!("Not searched for outliers, which takes {FEWEST_PEERS} peers"));
    tell(fleet.unused.len(), "file", "Not used, being of another command or a second result of its kind");
    for comparison in comparisons.iter().filter(|comparison| comparison.is_of_canaries()) {
        let group = comparison.group;
        if comparison.base_hosts == 0 {
            notes.push(format!("The canaries of group {group} have no controls of the same kernel and CPU."));
        } else if comparison.has_one_setup() && comparison.setup.rules_sha256.is_some() {
            notes.push(format!("The canaries of group {group} have the same rules as their controls."));
        }
    }
    notes
}

impl Summary {
    pub fn of(fleet: &Fleet, limit_percent: Option<f64>) -> anyhow::Result<Summary> {
        let groups = grouped(&fleet.hosts);
        let (outliers, judged) = outliers::find(&groups);
        let comparisons = comparisons::all(&groups, &outliers);
        let numbers: BTreeMap<&Setup, usize> = groups.iter().map(|members| &members[0].now.setup).zip(1..).collect();
        let hosts = fleet.hosts.iter().map(|host| HostRow {
            name: host.name.clone(),
            canary: host.is_canary,
            group: host.now.as_ref().map(|now| numbers[&now.setup]),
            per_call: host.now.iter().flat_map(|now| now.per_call.clone()).collect(),
            attest: host.attestation.clone(),
            facts: host.installed.clone(),
        });
        Ok(Summary {
            confidence: CONFIDENCE,
            groups: (1..).zip(&groups).map(|(number, members)| Group::of(number, members)).collect(),
            damaged: fleet.damaged.clone(),
            unused_files: fleet.unused.clone(),
            absent_canaries: fleet.absent_canaries.clone(),
            fail_above: limit_percent.map(|limit| Gate::of(limit, fleet, &comparisons, &outliers)).transpose()?,
            notes: notes(fleet, &groups.concat(), &comparisons, judged),
            hosts: hosts.collect(),
            comparisons,
            outliers,
        })
    }

    pub fn to_json(&self) -> Value {
        serde_json::json!(self)
    }

    pub fn from_json(json: &Value) -> anyhow::Result<Summary> {
        Ok(Summary::deserialize(json)?)
    }
}

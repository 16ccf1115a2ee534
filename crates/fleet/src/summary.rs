//! All that is said of a fleet. These types are the JSON of `compare`, so fields may be added but not changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::bail;
use serde::{Deserialize, Serialize};
use systoll_measure::CONFIDENCE;
use systoll_measure::results::rounded;
use systoll_stats::quantile;
use systoll_store::Printed;
use systoll_text::{Messages, counted, printable};

use crate::comparisons::{self, Comparison};
use crate::folder::Fleet;
use crate::gate::Gate;
use crate::host::{Attestation, Damaged, Installed, Member, Setup, grouped, probes};
use crate::outliers::{self, FEWEST_PEERS, Outlier};

/// A folder of hosts in groups, with its comparisons and outliers: what `compare` prints for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Summary {
    pub confidence: f64,
    pub groups: Vec<Group>,
    pub comparisons: Vec<Comparison>,
    pub outliers: Vec<Outlier>,
    pub damaged: Vec<Damaged>,
    /// Sound results of another command, or second ones of their kind.
    pub unused_files: Vec<String>,
    /// Named in `canaries.txt`, and not in the folder.
    pub absent_canaries: Vec<String>,
    /// Null without `--fail-above`.
    pub fail_above: Option<Gate>,
    pub notes: Vec<String>,
    pub hosts: Vec<HostRow>,
}

/// The hosts that have one setup.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Group {
    /// Its number, from 1, by which a `group` elsewhere names it.
    pub group: usize,
    pub setup: Setup,
    pub exit_list_entries: Option<u64>,
    pub hosts: usize,
    pub canaries: usize,
    pub probes: Vec<ProbePercentiles>,
}

/// How one probe's time is spread over a group's hosts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ProbePercentiles {
    pub probe: String,
    pub hosts: usize,
    pub p5_per_call: f64,
    pub median_per_call: f64,
    pub p95_per_call: f64,
}

/// All that is kept of one host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct HostRow {
    pub name: String,
    pub canary: bool,
    /// Null if it has no usable measurement.
    pub group: Option<usize>,
    /// The quiet time, by probe.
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
            ProbePercentiles {
                probe: probe.to_owned(),
                hosts: values.len(),
                p5_per_call,
                median_per_call,
                p95_per_call,
            }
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

impl Printed for Summary {
    const KIND: &str = "compare-fleet";
}

impl Summary {
    /// Of one folder, or of an earlier and a later one. `canaries` are patterns of names. It warns of each damaged file.
    pub fn read(
        folders: &[&Path],
        canaries: &[String],
        limit_percent: Option<f64>,
        messages: &dyn Messages,
    ) -> anyhow::Result<Summary> {
        let fleet = match folders {
            [folder] => Fleet::read(folder, None, canaries)?,
            [earlier, later] => Fleet::read(later, Some(earlier), canaries)?,
            _ => bail!("name the one folder that holds all the hosts, or two: an earlier and a later one"),
        };
        for damaged in &fleet.damaged {
            messages.warn(&printable(&format!("{} is left out: {}", damaged.file, damaged.reason)));
        }
        Summary::of(&fleet, limit_percent)
    }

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
}

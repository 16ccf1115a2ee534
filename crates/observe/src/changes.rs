//! What changed between two results of `bill`, `sleep` or `profile`.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use systoll_store::{Document, Printed, Stored};
use systoll_text::worded;

use crate::bill::{Bill, Syscall};
use crate::profile::Profile;
use crate::sleep::{Experiment, WakeupLatencies};

/// Standard errors. Hundreds of functions are compared at once, so the usual two would name some by chance.
const SURE: f64 = 3.5;
const MOST_ROWS: usize = 200;

worded! {
    /// What the figures of a group are in.
    Unit { Ns = "ns", NsPerSecond = "ns_per_second", PerSecond = "per_second", Share = "share" }
}

/// One figure, before and after. It is null on a side that lacks it.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Change {
    pub name: String,
    pub before: Option<f64>,
    pub after: Option<f64>,
    /// For a share of samples: whether their noise cannot explain the change.
    pub beyond_noise: Option<bool>,
}

/// Figures of one kind.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Group {
    pub title: String,
    pub unit: Unit,
    pub changes: Vec<Change>,
}

/// Two results side by side. Each is of one run, so no interval says whether a second pair would agree.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Changes {
    /// `bill`, `sleep` or `profile`.
    pub command: String,
    /// Of the two files.
    pub names: [String; 2],
    pub groups: Vec<Group>,
    pub notes: Vec<String>,
}

impl Printed for Changes {
    const KIND: &str = "compare-workload";
}

/// A result that can be compared here.
pub enum Observed {
    Bill(Box<Bill>),
    Sleeps(Box<Experiment>),
    Wakeups(Box<WakeupLatencies>),
    Profile(Box<Profile>),
}

impl Observed {
    /// Whether the JSON says that it is one.
    pub fn is_one(json: &Value) -> bool {
        let name = systoll_store::kind_of(json).ok().flatten().or(json["format"].as_str());
        name.is_some_and(|name| [Bill::FORMAT, Experiment::KIND, WakeupLatencies::KIND, Profile::KIND].contains(&name))
    }

    /// `None` for any other JSON.
    pub fn of(json: &Value) -> anyhow::Result<Option<Observed>> {
        Ok(Some(match systoll_store::kind_of(json)?.or(json["format"].as_str()) {
            Some(Bill::FORMAT) => Observed::Bill(Box::new(Document::of(json.clone())?.into()?)),
            Some(Experiment::KIND) => Observed::Sleeps(systoll_store::from_json(json.clone())?),
            Some(WakeupLatencies::KIND) => Observed::Wakeups(systoll_store::from_json(json.clone())?),
            Some(Profile::KIND) => Observed::Profile(systoll_store::from_json(json.clone())?),
            _ => return Ok(None),
        }))
    }

    fn subject(&self) -> Option<&str> {
        match self {
            Observed::Bill(bill) => Some(&bill.subject),
            Observed::Sleeps(_) => None,
            Observed::Wakeups(wakeups) => Some(&wakeups.subject),
            Observed::Profile(profile) => profile.recording.as_ref().map(|recording| &*recording.subject),
        }
    }
}

impl Change {
    /// A side that lacks it counts as 0.
    pub fn gained(&self) -> f64 {
        self.after.unwrap_or(0.0) - self.before.unwrap_or(0.0)
    }
}

impl Group {
    /// In the order of the first side's figures.
    fn of<T>(title: &str, unit: Unit, sides: [&T; 2], figures: impl Fn(&T) -> Vec<(String, f64)>) -> Group {
        let (mut changes, mut places) = (Vec::<Change>::new(), BTreeMap::new());
        for (side, result) in sides.into_iter().enumerate() {
            for (name, value) in figures(result) {
                let place = *places.entry(name.clone()).or_insert(changes.len());
                changes.extend((place == changes.len()).then_some(Change {
                    name,
                    before: None,
                    after: None,
                    beyond_noise: None,
                }));
                let Change { before, after, .. } = &mut changes[place];
                *(if side == 0 { before } else { after }).get_or_insert(0.0) += value;
            }
        }
        Group { title: title.to_owned(), unit, changes }
    }

    /// The largest change first.
    fn ranked(mut self) -> Group {
        self.changes.sort_by(|a, b| b.gained().abs().total_cmp(&a.gained().abs()));
        self.changes.truncate(MOST_ROWS);
        self
    }
}

fn known<const N: usize>(figures: [(&str, Option<f64>); N]) -> Vec<(String, f64)> {
    figures.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

fn are_priced_alike([a, b]: [&Bill; 2]) -> bool {
    a.counted_by.is_some() == b.counted_by.is_some()
}

fn of_bills(sides: [&Bill; 2]) -> Vec<Group> {
    let by_call = |title, unit, figure: fn(&Bill, &Syscall) -> Option<f64>| {
        let figures = |bill: &Bill| {
            bill.syscalls.iter().filter_map(|call| Some((bill.title_of(call), figure(bill, call)?))).collect()
        };
        Group::of(title, unit, sides, figures)
    };
    let costs = Group::of("CPU time for each call of the workload", Unit::Ns, sides, |bill| {
        let price = bill.price.as_ref().filter(|_| are_priced_alike(sides));
        let each = |ns: f64| ns * bill.duration_s / bill.total_calls.max(1) as f64;
        known([
            ("in all", bill.cpu_ns_per_second.map(each)),
            ("audit", price.map(|price| each(price.ns_per_second))),
            ("audit: walking the rules", price.map(|price| each(price.rule_ns_per_second))),
            ("audit: fixed work", price.map(|price| each(price.fixed_ns_per_second))),
            ("audit: records", price.map(|price| each(price.records.cpu_ns_per_second()))),
        ])
    });
    let mut groups = vec![costs, by_call("Calls a second", Unit::PerSecond, |_, call| Some(call.per_second)).ranked()];
    if sides.iter().all(|bill| bill.counted_by.is_some()) {
        let errors = |bill: &Bill, call: &Syscall| (call.errors > 0).then(|| call.errors as f64 / bill.duration_s);
        groups.push(by_call("Errors a second", Unit::PerSecond, errors).ranked());
    }
    if sides.iter().all(|bill| bill.subtracted_ns_per_call.is_some()) {
        groups.extend([
            by_call("Median of a call", Unit::Ns, |_, call| Some(call.median_ns? as f64)),
            by_call("99th percentile of a call", Unit::Ns, |_, call| Some(call.p99_ns? as f64)),
            by_call("CPU time in calls, a second", Unit::NsPerSecond, |bill, call| {
                Some(call.on_cpu_ns? as f64 / bill.duration_s)
            })
            .ranked(),
        ]);
    }
    groups
}

fn of_sleeps(sides: [&Experiment; 2]) -> Vec<Group> {
    let group = |title, figure: fn(&systoll_stats::Summary) -> u64| {
        Group::of(title, Unit::Ns, sides, |result| {
            let name = |asked_ns, condition| format!("{}, {condition}", systoll_text::units::whole_time(asked_ns));
            result.variants.iter().map(|it| (name(it.asked_ns, it.name), figure(&it.took) as f64)).collect()
        })
    };
    vec![group("Median of a sleep", |took| took.median_ns), group("99th percentile of a sleep", |took| took.p99_ns)]
}

fn of_wakeups(sides: [&WakeupLatencies; 2]) -> Vec<Group> {
    let group = |title, times: fn(&WakeupLatencies) -> &systoll_stats::Summary| {
        Group::of(title, Unit::Ns, sides, |result| {
            let times = times(result);
            let figures = [("median", times.median_ns), ("p99", times.p99_ns), ("max", times.max_ns)];
            known(figures.map(|(name, ns)| (name, (times.count > 0).then_some(ns as f64))))
        })
    };
    let rate =
        |result: &WakeupLatencies| known([("wake-ups", Some(result.delay.count as f64 / result.duration_s.max(1e-9)))]);
    vec![
        Group::of("A second", Unit::PerSecond, sides, rate),
        group("Delay, until on a CPU", |result| &result.delay),
        group("Wait, until woken", |result| &result.wait),
        group("Run, until blocked", |result| &result.run),
    ]
}

fn of_profiles(sides: [&Profile; 2]) -> Vec<Group> {
    let in_kernel =
        Group::of("Share of the samples", Unit::Share, sides, |it| known([("in the kernel", Some(it.kernel_share))]));
    let own = |profile: &Profile| profile.functions.iter().map(|it| (it.name.clone(), it.self_share)).collect();
    let mut groups = vec![in_kernel, Group::of("Each function's own share", Unit::Share, sides, own).ranked()];
    for change in groups.iter_mut().flat_map(|group| &mut group.changes) {
        change.beyond_noise = sides[0].samples.zip(sides[1].samples).map(|(a, b)| {
            let [a, b] = [a, b].map(|samples| samples.max(1) as f64);
            let pooled = (a * change.before.unwrap_or(0.0) + b * change.after.unwrap_or(0.0)) / (a + b);
            change.gained().abs() > SURE * (pooled * (1.0 - pooled) * (1.0 / a + 1.0 / b)).sqrt()
        });
    }
    groups
}

impl Changes {
    /// Each result comes with its name.
    pub fn of([(a, before), (b, after)]: [(&str, &Observed); 2]) -> anyhow::Result<Changes> {
        let mut notes = Vec::new();
        let (command, mut groups) = match (before, after) {
            (Observed::Bill(before), Observed::Bill(after)) => {
                let bases = before.price.as_ref().zip(after.price.as_ref()).map(|(a, b)| [a.basis, b.basis]);
                notes.extend(bases.map(|[a, b]| match are_priced_alike([before, after]) {
                    true if a == b => format!("Audit's price is {a} in both."),
                    true => format!("Audit's price is {a} in the first, and {b} in the second."),
                    false => "Audit's prices are left out, since two releases modelled them differently.".to_owned(),
                }));
                ("bill", of_bills([before, after]))
            }
            (Observed::Sleeps(before), Observed::Sleeps(after)) => ("sleep", of_sleeps([before, after])),
            (Observed::Wakeups(before), Observed::Wakeups(after)) => ("sleep", of_wakeups([before, after])),
            (Observed::Profile(before), Observed::Profile(after)) => {
                for (name, profile) in [(a, before), (b, after)] {
                    ensure!(!profile.functions.is_empty(), "{name} has no samples");
                }
                if before.event != after.event {
                    notes.push(format!(
                        "The first is of {} and the second of {}, which moves samples between functions.",
                        before.event, after.event
                    ));
                }
                ("profile", of_profiles([before, after]))
            }
            _ => bail!("{a} and {b} are results of different kinds"),
        };
        groups.retain(|group| !group.changes.is_empty());
        let subjects = before.subject().zip(after.subject()).filter(|(a, b)| a != b);
        notes.extend(subjects.map(|(a, b)| format!("The first is of {a}, the second of {b}.")));
        Ok(Changes { command: command.to_owned(), names: [a, b].map(str::to_owned), groups, notes })
    }
}

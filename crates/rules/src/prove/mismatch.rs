//! Differences between two sets that no single call shows: in their settings, and in the records of their own removal.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use systoll_text::printable;

use crate::abi::Abi;
use crate::calls::CallTable;
use crate::cost::Caller;
use crate::describe;
use crate::event::{Event, Trigger, record};
use crate::interpret::Interpreter;
use crate::kernel::Feature;
use crate::rule::show_key;
use crate::set::{Dependency, Entry, Origin, RuleSet, Setting, Step};
use crate::source::Line;
use crate::target::{Facts, PathFact, Target};

pub const SIDES: [&str; 2] = ["A", "B"];

/// A difference that is not an event.
#[derive(Clone, Debug)]
pub enum Mismatch {
    /// The sets leave an option at these values; `None` where one does not set it.
    Setting { option: Setting, values: [Option<u32>; 2] },
    /// When its path goes, the kernel drops this rule with a record, and the other set has no such record.
    RemovalRecord { side: usize, line: Arc<Line>, path: String, key: Option<String> },
    /// A loaded rule that asks for more than the other set does, and that a guard keeps from firing.
    HiddenRule { side: usize, line: Arc<Line>, guard: Arc<Line>, calls: BTreeSet<(Abi, u32)> },
    /// A watch that stops working once its file is replaced, which is when the sets part.
    StaleWatch { side: usize, line: Arc<Line>, by: Arc<Line> },
    /// Of one set on two targets: a line that only one of them refuses.
    RefusedLine { side: usize, line: Arc<Line>, cause: String },
    /// Likewise: the kernel of one writes other records for a call that is logged.
    KernelRecords { side: usize, feature: Feature },
}

impl Mismatch {
    /// The set that has the rule at fault, and its line.
    pub fn rule(&self) -> Option<(usize, &Line)> {
        match self {
            Mismatch::Setting { .. } | Mismatch::KernelRecords { .. } => None,
            Mismatch::RemovalRecord { side, line, .. }
            | Mismatch::HiddenRule { side, line, .. }
            | Mismatch::RefusedLine { side, line, .. }
            | Mismatch::StaleWatch { side, line, .. } => Some((*side, line)),
        }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Mismatch::Setting { option, values } => {
                let [a, b] = values.map(|value| value.map_or("not set".to_owned(), |value| value.to_string()));
                write!(f, "{option} is {a} in A, and {b} in B")
            }
            Mismatch::RemovalRecord { side, line, path, key } => write!(
                f,
                "when the kernel drops its rules on {}, only {} has a CONFIG_CHANGE record {}, for {}",
                printable(path),
                SIDES[*side],
                key.as_deref()
                    .map_or("with no key".to_owned(), |key| format!("with key {}", printable(&show_key(key)))),
                line.place()
            ),
            Mismatch::HiddenRule { side, line, guard, calls } => write!(
                f,
                "only {} has the rule at {}, and the guard at {} keeps it from firing on {}",
                SIDES[*side],
                line.place(),
                guard.place(),
                describe::calls(calls, 6)
            ),
            Mismatch::RefusedLine { side, line, cause } => {
                write!(f, "{} is refused only on {}: {}", line.place(), SIDES[*side], printable(cause))
            }
            Mismatch::KernelRecords { side, feature } => {
                write!(f, "only the kernel of {} has {}", SIDES[*side], feature.title())
            }
            Mismatch::StaleWatch { side, line, by } => write!(
                f,
                "in {}, the watch at {} stops working once its file is replaced, since {} names that file by another path",
                SIDES[*side],
                line.place(),
                by.place()
            ),
        }
    }
}

/// The value that every boot starts with, if there is one.
fn value_at_boot(option: Setting) -> Option<u32> {
    match option {
        Setting::Enabled | Setting::Failure => Some(1),
        Setting::RateLimit => Some(0),
        _ => None,
    }
}

/// Where the loads meet no hard dependency.
pub fn in_settings(sets: &[RuleSet; 2]) -> Vec<Mismatch> {
    in_settings_without(sets, |_| false)
}

/// The kernel has a value for each option, so against it only those count that the other set gives.
fn in_settings_without(sets: &[RuleSet; 2], stops: impl Fn(&BTreeSet<Dependency>) -> bool) -> Vec<Mismatch> {
    let differing = Setting::ALL.iter().filter_map(|&option| {
        let at_boot = value_at_boot(option);
        let reached = |step: &&Step| step.option == option && !stops(&step.hard_deps);
        let values = sets.each_ref().map(|set| set.settings.steps.iter().rfind(reached).map(|step| step.value));
        let is_left_to_kernel = |side: usize| {
            values[side].is_none() && sets[side].origin != Origin::Kernel && sets[1 - side].origin == Origin::Kernel
        };
        (values[0].or(at_boot) != values[1].or(at_boot) && !(0..2).any(is_left_to_kernel))
            .then_some(Mismatch::Setting { option, values })
    });
    differing.collect()
}

/// Of two files that end at the same settings: how those differ as the loads stop today, or else why they might.
pub fn in_settings_at_stops(sets: &[RuleSet; 2], facts: &Facts) -> Result<Vec<Mismatch>, String> {
    if sets.iter().any(|set| set.origin != Origin::Files) || sets[0].settings.steps == sets[1].settings.steps {
        return Ok(Vec::new());
    }
    let absent = facts.paths.iter().filter(|(_, fact)| **fact == PathFact::Absent);
    let absent: BTreeSet<Dependency> =
        absent.map(|(path, _)| Dependency::Path(facts.real_path(path).to_owned())).collect();
    let is_absent = |dep: &Dependency| match dep {
        Dependency::Policy(_) => facts.lacks_selinux_policy,
        _ => absent.contains(dep),
    };
    let today = in_settings_without(sets, |hard_deps| hard_deps.iter().any(is_absent));
    let parting = |dep: &Dependency| {
        let mismatch = in_settings_without(sets, |hard_deps| hard_deps.contains(dep)).pop()?;
        Some(format!("without {dep}, a load stops part-way, and then {mismatch}"))
    };
    match sets.iter().flat_map(|set| &set.hard_deps).filter(|_| today.is_empty()).find_map(parting) {
        Some(doubt) => Err(doubt),
        None => Ok(today),
    }
}

/// For a later load every record counts, and else only each different one.
pub fn in_removal_records(sets: &[RuleSet; 2], target: &Target, tables: &[CallTable; 2]) -> Vec<Mismatch> {
    let is_excluded = |set: &RuleSet| {
        Caller::ALL.into_iter().map(Caller::process).all(|process| {
            let event = Event::by(process, Trigger::Record(record::CONFIG_CHANGE));
            Interpreter { set, tables }.run(&event).decided_by.is_some()
        })
    };
    if sets.iter().all(is_excluded) {
        return Vec::new();
    }
    let mut records: BTreeMap<(&str, &Option<String>), [Vec<&Entry>; 2]> = BTreeMap::new();
    for (side, set) in sets.iter().enumerate() {
        for entry in &set.entries {
            let Some(path) = entry.rule.tied_path() else { continue };
            records.entry((target.facts.real_path(path), &entry.rule.key)).or_default()[side].push(entry);
        }
    }
    let unmatched = records.into_iter().filter_map(|((path, key), entries)| {
        let side = usize::from(entries[1].len() > entries[0].len());
        let fewer = entries[1 - side].len();
        let entry = entries[side].get(fewer).filter(|_| fewer == 0 || target.later.is_some())?;
        Some(Mismatch::RemovalRecord {
            side,
            line: entry.lines.first()?.clone(),
            path: path.to_owned(),
            key: key.clone(),
        })
    });
    unmatched.collect()
}

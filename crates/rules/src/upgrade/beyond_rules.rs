//! What an upgrade changes, or may, although both sides have the very same rules.

use super::restate::{as_run, changes_kernel};
use crate::calls::Kernels;
use crate::kernel::{BY_DESCRIPTOR, Feature, Has};
use crate::prove::{Mismatch, Proof, Verdict};
use crate::reach::Reach;
use crate::rule::{Action, Attr, Field, List, Rule};
use crate::set::{Dependency, Entry, RuleSet};
use crate::target::{PathFact, Target};

/// The features that change the records of a logged call, with the calls.
const IN_RECORDS: [(Feature, &str); 3] = [
    (Feature::CwdByDescriptor, BY_DESCRIPTOR),
    (Feature::Openat2, "openat2"),
    (Feature::CachedCreate, "open openat openat2 creat io_uring_enter"),
];
/// O_DIRECT, O_LARGEFILE, O_DIRECTORY and O_NOFOLLOW, which each architecture has in an order of its own.
const UNPORTABLE_OPEN_FLAGS: u32 = 0o740_000;

fn has(targets: [&Target; 2], feature: Feature) -> [Has; 2] {
    targets.map(|target| as_run(target).known_kernel().has(feature))
}

/// Adds the features that only one kernel has, where the rules bring them to light.
pub fn compare_features(targets: [&Target; 2], sets: [&RuleSet; 2], proof: &mut Proof) {
    if !changes_kernel(targets) {
        return;
    }
    let tables = targets[1].call_tables(Kernels::Target);
    let logs = |rule: &Rule, calls: &str| {
        let reaches = Reach::of(rule, &tables).intersects(&Reach::by(&tables, |table| table.abi.mask_of(calls)));
        rule.action == Action::Always && (reaches || rule.list == List::Task)
    };
    let in_records = IN_RECORDS.iter().filter(|(_, calls)| sets[1].rules().any(|rule| logs(rule, calls)));
    let at_fork = sets[1].rules().any(|rule| rule.list == List::Task && rule.exe().is_some());
    for feature in in_records.map(|row| row.0).chain(at_fork.then_some(Feature::ExeIgnoredAtFork)) {
        match has(targets, feature) {
            [Has::Yes, Has::Yes] | [Has::No, Has::No] => {}
            [Has::Yes, Has::No] => proof.mismatches.push(Mismatch::KernelRecords { side: 0, feature }),
            [Has::No, Has::Yes] => proof.mismatches.push(Mismatch::KernelRecords { side: 1, feature }),
            _ if proof.verdict() == Verdict::Different => {}
            _ => proof.doubts.push(format!("whether both kernels have {} is not known", feature.title())),
        }
    }
}

/// The prover takes an unknown to be one fact on both sides, which on two kernels it is not.
pub fn doubts(targets: [&Target; 2], sets: [&RuleSet; 2]) -> Vec<String> {
    let needed = |entry: &Entry| {
        let may_be_absent = entry.rule.exe().is_some_and(|path| targets[0].facts.path(path) != PathFact::File);
        let of_deps = entry.deps.iter().find_map(|dep| if let Dependency::Kernel(it) = dep { Some(*it) } else { None });
        let is_open = has(targets, Feature::AbsentExe).contains(&Has::Unknown) && targets[0].kernel.is_some();
        let feature = of_deps.or((may_be_absent && is_open).then_some(Feature::AbsentExe))?;
        Some(format!(
            "{} needs {}, and whether both kernels have that is not known",
            entry.lines.first()?.place(),
            feature.title()
        ))
    };
    let mut entries = sets.iter().flat_map(|set| &set.entries).filter(|_| changes_kernel(targets));
    let mut doubts = Vec::from_iter(entries.find_map(needed));

    let moved = sets[0].entries.iter().filter(|_| targets[0].machine != targets[1].machine);
    doubts.extend(moved.filter(|entry| tests_open_flags(&entry.rule, targets[0])).filter_map(|entry| {
        let place = entry.lines.first()?.place();
        Some(format!(
            "{place} tests a flag of open that has another value on {}, so mend that number",
            targets[1].machine
        ))
    }));
    doubts
}

fn tests_open_flags(rule: &Rule, target: &Target) -> bool {
    let reaches = |name: &str| {
        let mut abis = target.machine.abis().into_iter().filter(|abi| rule.admits_arch(abi.audit_arch()));
        abis.any(|abi| rule.mask.intersects(&abi.mask_of(name)))
    };
    rule.fields.iter().filter_map(Field::as_number).any(|(attr, _, value)| {
        let is_flags =
            (attr == Attr::A1 && reaches("open")) || (attr == Attr::A2 && reaches("openat open_by_handle_at"));
        is_flags && value & UNPORTABLE_OPEN_FLAGS != 0
    })
}

//! `audit diff --guest`: the events that an upgrade changes, made to happen before it and after it.

use serde::{Deserialize, Serialize};
use systoll_guest::{Error, Guest};
use systoll_host::scratch::ScratchRoot;
use systoll_rules::calls::Kernels;
use systoll_rules::event::{Trigger, record};
use systoll_rules::interpret::Written;
use systoll_rules::mask::Mask;
use systoll_rules::prove::{Difference, Proof};
use systoll_rules::rule::Rule;
use systoll_rules::upgrade::{Upgrade, renumbered};

use crate::job::{self, Probe, Round, Versions};
use crate::plan::{Plan, Sweep};
use crate::spec::{Operation, ProbeSpec};
use crate::{guests, judge};

/// What a pair of guests made of the differences.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Confirmation {
    pub a: Versions,
    pub b: Versions,
    /// For each difference, whether both guests logged its event as predicted.
    pub confirmed: Vec<bool>,
}

/// Whether a call or a message is logged, and under which key.
fn gist(steps: &[Written]) -> Vec<(bool, Option<&str>)> {
    let is_logged = |step: &Written| {
        step.records
            .iter()
            .any(|kind| record::is_user_message(*kind) || *kind == record::SYSCALL || *kind == record::URINGOP)
    };
    steps.iter().map(|step| (is_logged(step), step.key.as_deref())).collect()
}

/// The same probe before and after, for each way in which one can come near the event.
fn probe_pairs(upgrade: Upgrade<'_>, proof: &Proof, difference: &Difference, root: &ScratchRoot) -> Vec<[Probe; 2]> {
    let [from, to] = upgrade.targets.map(|target| target.machine);
    let tables = upgrade.targets[1].call_tables(Kernels::Target);
    let mut plan = Plan::empty(to, root, &tables, Sweep::TypicalCalls);
    let deciding =
        proof.sets.iter().zip(&difference.outcomes).filter_map(|(set, it)| Some(&set.entries[it.decided_by?].rule));
    plan.add_witness(&difference.event, &deciding.collect::<Vec<&Rule>>());
    let before = |spec: &ProbeSpec| {
        let operation = match spec.operation {
            Operation::Call(abi, nr) => {
                let old = from.abis()[usize::from(abi.is_32_bit())];
                Operation::Call(old, renumbered(Mask::from_iter([nr]), abi, old).iter().next()?)
            }
            other => other,
        };
        ProbeSpec { operation, ..spec.clone() }.probe(from, root)
    };
    plan.specs.iter().zip(plan.probes).filter_map(|(spec, after)| Some([before(spec)?, after])).collect()
}

/// `progress` gets the probes done and their total.
pub fn confirm(
    upgrade: Upgrade<'_>,
    proof: &Proof,
    guests: [&Guest; 2],
    progress: &(dyn Fn(usize, usize) + Sync),
) -> Result<Confirmation, Error> {
    let root = ScratchRoot::for_sources(&[upgrade.source], upgrade.targets[0]);
    let is_playable =
        |found: &Difference| !matches!(found.event.trigger, Trigger::Record(kind) if !record::is_user_message(kind));
    let playable = proof.differences.iter().enumerate().filter(|(_, found)| is_playable(found));
    let pairs =
        playable.flat_map(|(at, found)| probe_pairs(upgrade, proof, found, &root).into_iter().map(move |it| (at, it)));
    let (owners, pairs): (Vec<usize>, Vec<[Probe; 2]>) = pairs.unzip();
    let rounds = [0, 1].map(|side| {
        let probes = pairs.iter().map(|pair| pair[side].clone()).collect();
        [Round::new(root.clone(), job::rules_text(upgrade.source, upgrade.keep_going), probes)]
    });
    let [(a, before), (b, after)] = guests::run_rounds([0, 1].map(|side| (guests[side], &rounds[side][..])), progress)?;
    let mut confirmed = vec![false; proof.differences.len()];
    for (owner, results) in owners.into_iter().zip(before[0].probes.iter().zip(&after[0].probes)) {
        let Difference { event, outcomes, .. } = &proof.differences[owner];
        let seen = [results.0, results.1].map(|result| judge::written(event, result));
        let is_as_predicted = seen.iter().zip(outcomes).all(|(seen, outcome)| gist(seen) == gist(&outcome.written));
        confirmed[owner] |= is_as_predicted && gist(&seen[0]) != gist(&seen[1]);
    }
    Ok(Confirmation { a, b, confirmed })
}

//! What becomes of the log when the same files load on another target: a new kernel, auditctl or architecture.

pub mod port;
mod restate;

use std::collections::BTreeSet;

use restate::{Common, Naming};

use crate::abi::Abi;
use crate::calls::Kernels;
use crate::describe;
use crate::guard::Policy;
use crate::kernel::{BY_DESCRIPTOR, Feature, Has};
use crate::load::{Load, When, load};
use crate::prove::{Mismatch, Proof, ProofScope, Prover, Question, Verdict};
use crate::reach::Reach;
use crate::rule::Action;
use crate::source::Source;
use crate::target::Target;

pub use restate::renumbered;

/// The features that change the records of a logged call, with the calls.
const IN_RECORDS: [(Feature, &str); 3] = [
    (Feature::CwdByDescriptor, BY_DESCRIPTOR),
    (Feature::Openat2, "openat2"),
    (Feature::CachedCreate, "open openat openat2 creat"),
];

/// One set of files, on the target that it has and on the next.
#[derive(Clone, Copy)]
pub struct Upgrade<'a> {
    pub source: &'a Source,
    pub keep_going: bool,
    /// Before, which is side A, and after.
    pub targets: [&'a Target; 2],
}

impl Upgrade<'_> {
    pub fn loads(&self) -> [Load; 2] {
        self.targets.map(|target| load(self.source, target, self.keep_going))
    }

    /// Its events are in the numbers of the new target, where a call stands for the one of its name on the old.
    pub fn compare(&self) -> Proof {
        self.under_each_auditctl(|upgrade| {
            let loads = upgrade.loads();
            let mut proof = upgrade.ask(Question::Same, Naming::SameCalls, &loads);
            proof.mismatches.splice(..0, refused_lines(upgrade.source, &loads));
            upgrade.compare_records(&mut proof, &loads);
            proof
        })
    }

    /// Whether `ported` logs on the new target every job that the source does on the old.
    pub fn covers_jobs(&self, ported: &Source) -> Proof {
        self.under_each_auditctl(|upgrade| {
            let [from, to] = upgrade.targets;
            let loads = [upgrade.source, ported].into_iter().zip([from, to]);
            let loads: Vec<Load> = loads.map(|(source, target)| load(source, target, upgrade.keep_going)).collect();
            let mut proof = upgrade.ask(Question::Covers, Naming::SameJobs, &loads);
            // Its settings would be lost, even if no rule were.
            let stop = loads[1].stop().filter(|_| loads[1].always_stops()).map(|stop| &stop.diagnostic);
            proof.doubts.extend(stop.map(|stop| format!("{} still stops the load: {}", stop.line.place(), stop.cause)));
            proof
        })
    }

    /// Where the release is not known and matters, only what holds under every one is an answer.
    fn under_each_auditctl(&self, prove: impl Fn(Upgrade<'_>) -> Proof) -> Proof {
        let [from, to] = self.targets;
        if !self.loads().iter().any(|load| load.set.depends_on_auditctl) {
            return prove(*self);
        }
        let proofs = from.auditctl_releases().into_iter().map(|release| {
            let [from, to] = [from, to].map(|it| Target { auditctl: it.auditctl.or(Some(release)), ..it.clone() });
            prove(Upgrade { targets: [&from, &to], ..*self })
        });
        let mut proofs: Vec<Proof> = proofs.collect();
        let first = proofs.swap_remove(0);
        if proofs.iter().all(|proof| proof.verdict() == first.verdict()) {
            return first;
        }
        let doubt = "the answer depends on the release of auditctl; name the target's with --auditctl".to_owned();
        Proof { differences: Vec::new(), mismatches: Vec::new(), doubts: vec![doubt], ..first }
    }

    fn ask(&self, question: Question, naming: Naming, loads: &[Load]) -> Proof {
        let common = Common::of(self.targets);
        let sets = [0, 1].map(|side| common.restated(side, &loads[side].set, naming));
        let prover = Prover { target: &common.target, policy: &Policy::default(), scope: ProofScope::Today };
        let mut proof = prover.ask(question, sets.clone());
        // The search leaves a call at its first difference, so a gain could hide a loss.
        if question == Question::Same && proof.shows_no_loss() {
            proof.differences.splice(..0, prover.ask(Question::Covers, sets).differences);
        }
        let doubtful: BTreeSet<(Abi, u32)> =
            (0..2).flat_map(|side| common.doubtful_calls(side, &loads[side].set)).collect();
        proof.doubts.extend(doubtful.first().map(|_| {
            format!(
                "whether `perm` matches {} is not known for both kernels; `systoll audit facts --kernel-image` measures \
                 each, for --facts and --to-facts",
                describe::calls(&doubtful, 4)
            )
        }));
        proof
    }

    fn compare_records(&self, proof: &mut Proof, loads: &[Load; 2]) {
        if !restate::changes_kernel(self.targets) {
            return;
        }
        let tables = self.targets[1].call_tables(Kernels::Target);
        let logging = loads[1].set.rules().filter(|rule| rule.action == Action::Always);
        let logged = logging.fold(Reach::default(), |all, rule| all | Reach::of(rule, &tables));
        for (feature, calls) in IN_RECORDS {
            if !logged.intersects(&Reach::by(&tables, |table| table.abi.mask_of(calls))) {
                continue;
            }
            match self.targets.map(|target| restate::as_run(target).known_kernel().has(feature)) {
                [Has::Yes, Has::Yes] | [Has::No, Has::No] => {}
                [Has::Yes, Has::No] => proof.mismatches.push(Mismatch::KernelRecords { side: 0, feature }),
                [Has::No, Has::Yes] => proof.mismatches.push(Mismatch::KernelRecords { side: 1, feature }),
                _ if proof.verdict() == Verdict::Different => {}
                _ => proof.doubts.push(format!("whether both kernels have {} is not known", feature.title())),
            }
        }
    }
}

fn refused_lines(source: &Source, loads: &[Load; 2]) -> Vec<Mismatch> {
    let refused = |side: usize| loads[side].refusals.iter().filter(|refusal| refusal.when == When::Always);
    let only_on = |side: usize| {
        let on_other: BTreeSet<usize> = refused(1 - side).map(|refusal| refusal.order).collect();
        refused(side).filter(move |refusal| !on_other.contains(&refusal.order)).map(move |refusal| {
            let (line, cause) = (source.lines[refusal.order].clone(), refusal.diagnostic.cause.clone());
            Mismatch::RefusedLine { side, line, cause }
        })
    };
    only_on(1).chain(only_on(0)).collect()
}

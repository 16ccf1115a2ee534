//! What becomes of the log when the same files load on another target: a new kernel, auditctl or architecture.

mod beyond_rules;
pub mod port;
mod restate;

use std::collections::BTreeSet;

use restate::{Calls, Common};

use crate::abi::Abi;
use crate::describe;
use crate::guard::Policy;
use crate::load::{Load, When, load};
use crate::prove::{Mismatch, Proof, ProofScope, Prover, Question, REQUIRES_NOTHING, Verdict};
use crate::rule::Field;
use crate::set::RuleSet;
use crate::source::Source;
use crate::target::{PathFact, Target};

pub use restate::renumbered;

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
            let (loads, common) = (upgrade.loads(), Common::of(upgrade.targets));
            let sets = loads.each_ref().map(|load| &load.set);
            let mut proof = ask(&common, Question::Same, Calls::Shared, sets);
            // The search leaves a call at its first difference, so a gain could hide a loss.
            if proof.shows_no_loss() {
                proof.differences.splice(..0, ask(&common, Question::Covers, Calls::Shared, sets).differences);
            }
            proof.mismatches.splice(..0, refused_lines(upgrade.source, &loads));
            proof.doubts.extend(upgrade.doubts(&common, sets));
            beyond_rules::compare_features(upgrade.targets, sets, &mut proof);
            if proof.verdict() == Verdict::Same && upgrade.targets[0].machine != upgrade.targets[1].machine {
                let lost = upgrade.ask_of_jobs(&common, sets).objections().into_iter().next();
                proof
                    .doubts
                    .extend(lost.map(|lost| format!("the job of a call that B lacks may not be logged there: {lost}")));
            }
            proof
        })
    }

    /// Whether `ported` logs on the new target every job that the source does on the old.
    pub fn covers_jobs(&self, ported: &Source) -> Proof {
        self.under_each_auditctl(|upgrade| {
            let common = Common::of(upgrade.targets);
            let loads =
                [0, 1].map(|side| load([upgrade.source, ported][side], upgrade.targets[side], upgrade.keep_going));
            let sets = loads.each_ref().map(|load| &load.set);
            let mut proof = upgrade.ask_of_jobs(&common, sets);
            proof.doubts.extend(upgrade.doubts(&common, sets));
            // Its settings would be lost, even if no rule were.
            let stop = loads[1].stop().filter(|_| loads[1].always_stops()).map(|stop| &stop.diagnostic);
            proof.doubts.extend(stop.map(|stop| format!("{} still stops the load: {}", stop.line.place(), stop.cause)));
            proof
        })
    }

    /// The first proof that fails, if one does. A successor is judged as each call that it stands for, one at a time.
    fn ask_of_jobs(&self, common: &Common, sets: [&RuleSet; 2]) -> Proof {
        let sets = sets.map(|set| with_absent_paths_as_files(set, self.targets[1]));
        let (sets, replacements) = (sets.each_ref(), common.replacements());
        let shared = ask(common, Question::Covers, Calls::SharedAndMeant, sets);
        if shared.verdict() != Verdict::Same {
            return shared;
        }
        let mut proofs = replacements.iter().map(|pairs| ask(common, Question::Covers, Calls::Replaced(pairs), sets));
        // A set may well log nothing of the calls that are replaced.
        let is_failure =
            |proof: &Proof| !proof.differences.is_empty() || proof.doubts.iter().any(|it| it != REQUIRES_NOTHING);
        proofs.find(is_failure).unwrap_or(shared)
    }

    /// What no proof on the common target can see.
    fn doubts(&self, common: &Common, sets: [&RuleSet; 2]) -> Vec<String> {
        let calls: BTreeSet<(Abi, u32)> = (0..2).flat_map(|side| common.doubtful_calls(side, sets[side])).collect();
        let of_classes = calls.first().map(|_| {
            format!(
                "whether `perm` matches {} is not known for both kernels; `systoll audit facts --kernel-image` measures \
                 each, for --facts and --to-facts",
                describe::calls(&calls, 4)
            )
        });
        of_classes.into_iter().chain(beyond_rules::doubts(self.targets, sets)).collect()
    }

    /// Where the release is not known and matters, only what holds under every one is an answer.
    fn under_each_auditctl(&self, prove: impl Fn(Upgrade<'_>) -> Proof) -> Proof {
        let [from, to] = self.targets;
        if !self.loads().iter().any(|load| load.set.depends_on_auditctl) {
            return prove(*self);
        }
        let proofs = if from.auditctl.is_none() { from } else { to }.auditctl_releases().into_iter().map(|release| {
            let [from, to] = [from, to].map(|it| Target { auditctl: it.auditctl.or(Some(release)), ..it.clone() });
            prove(Upgrade { targets: [&from, &to], ..*self })
        });
        let mut proofs: Vec<Proof> = proofs.collect();
        let first = proofs.swap_remove(0);
        if proofs.iter().all(|proof| proof.verdict() == first.verdict()) {
            return first;
        }
        let doubt =
            "the answer depends on the release of auditctl; name it with --auditctl or --to-auditctl".to_owned();
        Proof { differences: Vec::new(), mismatches: Vec::new(), doubts: vec![doubt], ..first }
    }
}

/// `calls` are those of side A.
fn ask(common: &Common, question: Question, calls: Calls<'_>, [a, b]: [&RuleSet; 2]) -> Proof {
    let prover = Prover { target: &common.target, policy: &Policy::default(), scope: ProofScope::Today };
    prover.ask(question, [common.restated(0, a, calls), common.restated(1, b, Calls::Shared)])
}

/// A `-w` on what is absent today is a watch on a file, also where the folder above it is absent too.
fn with_absent_paths_as_files(set: &RuleSet, target: &Target) -> RuleSet {
    let mut set = set.clone();
    for field in set.entries.iter_mut().flat_map(|entry| &mut entry.rule.fields) {
        if let Field::Watch(path) = field
            && target.facts.path(path) == PathFact::Absent
        {
            *field = Field::Path(path.clone());
        }
    }
    set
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

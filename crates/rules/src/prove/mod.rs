//! The prover: do two rule sets log the same, for every event on every ABI of the target?

mod calls;
mod cases;
mod class;
mod covers;
mod encode;
mod examples;
mod forced;
mod lists;
mod liveness;
mod logic;
mod mismatch;
mod pieces;
mod proof;
mod search;
mod stale;
mod watches;
mod witness;

use calls::Depth;
use class::{Class, Item, Numbering, Side, Traits};
use logic::Bounded;
use rustc_hash::FxHashMap;
use search::Search;
use stale::StaleWatches;

use crate::calls::{CallTable, Kernels};
use crate::guard::Policy;
use crate::keep::beside;
use crate::kernel::Feature;
use crate::load::load;
use crate::mask::CALL_LIMIT;
use crate::rule::Field;
use crate::set::{Origin, RuleSet};
use crate::source::Source;
use crate::target::{Form, PathFact, Target, without_trailing_slashes};

pub use cases::Cases;
pub use covers::{COVERS_ASSUMES, REQUIRES_NOTHING, companions_dropped};
pub use examples::{Example, Examples, Expectation};
pub use liveness::{Caveat, Liveness, LivenessAnalysis, Shadowing};
pub use mismatch::{Mismatch, SIDES, in_settings};
pub use proof::{Change, Difference, Group, Proof, Question, Verdict};

/// The comparison ends at this many open questions.
const MAX_DOUBTS: usize = 10;
/// The most things that a load may stop for, past those that both sets meet alike. Each is part of the condition of
/// every later rule.
const MAX_HARD_DEPS: usize = 256;

/// The kernels, and the states of the target's paths, for which a proof holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProofScope {
    /// On the target's kernel, with each path standing for what it leads to today.
    Today,
    /// On the target's kernel, whatever an absent path becomes.
    ThisKernel,
    /// On any kernel of the target's series, and whatever an absent path becomes.
    Series,
    /// On every kernel that we know, and whatever an absent path becomes.
    AllKernels,
}

impl ProofScope {
    /// A bundle falls back on another series of kernels, and a plain file cannot.
    pub fn of_tuning(form: Form, only_this_kernel: bool) -> ProofScope {
        match form {
            _ if only_this_kernel => ProofScope::ThisKernel,
            Form::Bundle => ProofScope::Series,
            Form::File => ProofScope::AllKernels,
        }
    }

    pub fn kernels(self) -> Kernels {
        match self {
            ProofScope::Today | ProofScope::ThisKernel => Kernels::Target,
            ProofScope::Series => Kernels::Series,
            ProofScope::AllKernels => Kernels::AllKnown,
        }
    }
}

/// Compares two sets for one target.
#[derive(Clone, Copy)]
pub struct Prover<'a> {
    pub target: &'a Target,
    pub policy: &'a Policy,
    pub scope: ProofScope,
}

impl Prover<'_> {
    pub fn call_tables(&self) -> [CallTable; 2] {
        self.policy.call_tables(self.target, self.scope.kernels())
    }

    /// Compares what two texts load, under every release of auditctl that the target may have.
    pub fn compare_sources(&self, sources: [&Source; 2], keep_going: [bool; 2]) -> Proof {
        self.ask_of_sources(Question::Same, sources, keep_going, None)
    }

    /// The answer holds with any choice of the `foreign` rules added to both.
    pub fn ask_of_sources(
        &self,
        question: Question,
        sources: [&Source; 2],
        keep_going: [bool; 2],
        foreign: Option<&Source>,
    ) -> Proof {
        let load_both = |target: &Target| {
            [0, 1].map(|side| beside(load(sources[side], target, keep_going[side]).set, foreign, target))
        };
        let sets = load_both(self.target);
        if !sets.iter().any(|set| set.depends_on_auditctl) {
            return self.ask(question, sets);
        }
        let proofs = self.target.auditctl_releases().into_iter().map(|release| {
            let target = Target { auditctl: Some(release), ..self.target.clone() };
            (release, Prover { target: &target, ..*self }.ask_of_events(question, load_both(&target)))
        });
        let mut proofs: Vec<_> = proofs.collect();
        let count = |verdict| proofs.iter().filter(|(_, proof)| proof.verdict() == verdict).count();
        let is_unanimous = count(Verdict::Same) == proofs.len() || count(Verdict::Different) == proofs.len();
        let (release, mut proof) =
            proofs.remove(proofs.iter().position(|(_, proof)| proof.verdict() != Verdict::Same).unwrap_or(0));
        if !is_unanimous && proof.verdict() == Verdict::Different {
            proof.differences.clear();
            proof.mismatches.clear();
            proof.doubts = vec![format!(
                "they differ under auditctl {release} but not under every release; name the target's with --auditctl"
            )];
        }
        self.with_mismatches(question, proof)
    }

    pub fn compare(&self, sets: [RuleSet; 2]) -> Proof {
        self.ask(Question::Same, sets)
    }

    pub fn ask(&self, question: Question, sets: [RuleSet; 2]) -> Proof {
        self.with_mismatches(question, self.ask_of_events(question, sets))
    }

    fn with_mismatches(&self, question: Question, mut proof: Proof) -> Proof {
        if question == Question::Covers {
            return proof;
        }
        let settings = in_settings(&proof.sets);
        if settings.is_empty() {
            match mismatch::in_settings_at_stops(&proof.sets, &self.target.facts) {
                Ok(mismatches) => proof.mismatches.extend(mismatches),
                Err(doubt) => proof.doubts.push(doubt),
            }
        } else if proof.sets.iter().all(|set| set.origin != Origin::Listing) {
            proof.mismatches.extend(settings);
        } else {
            proof.doubts.push("one set has settings, and the other is a listing, which shows none".to_owned());
        }
        // A rule that only one set has mostly shows in an event, which says it better.
        if proof.differences.is_empty() {
            proof.mismatches.extend(mismatch::in_removal_records(&proof.sets, self.target, &self.call_tables()));
        }
        proof
    }

    fn ask_of_events(&self, question: Question, mut sets: [RuleSet; 2]) -> Proof {
        if self.scope != ProofScope::Today {
            return self.ask_as_spelled(question, sets);
        }
        sets.iter_mut().for_each(|set| self.settle_paths(set));
        let stale = StaleWatches::of(&sets, &self.target.facts);
        sets.iter_mut().for_each(|set| set.resolve_paths(&self.target.facts));
        let mut proof = self.ask_as_spelled(question, sets);
        if let Some(left) = stale.left_of(&proof.sets).filter(|_| proof.verdict() == Verdict::Same) {
            stale.conclude(question, &mut proof, self.ask_as_spelled(question, left));
        }
        proof
    }

    fn ask_as_spelled(&self, question: Question, sets: [RuleSet; 2]) -> Proof {
        let tables = CallTable::for_rules(self.call_tables(), sets.iter().flat_map(RuleSet::rules));
        let mut doubts: Vec<String> = sets.iter().filter_map(|set| set.doubt.clone()).collect();
        let (mut differences, mut truncated, mut finished) = (Vec::new(), false, false);
        let shared = encode::shared_hard_deps(&[&sets[0], &sets[1]]).len();
        if sets.iter().any(|set| set.hard_deps.len() > shared + MAX_HARD_DEPS) {
            doubts.push(format!(
                "the loads may stop for more than {MAX_HARD_DEPS} reasons that they do not share, which is systoll's limit; use -i or --keep-going"
            ));
        } else if let Ok(mut search) = Search::new([&sets[0], &sets[1]], &tables) {
            search.only_losses = question == Question::Covers;
            finished = self.search(&mut search).is_ok();
            truncated = search.is_full() || !finished;
            doubts.append(&mut search.doubts);
            differences = search.differences.into_values().map(|(difference, _)| difference).collect();
        }
        if !finished && differences.is_empty() {
            doubts.push("the proof outgrew its limits".to_owned());
        }
        Proof { sets, differences, mismatches: Vec::new(), truncated, doubts }
    }

    /// Spells each path as what it is today.
    pub(crate) fn settle_paths(&self, set: &mut RuleSet) {
        let facts = &self.target.facts;
        for entry in &mut set.entries {
            for field in &mut entry.rule.fields {
                match field {
                    Field::Watch(path) if entry.deps.is_empty() && facts.path(path) == PathFact::Absent => {
                        *field = Field::Path(path.clone())
                    }
                    // A final slash matters only on a symbolic link, which it makes the kernel follow.
                    Field::Dir(path) if matches!(facts.path(path), PathFact::Directory | PathFact::Absent) => {
                        *path = without_trailing_slashes(path).to_owned()
                    }
                    _ => {}
                }
            }
        }
    }

    fn search(&self, search: &mut Search<'_>) -> Bounded<()> {
        let mut numbering = Numbering::default();
        let [a, b] = search.sets;
        let mut sides =
            [Side::new(a, &mut search.encoder, &mut numbering)?, Side::new(b, &mut search.encoder, &mut numbering)?];
        if search.only_losses {
            let classes = self.differing_classes(search, &mut sides)?;
            return covers::look_for_losses(search, &sides, classes);
        }
        search.compare_settings()?;
        search.compare_record_filters(&sides)?;
        search.compare_task_lists(&sides, self.target.surely_has(Feature::ExeIgnoredAtFork))?;
        let mut unsettled = Vec::new();
        for class in self.differing_classes(search, &mut sides)? {
            if !search.is_full() && !calls::compare(search, &class, Depth::LoneRules)? {
                unsettled.push(class);
            }
        }
        for class in unsettled {
            if !search.differences.is_empty() {
                search.encoder.logic.wind_down();
            }
            if !search.is_full() && search.doubts.len() < MAX_DOUBTS {
                calls::compare(search, &class, Depth::Full)?;
            }
        }
        search.compare_watched_paths();
        search.compare_order_of_loading();
        // These show in the same events as the rules that cause them, so they are looked into last.
        let found = search.differences.len();
        search.compare_name_collection(&sides)?;
        if search.differences.len() == found {
            search.compare_signal_counters(&mut sides)?;
        }
        Ok(())
    }

    /// The classes of calls for which the two sets do not have the very same rules in the same order.
    /// The search for losses gets all classes, since it also holds each against the other lists.
    fn differing_classes(&self, search: &mut Search<'_>, sides: &mut [Side<'_>; 2]) -> Bounded<Vec<Class>> {
        let tables = search.tables;
        let lossless = search
            .sets
            .iter()
            .fold(self.policy.quiet_calls(tables), |calls, set| calls | self.policy.lossy_calls(set.rules(), tables));
        let wants_all = search.only_losses;
        let are_alike = |items: &[Vec<Item>; 2]| if wants_all { items[0].is_empty() } else { class::are_alike(items) };
        let mut calls_by_class: FxHashMap<(Traits, [Vec<Item>; 2]), Vec<u32>> = FxHashMap::default();
        let memberships = class::memberships(search.sets);
        for (table, lossless) in tables.iter().zip(lossless.0) {
            // Calls that are in the same masks and of one kind have the same items, so one stands for them all.
            let mut alike: FxHashMap<_, Vec<u32>> = FxHashMap::default();
            let kind = |nr: u32| {
                (Traits::of(table, nr, lossless.contains(nr)), table.perm_test(nr), &memberships[nr as usize])
            };
            (0..CALL_LIMIT).for_each(|nr| alike.entry(kind(nr)).or_default().push(nr));
            let mut alike = Vec::from_iter(alike);
            alike.sort_by_key(|(_, calls)| calls[0]);
            for ((traits, ..), calls) in alike {
                let mut items_of = |side: usize| sides[side].items(&mut search.encoder, table, calls[0]);
                let items = [items_of(0)?, items_of(1)?];
                if !are_alike(&items) {
                    calls_by_class.entry((traits, items)).or_default().extend(calls);
                }
            }
        }
        calls_by_class.values_mut().for_each(|calls| calls.sort());
        let mut classes: Vec<Class> =
            calls_by_class.into_iter().map(|((traits, items), calls)| Class { traits, calls, items }).collect();
        classes.sort_by_key(|class| (class.traits.abi, class.calls[0]));
        let items = sides.each_ref().map(Side::worker_items);
        if !are_alike(&items) {
            classes.push(Class { traits: Traits::WORKER, calls: Vec::new(), items });
        }
        Ok(classes)
    }
}

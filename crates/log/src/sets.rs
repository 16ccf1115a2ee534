//! The two sets of a run, compiled once for all threads.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use systoll_rules::calls::{CallTable, Kernels};
use systoll_rules::guard::Policy;
use systoll_rules::interpret::raises_audit_signals;
use systoll_rules::prove::{ProofScope, Prover, Question};
use systoll_rules::rule::{Action, List, Rule};
use systoll_rules::set::{Dependency, RuleSet};
use systoll_rules::target::Target;

use crate::disk::{Disk, Provenance};
use crate::filters::Filters;
use crate::matcher::{Matcher, Vocabulary};
use crate::paths::RulePaths;

/// One set, as far as it loads.
pub struct Loaded<'a> {
    pub set: &'a RuleSet,
    pub matcher: Matcher<'a>,
    pub filters: Filters<'a>,
    /// Without a rule on kill, the kernel writes no OBJ_PID record for any signal.
    pub notes_signals: bool,
}

/// The set under which the log was written, and the one that it is replayed under. Either may be missing.
pub struct Sets<'a> {
    pub(crate) own: Option<Loaded<'a>>,
    pub(crate) other: Option<Loaded<'a>>,
    pub(crate) paths: RulePaths,
    pub(crate) vocabulary: Vocabulary,
    pub(crate) target: &'a Target,
    pub(crate) disk: &'a dyn Disk,
    pub(crate) log: Provenance,
    pub(crate) tables: [CallTable; 2],
    /// What the target lacks and only the other set needs, so that some of its rules do not load.
    pub(crate) missing: BTreeSet<Dependency>,
    are_alike: OnceLock<bool>,
}

/// Whether each entry would fail to load for the lack of one of these.
fn held_back<'a>(set: &'a RuleSet, missing: &'a BTreeSet<Dependency>) -> impl Iterator<Item = bool> {
    let stop = set.hard_deps.iter().position(|dependency| missing.contains(dependency)).unwrap_or(usize::MAX);
    set.entries.iter().map(move |entry| entry.hard_deps > stop || entry.deps.iter().any(|it| missing.contains(it)))
}

/// The task, user, exclude and filesystem rules of which a record in the log shows that they did not drop it.
fn in_force(own: &RuleSet) -> Vec<&Rule> {
    let drops = |rule: &&Rule| rule.key.is_none() && (rule.list == List::Exclude || rule.action == Action::Never);
    let on = |list: List| own.rules().filter(move |rule| rule.list == list);
    let unshielded = [List::User, List::Exclude].into_iter().flat_map(|list| on(list).take_while(drops));
    unshielded.chain(on(List::Task)).chain(on(List::Filesystem)).collect()
}

impl<'a> Sets<'a> {
    /// The own set is taken to have loaded whole, since the log is from another time.
    pub fn new(sets: [Option<&'a RuleSet>; 2], target: &'a Target, disk: &'a dyn Disk, log: Provenance) -> Sets<'a> {
        let paths = RulePaths::of(sets.into_iter().flatten().flat_map(RuleSet::rules), &target.facts, disk, log);
        let [shared, of_other] = sets.map(|set| set.map(|set| set.missing_today(target)).unwrap_or_default());
        let (missing, in_force) = (&of_other - &shared, sets[0].map(in_force).unwrap_or_default());
        let (mut vocabulary, tables) = (Vocabulary::default(), target.call_tables(Kernels::Target));
        let mut load = |set: &'a RuleSet| {
            let entries = (0..).zip(set.rules()).zip(held_back(set, &missing));
            let loaded: Vec<(u32, &Rule)> =
                entries.filter_map(|(entry, is_held)| (!is_held).then_some(entry)).collect();
            let mut matcher = Matcher::of(set.rules(), &loaded, &in_force, &paths, &mut vocabulary);
            for (entry, is_held) in matcher.entries.iter_mut().zip(held_back(set, &shared)) {
                entry.is_held_back = is_held && log == Provenance::Target;
            }
            let notes_signals = loaded.iter().any(|(_, rule)| raises_audit_signals(rule, &tables));
            Loaded { set, matcher, filters: Filters::of(&loaded, &in_force), notes_signals }
        };
        let [own, other] = sets.map(|set| set.map(&mut load));
        Sets { own, other, paths, vocabulary, target, disk, log, tables, missing, are_alike: OnceLock::new() }
    }

    /// Whether the prover shows that the two sets log the same.
    pub(crate) fn are_proved_alike(&self) -> bool {
        let (Some(own), Some(other)) = (&self.own, &self.other) else { return false };
        *self.are_alike.get_or_init(|| {
            let prover = Prover { target: self.target, policy: &Policy::default(), scope: ProofScope::ThisKernel };
            let proof = prover.ask(Question::Same, [own.set.clone(), other.set.clone()]);
            proof.doubts.is_empty() && proof.differences.is_empty()
        })
    }
}

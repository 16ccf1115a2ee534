//! The two sets of a run, compiled once for all threads.

use std::collections::BTreeSet;

use systoll_rules::calls::{CallTable, Kernels};
use systoll_rules::rule::{List, Rule};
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
}

/// Where the other set's load stops. The own set is taken to have loaded whole, since the log is from another time.
fn stopping_dependency(own: Option<&RuleSet>, other: &RuleSet, target: &Target) -> Option<usize> {
    let missing: BTreeSet<Dependency> = other.missing_today(target);
    let is_shared = |dependency: &Dependency| own.is_some_and(|own| own.hard_deps.contains(dependency));
    other.hard_deps.iter().position(|dependency| missing.contains(dependency) && !is_shared(dependency))
}

impl<'a> Sets<'a> {
    pub fn new(sets: [Option<&'a RuleSet>; 2], target: &'a Target, disk: &'a dyn Disk, log: Provenance) -> Sets<'a> {
        let paths = RulePaths::of(sets.into_iter().flatten().flat_map(RuleSet::rules), &target.facts, disk, log);
        let is_of_few = |rule: &&Rule| !matches!(rule.list, List::Exit | List::Uring);
        let in_force: Vec<&Rule> = sets[0].into_iter().flat_map(RuleSet::rules).filter(is_of_few).collect();
        let mut vocabulary = Vocabulary::default();
        let mut load = |set: &'a RuleSet, stop: Option<usize>| {
            let entries = (0..).zip(&set.entries).filter(|(_, entry)| stop.is_none_or(|stop| entry.hard_deps <= stop));
            let loaded: Vec<(u32, &Rule)> = entries.map(|(index, entry)| (index, &entry.rule)).collect();
            let matcher = Matcher::of(set.rules(), &loaded, &in_force, &paths, &mut vocabulary);
            Loaded { set, matcher, filters: Filters::of(&loaded, &in_force) }
        };
        let own = sets[0].map(|set| load(set, None));
        let other = sets[1].map(|set| load(set, stopping_dependency(sets[0], set, target)));
        Sets { own, other, paths, vocabulary, target, disk, log, tables: target.call_tables(Kernels::Target) }
    }

    /// What the replayed set needs, so that its load stops for the lack of it.
    pub(crate) fn missing_for_replay(&self) -> Option<&Dependency> {
        let other = self.other.as_ref()?.set;
        stopping_dependency(self.own.as_ref().map(|own| own.set), other, self.target).map(|at| &other.hard_deps[at])
    }
}

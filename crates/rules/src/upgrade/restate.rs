//! Two targets' sets, each restated for one common target, so that the prover can compare them.
//!
//! That target is the new one, with every call in a perm class that is so on either. A rule with `perm` then loses the
//! calls that its own kernel does not class.

use std::array::from_fn;
use std::collections::{BTreeMap, BTreeSet};

use crate::abi::Abi;
use crate::calls::{CallTable, Kernels, of_perm};
use crate::families::{Member, job_argument, successor};
use crate::kernel::{Feature, Has, MeasuredAbi, MeasuredKernel};
use crate::mask::Mask;
use crate::rule::{Action, Attr, Field, List, Op, Perm, Rule};
use crate::set::{Entry, RuleSet};
use crate::target::Target;

/// Which of the old target's calls a restated set is about.
#[derive(Clone, Copy)]
pub enum Calls<'a> {
    /// Those that the new one has too.
    Shared,
    /// Likewise, where a rule that lists calls and has no `arch` means its native ones.
    SharedAndMeant,
    /// By ABI, some that the new one lacks, each as the call that does its job there.
    Replaced(&'a Replacements),
}

/// By ABI, pairs of a call and its successor. No successor is there twice.
pub type Replacements = [Vec<(&'static str, &'static str)>; 2];

/// The target for both sets, and what each side's kernel classes there.
pub struct Common {
    pub target: Target,
    /// By side, the native ABI and the 32-bit one.
    abis: [[Abi; 2]; 2],
    /// By side and ABI, in the new target's numbers. `None` if both sides have one kernel.
    members: Option<[[Members; 2]; 2]>,
}

/// The calls on which each of `r`, `w`, `x` and `a` can hold, and those of which that is not known.
#[derive(Clone, Copy)]
struct Members {
    known: [Mask; 4],
    doubtful: [Mask; 4],
}

/// The calls of these names. A number that has no name is the same on every ABI.
pub fn renumbered(calls: Mask, from: Abi, to: Abi) -> Mask {
    let by_name = |nr: u32| match from.call_name(nr) {
        Some(name) => to.call_number(name),
        None => Some(nr).filter(|nr| to.call_name(*nr).is_none()),
    };
    if calls == Mask::ALL || from == to { calls } else { calls.iter().filter_map(by_name).collect() }
}

/// A series stands for its release that was run.
pub fn as_run(target: &Target) -> Target {
    Target { kernel: target.known_kernel().as_run(), ..target.clone() }
}

pub fn changes_kernel(targets: [&Target; 2]) -> bool {
    let [from, to] = targets.map(|target| target.known_kernel());
    (from.machine, from.version, from.release, from.measured) != (to.machine, to.version, to.release, to.measured)
}

impl Members {
    fn of(table: &CallTable) -> Members {
        let doubtful = Perm::LETTERS.map(|(letter, _)| table.doubtful_perm_calls(letter));
        Members { known: from_fn(|index| table.perm_calls(Perm::LETTERS[index].0) - doubtful[index]), doubtful }
    }

    /// A call that only the new ABI has is no change, so it is classed as it is there.
    fn moved(self, from: Abi, to: Abi, there: Members) -> Members {
        let is_new = to.assigned_calls() - renumbered(from.assigned_calls(), from, to);
        let moved =
            |own: [Mask; 4], other: [Mask; 4]| from_fn(|it| renumbered(own[it], from, to) | (other[it] & is_new));
        Members { known: moved(self.known, there.known), doubtful: moved(self.doubtful, there.doubtful) }
    }
}

impl Common {
    pub fn of(targets: [&Target; 2]) -> Common {
        let abis = targets.map(|target| target.machine.abis());
        if !changes_kernel(targets) {
            return Common { target: targets[1].clone(), abis, members: None };
        }
        let [from, to] = targets.map(as_run);
        let [old, new] = [&from, &to].map(|target| target.call_tables(Kernels::Target).each_ref().map(Members::of));
        let old = [0, 1].map(|abi| old[abi].moved(abis[0][abi], abis[1][abi], new[abi]));

        let in_either = [0, 1].map(|index| {
            let (abi, none) = (abis[1][index], Mask::EMPTY);
            let by_argument = abi.mask_of("open openat openat2 socketcall");
            MeasuredAbi::new(abi, from_fn(|it| (old[index].known[it] | new[index].known[it]) - by_argument), none, none)
        });
        let ignores_exe = [&from, &to].iter().all(|it| it.known_kernel().has(Feature::ExeIgnoredAtFork) == Has::Yes);
        let common = MeasuredKernel {
            // It only has to name a kernel: the measurement decides all that the proof asks of one.
            release: to.kernel.map_or("0.0".to_owned(), |version| version.to_string()),
            abis: in_either.into(),
            features: BTreeMap::from([(Feature::Openat2, true), (Feature::ExeIgnoredAtFork, ignores_exe)]),
        };
        Common { target: to.with_measured(common), abis, members: Some([old, new]) }
    }

    /// The calls of a rule that its `perm` may or may not match on one of the two kernels. Neither side keeps them.
    fn doubtful(&self, abi: usize, rule: &Rule) -> Mask {
        let sides = self.members.iter().flatten().map(|side| side[abi]);
        let doubts =
            sides.flat_map(|it| rule.perms().map(move |perm| of_perm(&it.doubtful, perm) - of_perm(&it.known, perm)));
        doubts.fold(Mask::EMPTY, |all, calls| all | calls) & rule.mask
    }

    pub fn doubtful_calls(&self, side: usize, set: &RuleSet) -> BTreeSet<(Abi, u32)> {
        let rules = set.rules().filter(|rule| rule.list == List::Exit);
        let of_abis = rules.flat_map(|rule| [0, 1].map(|abi| (abi, self.on_new_abi(side, abi, rule, Calls::Shared))));
        let doubts =
            of_abis.flat_map(|(abi, rules)| rules.into_iter().map(move |rule| (abi, self.doubtful(abi, &rule))));
        doubts.flat_map(|(abi, calls)| calls.iter().map(move |nr| (self.abis[1][abi], nr))).collect()
    }

    /// The calls that a side's own kernel keeps from a rule, and the common one would not.
    fn unclassed(&self, side: usize, abi: usize, rule: &Rule) -> Mask {
        let Some(members) = &self.members else { return Mask::EMPTY };
        let [own, other] = [side, 1 - side].map(|side| members[side][abi].known);
        let openat2 = self.abis[1][abi].mask_of("openat2");
        let only_there = rule.perms().map(|perm| (of_perm(&other, perm) | openat2) - of_perm(&own, perm));
        only_there.fold(self.doubtful(abi, rule), |all, calls| all | calls) & rule.mask
    }

    /// The calls on which a rule of the old target matches there, and by its `perm` cannot on the new one.
    pub fn lost_by_class(&self, abi: usize, rule: &Rule) -> Mask {
        self.unclassed(1, abi, rule) - self.unclassed(0, abi, rule)
    }

    /// Every call that the new target lacks and has a successor for, in as few groups as will do.
    pub fn replacements(&self) -> Vec<Replacements> {
        let mut groups: Vec<Replacements> = Vec::new();
        for (abi, (from, to)) in self.abis[0].into_iter().zip(self.abis[1]).enumerate() {
            let lacking = from.call_names().filter(|name| to.call_number(name).is_none());
            for (name, heir) in lacking.filter_map(|name| Some((name, successor(to, name)?))) {
                let free = groups.iter().position(|group| group[abi].iter().all(|pair| pair.1 != heir));
                let free = free.unwrap_or(groups.len());
                groups.resize(groups.len().max(free + 1), Replacements::default());
                groups[free][abi].push((name, heir));
            }
        }
        groups
    }

    /// What a rule is on one ABI of the new target, with an `arch` of its own.
    pub fn on_new_abi(&self, side: usize, abi: usize, rule: &Rule, calls: Calls<'_>) -> Vec<Rule> {
        let (from, to) = (self.abis[side][abi], self.abis[1][abi]);
        let is_by_accident = from != to && abi == 1 && rule.mask != Mask::ALL && rule.arch_tests().next().is_none();
        if !rule.admits_arch(from.audit_arch()) || (is_by_accident && !matches!(calls, Calls::Shared)) {
            return Vec::new();
        }
        let mut fields: Vec<Field> = rule.fields.iter().filter(|it| it.attr() != Some(Attr::Arch)).cloned().collect();
        fields.push(Field::Number { attr: Attr::Arch, op: Op::Eq, value: to.audit_arch() });
        let same = Rule { mask: renumbered(rule.mask, from, to), fields, key: rule.key.clone(), ..*rule };
        let Calls::Replaced(pairs) = calls else { return vec![same] };
        let listed = pairs[abi].iter().filter(|(name, _)| rule.mask.intersects(&from.mask_of(name)));
        let mut rules: Vec<Rule> = Vec::new();
        for rule in listed.filter_map(|(name, heir)| for_heir(&same, name, heir, to)) {
            match rules.iter_mut().find(|other| other.fields == rule.fields) {
                Some(other) => other.mask |= rule.mask,
                None => rules.push(rule),
            }
        }
        rules
    }

    pub fn restated(&self, side: usize, set: &RuleSet, calls: Calls<'_>) -> RuleSet {
        let is_moved = self.abis[side] != self.abis[1];
        let restate = |entry: &Entry| -> Vec<Entry> {
            let rule = &entry.rule;
            let is_for_any_call = rule.mask == Mask::ALL && rule.arch_tests().next().is_none();
            let stays = (is_for_any_call || !is_moved) && (0..2).all(|abi| self.unclassed(side, abi, rule).is_empty());
            if rule.list != List::Exit || (stays && !matches!(calls, Calls::Replaced(_))) {
                return vec![Entry { rule: self.with_new_arches(side, rule), ..entry.clone() }];
            }
            let on_abis =
                (0..2).flat_map(|abi| self.on_new_abi(side, abi, rule, calls).into_iter().map(move |it| (abi, it)));
            let classed =
                on_abis.map(|(abi, rule)| Rule { mask: rule.mask - self.unclassed(side, abi, &rule), ..rule });
            classed.map(|rule| Entry { rule, ..entry.clone() }).collect()
        };
        RuleSet { entries: set.entries.iter().flat_map(restate).collect(), ..set.clone() }
    }

    fn with_new_arches(&self, side: usize, rule: &Rule) -> Rule {
        let mut rule = rule.clone();
        for field in &mut rule.fields {
            if let Field::Number { attr: Attr::Arch, value, .. } = field
                && let Some(abi) = self.abis[side].iter().position(|abi| abi.audit_arch() == *value)
            {
                *value = self.abis[1][abi].audit_arch();
            }
        }
        rule
    }
}

/// The rule for the call that does this one's job, with each argument where that call has it. A test that cannot move
/// counts as one that logs, so that no less is asked of a ported set than its source gives.
fn for_heir(rule: &Rule, name: &str, heir: &str, abi: Abi) -> Option<Rule> {
    let moved = |field: &Field| match (field, Attr::ARGUMENTS.iter().position(|it| Some(*it) == field.attr())) {
        (&Field::Number { op, value, .. }, Some(own)) => {
            let place = Member::named(name)?.places_in(Member::named(heir)?, &[own])?[0];
            Some(Field::Number { attr: Attr::ARGUMENTS[place], op, value })
        }
        _ => Some(field.clone()),
    };
    let mut fields: Vec<Field> = rule.fields.iter().filter_map(moved).collect();
    let is_kept = fields.len() == rule.fields.len() || rule.action == Action::Always;
    fields.extend(job_argument(name).map(|(at, value)| Field::Number { attr: Attr::ARGUMENTS[at], op: Op::Eq, value }));
    is_kept.then(|| Rule { mask: abi.mask_of(heir), fields, key: rule.key.clone(), ..*rule })
}

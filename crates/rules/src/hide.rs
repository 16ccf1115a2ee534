//! Rules whose events a guard takes. A tuned set has none, but a rule that is added after it can be one.

use std::collections::{BTreeMap, BTreeSet};

use crate::abi::Abi;
use crate::cost::hot_call_numbers;
use crate::guard::Policy;
use crate::mask::Mask;
use crate::prove::{Mismatch, Proof, ProofScope, Prover, Question, REQUIRES_NOTHING, Verdict};
use crate::rule::{Action, Attr, Field, List, Op, Rule};
use crate::set::{Entry, Origin, RuleSet};
use crate::target::Target;

/// An exception that someone wrote names a call or two; a guard without a hot call names many.
const FEWEST_COLD_CALLS: usize = 8;

/// The kernel keeps no comment, so a loaded guard is known only by its shape.
pub fn looks_like_guard(rule: &Rule, abi: Abi) -> bool {
    let Some((last, conditions)) = rule.fields.split_last() else { return false };
    (rule.list, rule.action, &rule.key) == (List::Exit, Action::Never, &None)
        && *last == Field::Number { attr: Attr::Arch, op: Op::Eq, value: abi.audit_arch() }
        && conditions.iter().all(|field| field.attr().is_some_and(|attr| Attr::USER_IDS.contains(&attr)))
        && rule.mask != Mask::ALL
        && (rule.mask.len() >= FEWEST_COLD_CALLS || hot_call_numbers(abi).any(|nr| rule.mask.contains(nr)))
}

/// A rule that logs something in the first set, which a rule of the second drops.
pub struct Hidden {
    pub rule: Entry,
    pub by: Entry,
    pub calls: BTreeSet<(Abi, u32)>,
}

/// In the order of the first set, and then what the prover could not settle.
pub fn hidden(sets: [RuleSet; 2], target: &Target) -> (Vec<Hidden>, Vec<String>) {
    let proof = Prover { target, policy: &Policy::default(), scope: ProofScope::Today }.ask(Question::Covers, sets);
    let mut found: BTreeMap<usize, Hidden> = BTreeMap::new();
    for difference in &proof.differences {
        let [Some(rule), Some(by)] = difference.outcomes.each_ref().map(|outcome| outcome.decided_by) else { continue };
        let [own, other] = [&proof.sets[0].entries[rule], &proof.sets[1].entries[by]];
        if own.rule.action == Action::Always && own.rule.list.is_counted() {
            let new = || Hidden { rule: own.clone(), by: other.clone(), calls: BTreeSet::new() };
            found.entry(rule).or_insert_with(new).calls.extend(&difference.calls);
        }
    }
    (found.into_values().collect(), proof.doubts.into_iter().filter(|doubt| doubt != REQUIRES_NOTHING).collect())
}

/// Adds to a proof the rules that a loaded guard hides. They log nothing, so no event tells the sets apart, but
/// someone has loaded them and counts on their records.
pub fn add_hidden_rules(proof: &mut Proof, target: &Target) {
    for side in (0..2).filter(|side| proof.sets[*side].origin == Origin::Kernel) {
        let (loaded, other) = (&proof.sets[side], &proof.sets[1 - side]);
        let is_guard = |entry: &Entry| looks_like_guard(&entry.rule, target.machine.native());
        if !loaded.entries.iter().any(is_guard) {
            continue;
        }
        let unguarded = RuleSet::of_entries(loaded.entries.iter().filter(|entry| !is_guard(entry)).cloned());
        let (found, _) = hidden([unguarded, RuleSet::of_entries(loaded.entries.iter().cloned())], target);
        let unasked = found.into_iter().filter(|found| is_guard(&found.by) && !is_asked_for(found, other, target));
        let mismatch = |Hidden { rule, by, calls }| Mismatch::HiddenRule {
            side,
            line: rule.lines[0].clone(),
            guard: by.lines[0].clone(),
            calls,
        };
        let mismatches: Vec<Mismatch> = unasked.map(mismatch).collect();
        proof.mismatches.extend(mismatches);
    }
}

/// Whether the set has rules for the same events. Then what looks like a guard is an exception that its author made.
fn is_asked_for(Hidden { rule, by, .. }: &Hidden, set: &RuleSet, target: &Target) -> bool {
    let (rule, guard) = (&rule.rule, &by.rule);
    let hidden_part = match rule.list {
        List::Exit => {
            Rule { mask: rule.mask & guard.mask, fields: [&rule.fields[..], &guard.fields].concat(), ..rule.clone() }
        }
        _ => rule.clone(),
    };
    let logging = set.rules().filter(|rule| rule.action == Action::Always && rule.list.is_counted());
    let sets = [vec![hidden_part], logging.cloned().collect()];
    let prover = Prover { target, policy: &Policy::default(), scope: ProofScope::Today };
    prover.ask(Question::Covers, sets.map(|rules| RuleSet::of_entries(rules.into_iter().map(Entry::bare)))).verdict()
        == Verdict::Same
}

//! `audit verify`: the same probes under two sets and under a reference, each in a guest of its own.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use systoll_guest::{Error, Guest};
use systoll_host::loading::{Tolerate, load_whole};
use systoll_host::scratch::ScratchRoot;
use systoll_rules::abi::Abi;
use systoll_rules::calls::{CallTable, Kernels};
use systoll_rules::emit::rule_text;
use systoll_rules::event::record::is_user_message;
use systoll_rules::guard::Policy;
use systoll_rules::load::{Load, When, load};
use systoll_rules::mask::Mask;
use systoll_rules::meaning::{Counterexample, StateDifference};
use systoll_rules::prove::{self, Mismatch, Proof, ProofScope, Verdict};
use systoll_rules::reach::Reach;
use systoll_rules::rule::{Action, Attr, Field, List, Op, Rule};
use systoll_rules::set::{Entry, RuleSet};
use systoll_rules::source::{Line, Source};
use systoll_rules::target::Target;
use systoll_store::Printed;
use systoll_text::worded;

use crate::guests;
use crate::job::{self, Round, Versions};
use crate::judge::Judge;
use crate::observed::{RulePaths, reference_rules};
use crate::plan::{Plan, Reachability};

pub use crate::judge::Coverage;
pub use crate::plan::Sweep;

const LATE_RULE_CALLS: usize = 4;

/// Two rule sets to compare in a guest.
pub struct Request<'a> {
    pub sources: [&'a Source; 2],
    pub keep_going: bool,
    /// Gives the kind of each path and the id of each account that it has.
    pub target: &'a Target,
    pub policy: &'a Policy,
    pub guest: &'a Guest,
    pub sweep: Sweep,
}

/// Whether a real kernel logs the same under two sets, by `audit verify`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Verification {
    pub verdict: Verdict,
    pub guest: Versions,
    /// Most of the calls that no rule names were left out.
    #[serde(default)]
    pub quick: bool,
    pub probes: usize,
    pub events: usize,
    pub coverage: Coverage,
    pub a: SetResult,
    pub b: SetResult,
    pub differences: Vec<Counterexample>,
    /// Settings that differ. They are taken from the files, since the guests run with the limits lifted.
    #[serde(default)]
    pub mismatches: Vec<StateDifference>,
    /// A rule that was added behind both sets, to show that only one of them lets it fire.
    pub late_rule: Option<String>,
    /// Side records that lost their companions, as the guard flags allow.
    pub allowed_losses: usize,
    /// The prover knows of a difference that no probe showed.
    pub unshown_difference: bool,
    /// Where the kernel or auditctl did otherwise than the model predicts.
    pub model_disagreements: Vec<String>,
}

impl Printed for Verification {
    const KIND: &str = "audit-verify";
}

/// How one set fared in the guest.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct SetResult {
    /// As many as the guest loaded.
    pub rules: usize,
    pub events_logged: usize,
    /// By the real auditctl.
    pub refused: Vec<Line>,
    pub unfired: Vec<Unfired>,
}

/// A rule that decided no event.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Unfired {
    pub line: Line,
    /// The other set lacks the very same rule.
    pub differs: bool,
    pub status: UnfiredStatus,
    pub reason: String,
}

worded!(
    /// Whether a rule that no probe fired is proved dead, is beyond what a guest can do, or was just missed.
    UnfiredStatus { Dead = "dead", Unfireable = "unfireable", NotFired = "not-fired" }
);

/// Fails on a line that no auditctl would take. A guest has all that the rules name, and its auditctl is not known yet.
pub fn check_loadable(sources: &[Source], target: &Target, keep_going: bool) -> anyhow::Result<()> {
    let all = Vec::from_iter(sources);
    let in_guest = Target { auditctl: None, ..ScratchRoot::for_sources(&all, target).as_target(&all, target) };
    load_whole(sources, &in_guest, keep_going, Tolerate::Absence).map(drop)
}

impl Request<'_> {
    /// `progress` gets the probes done and their total.
    pub fn run(&self, progress: &(dyn Fn(usize, usize) + Sync)) -> Result<Verification, Error> {
        guests::with_real_versions(
            self.guest,
            self.target,
            |machine| {
                let (found, late_rule) = self.run_for(machine, progress)?;
                let Some(rule) = late_rule.filter(|_| found.differences.is_empty()) else { return Ok(found) };
                let sources = self.sources.map(|source| with_rule_added(source, &rule));
                let (found, _) = Request { sources: sources.each_ref(), ..*self }.run_for(machine, progress)?;
                Ok(Verification { late_rule: Some(rule), ..found })
            },
            |found| &found.guest,
        )
    }

    /// With a rule that would show a difference which the prover knows of, if it were added behind both sets.
    fn run_for(
        &self,
        machine: &Target,
        progress: &(dyn Fn(usize, usize) + Sync),
    ) -> Result<(Verification, Option<String>), Error> {
        let scratch_root = ScratchRoot::for_sources(&self.sources, machine);
        let target = scratch_root.as_target(&self.sources, machine);
        let loads = self.sources.map(|source| load(source, &target, self.keep_going));
        let sets = loads.each_ref().map(|load| guests::without_absent(&load.set));
        let tables = self.policy.call_tables(&target, Kernels::Target);

        let mut plan = Plan::new(target.machine, &scratch_root, &tables, self.sweep);
        let reachabilities = sets.each_ref().map(|set| plan.add_set(set));
        let proof =
            prove::Prover { target: &target, policy: self.policy, scope: ProofScope::Today }.compare(sets.clone());
        for difference in &proof.differences {
            let deciding = proof
                .sets
                .iter()
                .zip(&difference.outcomes)
                .filter_map(|(set, outcome)| Some(&set.entries[outcome.decided_by?].rule));
            plan.add_witness(&difference.event, &deciding.collect::<Vec<_>>());
        }
        let texts = [
            job::rules_text(self.sources[0], self.keep_going),
            job::rules_text(self.sources[1], self.keep_going),
            reference_rules(),
        ];
        // A guest for each, since `-e 2` and the kernel's counters would carry over from one to the next.
        let rounds = texts.map(|rules| [Round::new(scratch_root.clone(), rules, plan.probes.clone())]);
        let answers = guests::run_rounds(rounds.each_ref().map(|round| (self.guest, &round[..])), progress)?;
        let versions = answers[0].0.clone();
        let [a, b, reference] = answers.map(|(_, mut results)| results.remove(0));
        if !reference.refused.is_empty() || reference.probes.iter().all(|observed| observed.call.is_none()) {
            return Err(Error::Setup("this kernel logs no syscalls; it needs CONFIG_AUDITSYSCALL".to_owned()));
        }

        let with_uring = CallTable::for_rules(tables.clone(), sets.iter().flat_map(RuleSet::rules));
        let lossy = self.policy.lossy_calls(sets[0].rules(), &with_uring)
            | self.policy.lossy_calls(sets[1].rules(), &with_uring);
        let mut judge = Judge { sets: &sets, tables: &tables, lossy, findings: Default::default() };
        let paths = RulePaths::of(&sets);
        for (index, (spec, probe)) in plan.specs.iter().zip(&plan.probes).enumerate() {
            for event in paths.events(spec, probe, &reference.probes[index]).iter().flatten() {
                judge.add_event(event, [&a.probes[index], &b.probes[index]], probe.loose_type);
            }
        }
        let findings = judge.findings;

        let mut disagreements = Vec::new();
        let [a, b] = [(0, a), (1, b)].map(|(side, result)| {
            let (lines, set) = (&self.sources[side].lines, &sets[side]);
            let refused: BTreeSet<usize> = result.refused.into_iter().map(job::source_index).collect();
            disagreements.extend(load_disagreements(lines, &refused, &loads[side]));
            let theirs: HashSet<&Rule> = sets[1 - side].rules().collect();
            let unfired = (0..set.entries.len()).filter(|index| !findings.fired[side].contains(index)).map(|index| {
                let entry = &set.entries[index];
                let differs = !theirs.contains(&entry.rule);
                let (status, reason) = why_unfired(index, reachabilities[side][index], differs, set, &tables);
                Unfired { line: Line::clone(&entry.lines[0]), differs, status, reason: reason.to_owned() }
            });
            SetResult {
                rules: set.entries.len(),
                events_logged: findings.logged[side],
                refused: job::lines_at(self.sources[side], &refused),
                unfired: unfired.collect(),
            }
        });
        disagreements.extend(findings.disagreements);

        let (settings, unprobed): (Vec<_>, Vec<_>) =
            proof.mismatches.iter().partition(|mismatch| matches!(mismatch, Mismatch::Setting { .. }));
        let is_predicted = !proof.differences.is_empty() || !unprobed.is_empty();
        let unshown_difference = findings.differences.is_empty() && is_predicted;
        let is_untested = |rule: &Unfired| rule.differs && rule.status == UnfiredStatus::NotFired;
        let verdict = if !findings.differences.is_empty() || !settings.is_empty() {
            Verdict::Different
        } else if unshown_difference || !disagreements.is_empty() || a.unfired.iter().chain(&b.unfired).any(is_untested)
        {
            Verdict::Undecided
        } else {
            Verdict::Same
        };
        let found = Verification {
            verdict,
            guest: versions,
            quick: self.sweep == Sweep::TypicalCalls,
            probes: plan.probes.len(),
            events: findings.events,
            coverage: findings.coverage,
            a,
            b,
            differences: findings.differences.values().map(|found| Counterexample::of(found, &sets)).collect(),
            mismatches: settings.into_iter().map(StateDifference::from).collect(),
            late_rule: None,
            allowed_losses: findings.allowed_losses,
            unshown_difference,
            model_disagreements: disagreements,
        };
        Ok((found, late_rule(&proof, &target)))
    }
}

/// The lines that only one of the real auditctl and our loader refuses.
fn load_disagreements(lines: &[Arc<Line>], refused: &BTreeSet<usize>, load: &Load) -> Vec<String> {
    let stop = load.stop().map_or(usize::MAX, |stop| stop.order);
    let refusals = load.refusals.iter().filter(|refusal| refusal.when != When::Perhaps && refusal.order <= stop);
    let predicted: BTreeSet<usize> = refusals.map(|refusal| refusal.order).collect();
    let describe = |index: &usize| {
        let (real, model) = if refused.contains(index) { ("refused", "load") } else { ("loaded", "be refused") };
        Some(format!("auditctl {real} {}, which the model expected to {model}", lines.get(*index)?.place()))
    };
    refused.symmetric_difference(&predicted).filter_map(describe).collect()
}

/// A `never` rule that takes what the other set leaves alone shows only in a side record, and most calls of a guest
/// write none. A rule behind it shows it in any call.
fn late_rule(proof: &Proof, target: &Target) -> Option<String> {
    let ended_early = proof.differences.iter().filter(|difference| difference.ended_early_by(&proof.sets).is_some());
    let calls: BTreeSet<(Abi, u32)> = ended_early.flat_map(|difference| difference.calls.iter().copied()).collect();
    let abi = calls.first()?.0;
    let numbers = calls.iter().filter(|call| call.0 == abi && abi.call_name(call.1).is_some()).map(|call| call.1);
    let rule = Rule {
        list: List::Exit,
        action: Action::Always,
        mask: Some(numbers.take(LATE_RULE_CALLS).collect::<Mask>()).filter(|mask| !mask.is_empty())?,
        fields: vec![Field::Number { attr: Attr::Arch, op: Op::Eq, value: abi.audit_arch() }],
        key: Some("added-later".to_owned()),
    };
    Some(rule_text(&rule, target.machine))
}

/// As the last rule, ahead of any lock.
fn with_rule_added(source: &Source, rule: &str) -> Source {
    let mut source = source.clone();
    let end = source.lines.iter().position(|line| job::is_lock(&line.text)).unwrap_or(source.lines.len());
    source.lines.insert(end, Arc::new(Line { file: "<added later>".to_owned(), number: 1, text: rule.to_owned() }));
    source
}

fn why_unfired(
    index: usize,
    reachability: Reachability,
    differs: bool,
    set: &RuleSet,
    tables: &[CallTable; 2],
) -> (UnfiredStatus, &'static str) {
    let rule = &set.entries[index].rule;
    let watches_same_file =
        |other: &Entry| rule.is_hashed() && other.rule.is_hashed() && other.rule.watched_path() == rule.watched_path();
    let is_hemmed_in =
        set.entries[..index].iter().any(watches_same_file) && set.entries[index + 1..].iter().any(watches_same_file);
    let any_field = |is_wanted: fn(&Field) -> bool| rule.fields.iter().any(is_wanted);
    let numbers = || rule.fields.iter().filter_map(Field::as_number);
    let wants_unsettable = numbers().any(|(attr, op, _)| {
        op != Op::Ne
            && matches!(attr, Attr::Pid | Attr::Ppid | Attr::Session | Attr::Inode | Attr::DevMajor | Attr::DevMinor)
    });
    let wants_kernel_record =
        rule.list == List::Exclude && numbers().any(|(attr, _, kind)| attr == Attr::MsgType && !is_user_message(kind));
    let by_descriptor = Reach::by(tables, |table| table.abi.mask_of("ftruncate ftruncate64 open_by_handle_at"));
    let wants_denial = numbers().any(|(attr, op, value)| attr == Attr::Exit && !op.holds(0, value));
    let is_only_by_descriptor = rule.list == List::Exit && (Reach::of(rule, tables) - by_descriptor).is_empty();
    let silences_all = |other: &Rule| other.list == List::Task && other.fields.is_empty();
    let reason = match reachability {
        Reachability::Dead => return (UnfiredStatus::Dead, "proved dead: no event can get to it"),
        _ if any_field(|field| matches!(field, Field::Label(_))) => {
            "it tests a security label, and the guest has no policy"
        }
        Reachability::Unusual => "an earlier rule takes its events, unless a directory is moved or a label differs",
        _ if wants_unsettable => "it tests a pid, session, inode or device number, which the guest cannot choose",
        _ if is_hemmed_in => "another watch on its file comes first, in either order",
        _ if wants_denial && is_only_by_descriptor => {
            "it wants ftruncate or open_by_handle_at denied, and the guest denies only by path"
        }
        _ if wants_kernel_record => "the guest makes no record of that type",
        _ if rule.list == List::Filesystem => "the guest's files are all on tmpfs",
        _ if rule.list.is_prioritised() && set.rules().any(silences_all) => {
            "the task list decides every process before it"
        }
        _ if differs => return (UnfiredStatus::NotFired, "no probe fired it, and the other set lacks it"),
        _ => return (UnfiredStatus::NotFired, "no probe fired it, but both sets have it alike"),
    };
    (UnfiredStatus::Unfireable, reason)
}

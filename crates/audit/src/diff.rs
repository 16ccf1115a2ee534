//! `audit diff`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use systoll_host::loading::{self, Tolerate};
use systoll_host::{Host, input};
use systoll_referee::upgrade::Confirmation;
use systoll_rules::abi::Abi;
use systoll_rules::abi::spelling::check_is_modelled;
use systoll_rules::code::Code;
use systoll_rules::describe;
use systoll_rules::guard::{Level, Policy};
use systoll_rules::hide::add_hidden_rules;
use systoll_rules::load::{Load, Refusal, When, load};
use systoll_rules::meaning::Meaning;
use systoll_rules::names::show_record_type;
use systoll_rules::prove::{
    COVERS_ASSUMES, Proof, ProofScope, Prover, Question, SIDES, Verdict, companions_dropped, in_settings,
};
use systoll_rules::set::{Origin, RuleSet};
use systoll_rules::source::Line;
use systoll_rules::target::Platform;
use systoll_rules::tune::{assumptions, unchecked_kernel_caution};
use systoll_rules::upgrade::port::Ported;
use systoll_store::Printed;
use systoll_text::{Messages, listed};

use crate::keep;

/// The result of `audit diff`. With `--covers`, the verdict `same` means covered.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Diff {
    #[serde(flatten)]
    pub meaning: Meaning,
    /// With `--covers`, unless it is undecided.
    pub covers: Option<bool>,
    pub target: Platform,
    /// With the `--to-` flags, where A is the set on `target` and B the same files on this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<Platform>,
    /// With `--to-arch`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ported: Option<Ported>,
    /// With `--guest`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guests: Option<Confirmation>,
    pub guard: Level,
    pub refused: Refusals,
    pub assumptions: Vec<String>,
    pub notes: Vec<String>,
}

impl Printed for Diff {
    const KIND: &str = "audit-diff";
}

/// The lines of each set that do not load, or may not.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Refusals {
    pub a: Vec<Refusal>,
    pub b: Vec<Refusal>,
}

/// The arguments of `audit diff`.
pub struct Request<'a> {
    pub sets: [PathBuf; 2],
    /// Whether to ask only if B logs all that A does.
    pub covers: bool,
    pub foreign: &'a [PathBuf],
    pub keep_going: bool,
    pub policy: Policy,
}

impl Request<'_> {
    pub fn run(&self, host: &Host, messages: &dyn Messages) -> anyhow::Result<Diff> {
        let (sources, mut target) = input::read_sets_mending(self.covers.into(), &self.sets, host)?;
        let foreign = keep::read_foreign(self.foreign, self.keep_going, host, &mut target, messages)?;
        check_is_modelled(target.auditctl).map_err(anyhow::Error::msg)?;
        let policy = &self.policy;
        policy.check(target.machine).map_err(anyhow::Error::msg)?;
        // A baseline says what is required, and is never loaded, so no line of it is lost to an earlier one.
        let keep_going = [self.keep_going || self.covers, self.keep_going];
        let loads = match self.covers {
            true => [
                vec![load(&sources[0], &target, true)],
                loading::load_whole(&sources[1..], &target, keep_going[1], Tolerate::Absence)?,
            ]
            .concat(),
            false => loading::load_whole(&sources, &target, keep_going[1], Tolerate::Absence)?,
        };
        loads.iter().for_each(|load| loading::warn_of_refusals(load, messages));

        let prover = Prover { target: &target, policy, scope: ProofScope::Today };
        let question = if self.covers { Question::Covers } else { Question::Same };
        let ask = |question| prover.ask_of_sources(question, [&sources[0], &sources[1]], keep_going, foreign.as_ref());
        let mut proof = ask(question);
        // The search leaves a call at its first difference, so a gain could hide a loss.
        if proof.shows_no_loss() {
            let losses = ask(Question::Covers);
            if losses.sets.iter().zip(&proof.sets).all(|(a, b)| a.rules().eq(b.rules())) {
                proof.differences.splice(..0, losses.differences);
            }
        }
        let mut assumptions = assumptions(&prover, foreign.is_some());
        let mut notes: Vec<String> = clearing_note(&proof.sets).into_iter().collect();
        if self.covers {
            assumptions.push(COVERS_ASSUMES.to_owned());
            notes.extend(in_settings(&proof.sets).iter().map(|setting| format!("{setting}.")));
            let dropped: Vec<String> =
                companions_dropped(&proof.sets, &prover.call_tables()).into_iter().map(show_record_type).collect();
            notes.extend(
                dropped
                    .first()
                    .map(|_| format!("B excludes the {} records of the events that it logs.", listed(&dropped))),
            );
            let (notes_on_lines, doubts) = unchecked_lines(&loads);
            notes.extend(notes_on_lines);
            proof.doubts.extend(doubts.into_iter().filter(|_| !self.keep_going));
        } else {
            add_hidden_rules(&mut proof, &target);
            notes.extend(policy.allowance());
            notes.extend(guard_note(&proof, &prover));
        }
        let verdict = proof.verdict();
        let is_off = |side: usize| loads[side].set.settings.enabled == Some(0);
        notes.extend(
            (0..2)
                .filter(|side| is_off(*side) && !is_off(1 - side))
                .map(|side| format!("{} has auditing off (`-e 0`).", SIDES[side])),
        );
        notes.extend(unchecked_kernel_caution(&target));

        Ok(Diff {
            meaning: Meaning::from(&proof),
            covers: (self.covers && verdict != Verdict::Undecided).then_some(verdict == Verdict::Same),
            target: Platform::from(&target),
            to: None,
            ported: None,
            guests: None,
            guard: policy.level,
            refused: Refusals { a: loads[0].refusals.clone(), b: loads[1].refusals.clone() },
            assumptions,
            notes,
        })
    }
}

/// Notes and doubts about the baseline's lines that cannot load. Where B has the very line, it lacks nothing.
fn unchecked_lines(loads: &[Load]) -> (Vec<String>, Vec<String>) {
    let never_loading = |side: usize| {
        let refusals = loads[side].refusals.iter();
        let lasting = refusals.filter(|it| it.when == When::Always && it.diagnostic.code != Code::Duplicate);
        lasting.map(|refusal| &refusal.diagnostic.line)
    };
    let words = |line: &Line| line.text.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
    let in_b: BTreeSet<Vec<String>> = never_loading(1).map(words).collect();
    let (shared, own): (Vec<_>, Vec<_>) = never_loading(0).partition(|line| in_b.contains(&words(line)));
    let note = |line: &Line| format!("{} does not load on this target, and B has the same line.", line.place());
    let doubt = |line: &Line| {
        format!("{} does not load on this target, so it was not checked; --keep-going leaves it out", line.place())
    };
    (shared.into_iter().map(note).collect(), own.into_iter().map(doubt).collect())
}

/// `-D` changes nothing in a load at boot.
fn clearing_note(sets: &[RuleSet; 2]) -> Option<String> {
    let side = (0..2).find(|side| sets[*side].settings.clears_first && !sets[1 - side].settings.clears_first)?;
    let are_files = sets.iter().all(|set| set.origin == Origin::Files);
    are_files.then(|| format!("Only {} has `-D`, which deletes the rules that were loaded before it.", SIDES[side]))
}

/// Side records of such calls are rare, so the example alone would puzzle.
fn guard_note(proof: &Proof, prover: &Prover<'_>) -> Option<String> {
    let tables = prover.call_tables();
    let is_quiet = |(abi, nr): &(Abi, u32)| tables.iter().any(|table| table.abi == *abi && table.quiet.contains(*nr));
    let found =
        proof.differences.iter().filter_map(|difference| Some((difference.ended_early_by(&proof.sets)?, difference)));
    let (side, calls) = found
        .map(|(side, difference)| (side, difference.calls.iter().copied().filter(is_quiet).collect::<BTreeSet<_>>()))
        .find(|(_, calls)| !calls.is_empty())?;
    Some(format!(
        "Only {} ends the walk for {}, so under it a rule added later cannot fire on those calls. `--guard safe` allows that.",
        SIDES[side],
        describe::calls(&calls, 4)
    ))
}

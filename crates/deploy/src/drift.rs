//! How the loaded rules differ from the approved ones. Nothing is read or changed here.

use std::collections::{HashMap, HashSet};

use systoll_rules::guard::Policy;
use systoll_rules::hide::add_hidden_rules;
use systoll_rules::prove::{Proof, ProofScope, Prover};
use systoll_rules::rule::{Action, Rule};
use systoll_rules::send::Sendable;
use systoll_rules::set::{Entry, Origin, RuleSet, Settings};
use systoll_rules::target::Target;
use systoll_rules::{swap, wire};

use crate::RawRule;
use crate::plan::{entries_of, identity};
use crate::state::State;

/// What a bundle says should be loaded.
pub struct Approved<'a> {
    /// Highest priority first.
    pub rules: &'a [Sendable],
    pub settings: &'a Settings,
    /// The rules that an agent may add.
    pub foreign: &'a [Entry],
    pub policy: &'a Policy,
}

/// How the loaded rules and settings differ from the approved ones.
pub struct Drift {
    pub missing: Vec<Entry>,
    /// Loaded, and neither approved nor declared foreign.
    pub extra: Vec<Entry>,
    pub foreign: Vec<Entry>,
    /// Approved, and left out by a load under `-i`, as auditctl would have; they may load today.
    pub skipped: Vec<Entry>,
    pub is_reordered: bool,
    /// Each option with its approved value and today's.
    pub settings: Vec<(&'static str, u32, u32)>,
    /// The loaded rules against the approved ones, unless they are the very same.
    pub meaning: Option<Proof>,
}

impl Drift {
    /// Whatever else is loaded too.
    pub fn has_approved_rules(&self) -> bool {
        self.missing.is_empty() && !self.is_reordered
    }

    pub fn is_none(&self) -> bool {
        self.has_approved_rules() && self.extra.is_empty() && self.settings.is_empty()
    }
}

fn other_settings(approved: &Settings, now: &State, are_login_ids_locked: bool) -> Vec<(&'static str, u32, u32)> {
    // No set is in force while auditing is off or throttled, whether or not it has an `-e` or an `-r` line.
    let enabled = approved.enabled.or((now.settings.enabled == 0).then_some(1));
    let wanted = [
        approved.backlog_wait_time,
        approved.backlog_limit,
        approved.rate_limit.or(Some(0)),
        approved.failure,
        enabled,
    ];
    let pairs = now
        .settings
        .each()
        .into_iter()
        .zip(wanted)
        .filter_map(|((option, _, is), wanted)| Some((option, wanted?, is?)));
    let login_ids = approved.loginuid_immutable.then_some(("--loginuid-immutable", 1, are_login_ids_locked.into()));
    pairs.chain(login_ids).filter(|(_, wanted, is)| wanted != is).collect()
}

impl Approved<'_> {
    pub fn drift(&self, now: &State, are_login_ids_locked: bool, target: &Target) -> anyhow::Result<Drift> {
        let own: Vec<RawRule> = self.rules.iter().map(|rule| rule.raw.clone()).collect();
        let (is_own, is_loaded): (HashSet<&RawRule>, HashSet<&RawRule>) =
            (own.iter().collect(), now.rules.iter().collect());
        let declared: HashMap<Rule, bool> =
            self.foreign.iter().map(|entry| (identity(&entry.rule), entry.prepended)).collect();
        let (mut extra, mut foreign, mut loaded, mut rest) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (place, (raw, entry)) in now.rules.iter().zip(entries_of(&now.rules, target)?).enumerate() {
            let is_behind = || {
                !now.rules[place..].iter().any(|later| is_own.contains(later) && wire::chain(later) == wire::chain(raw))
            };
            // An exception takes more from ahead of the set than from where it was declared.
            let is_declared = || {
                declared
                    .get(&identity(&entry.rule))
                    .is_some_and(|prepended| *prepended || entry.rule.action == Action::Always || is_behind())
            };
            if is_own.contains(raw) {
                loaded.push(raw.clone());
            } else if is_declared() {
                foreign.push(entry);
                continue;
            } else {
                extra.push(entry.clone());
            }
            rest.push(entry);
        }
        let (present, missing): (Vec<&Sendable>, Vec<&Sendable>) =
            self.rules.iter().partition(|rule| is_loaded.contains(&rule.raw));
        let is_reordered =
            !swap::is_listed_as(&loaded, &present.iter().map(|rule| rule.raw.clone()).collect::<Vec<_>>());
        let meaning = (is_reordered || !missing.is_empty() || !extra.is_empty()).then(|| {
            let approved = RuleSet::of_entries(self.rules.iter().map(|rule| rule.entry.clone()));
            let loaded = RuleSet { origin: Origin::Kernel, ..RuleSet::of_entries(rest) };
            let mut proof =
                Prover { target, policy: self.policy, scope: ProofScope::Today }.compare([approved, loaded]);
            add_hidden_rules(&mut proof, target);
            proof
        });
        let missing = missing.into_iter().map(|rule| rule.entry.clone()).collect();
        Ok(Drift {
            missing,
            extra,
            foreign,
            skipped: Vec::new(),
            is_reordered,
            settings: other_settings(self.settings, now, are_login_ids_locked),
            meaning,
        })
    }
}

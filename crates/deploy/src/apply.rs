//! `audit apply` and `--rollback`: changing the loaded rules of this machine, and changing them back.

use std::fs::File;
use std::path::Path;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use systoll_rules::meaning::Meaning;
use systoll_rules::prove::Proof;
use systoll_rules::source::Line;
use systoll_store::Printed;
use systoll_text::{Messages, printable, worded};

use crate::bundle::Bundle;
use crate::candidate::{self, Candidate, Options};
use crate::journal::{self, Kind};
use crate::plan::{Plan, rule_texts};
use crate::rank::Rank;
use crate::state::{LOCKED, State};
use crate::{change, watchdog};

worded!(
    /// Which way a load goes.
    Action { Apply = "apply", Rollback = "rollback" }
);

worded!(
    /// What came of a load.
    Outcome { Applied = "applied", Unchanged = "unchanged", DryRun = "dry-run" }
);

/// The result of `audit apply` and of `--rollback`. A rule is given as its text.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Applied {
    pub action: Action,
    pub outcome: Outcome,
    pub rules_before: usize,
    pub rules_after: usize,
    /// Loaded rules that are someone else's, and stay.
    pub foreign: Vec<String>,
    pub settings: Vec<SettingChange>,
    /// Loaded rules of no known origin that go, since they are the new set in other words.
    pub respelled: Vec<String>,
    /// Options that the set asks for, and that no flag allows.
    pub withheld: Vec<String>,
    /// Whether audit was locked before.
    #[serde(default)]
    pub locked: bool,
    #[serde(default)]
    pub locked_afterwards: bool,
    pub cautions: Vec<String>,
    /// A is loaded before, and B afterwards.
    pub meaning: Meaning,
    /// Why the load needs the user's word, if it does.
    pub loss: Option<String>,
    pub refused: Vec<RefusedRule>,
    /// Timed, from the first old rule's deletion until all the new ones were in.
    pub gap_ms: Option<f64>,
    /// Timed, from the first change to the last.
    pub overlap_ms: Option<f64>,
    pub bundle_sha256: Option<String>,
    /// Of the rules as the kernel lists them afterwards.
    pub loaded_sha256: Option<String>,
}

impl Printed for Applied {
    const KIND: &str = "audit-apply";
}

/// An option of auditctl that a load changes.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct SettingChange {
    pub option: String,
    pub before: u32,
    pub after: u32,
}

/// A line that the kernel has refused after `-i`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct RefusedRule {
    pub line: Line,
    pub reason: String,
}

worded!(
    /// What came of ending an apply that was cut short.
    RecoveryOutcome { Recovered = "recovered", DryRun = "dry-run" }
);

/// The result of `audit apply --rollback` after an apply that was cut short.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Recovery {
    action: Action,
    pub outcome: RecoveryOutcome,
    #[serde(default)]
    pub cautions: Vec<String>,
}

impl Printed for Recovery {
    const KIND: &str = "audit-apply-recovery";
}

/// A load that is planned and checked, and not yet made.
pub struct Planned {
    /// As it stands if nothing more is done.
    pub result: Applied,
    plan: Plan,
    /// None in a dry run, and if there is nothing to change.
    lock: Option<File>,
}

/// What `--rollback` finds to do.
pub enum Rollback {
    Recovered(Recovery),
    Planned(Box<Planned>),
}

/// A dry run takes no lock, since that would make a folder.
fn lock(options: &Options<'_>) -> anyhow::Result<Option<File>> {
    // Without root, this says what is missing better than the lock would.
    State::read()?;
    (!options.dry_run).then(journal::lock).transpose()
}

pub fn plan(rules: &Path, options: &Options<'_>) -> anyhow::Result<Planned> {
    let candidate = Candidate::read(rules, options)?;
    let (lock, now) = (lock(options)?, State::read()?);
    ensure!(
        change::interrupted(&now, lock.is_some())?.is_none(),
        "an earlier apply was cut short, and its watchdog with it; `systoll audit apply --rollback` puts the rules from before it back"
    );
    let (planner, plan) = candidate.plan(Kind::Apply, options.allowed, now, options.messages)?;
    for option in &plan.withheld {
        let flag = if *option == "-f 2" { "--allow-panic" } else { "--allow-lock" };
        options.messages.warn(&format!("the set's `{option}` is not sent without {flag}"));
    }
    let proof = planner.meaning(&plan, &candidate.policy);
    let loss = planner.loss(&plan, &candidate.policy, &proof);
    let mut planned = Planned::of(plan, &proof, lock, options)?;
    planned.result.loss = loss.map(str::to_owned);
    planned.result.bundle_sha256 = candidate.bundle.as_ref().map(Bundle::id);
    Ok(planned)
}

pub fn plan_rollback(options: &Options<'_>) -> anyhow::Result<Rollback> {
    let (lock, now) = (lock(options)?, State::read()?);
    if let Some(pending) = change::interrupted(&now, lock.is_some())? {
        let rank = lock.as_ref().map(|_| change::recover(pending)).transpose()?;
        let outcome = if rank.is_some() { RecoveryOutcome::Recovered } else { RecoveryOutcome::DryRun };
        let cautions = rank.and_then(Rank::caution).map(str::to_owned).into_iter().collect();
        return Ok(Rollback::Recovered(Recovery { action: Action::Rollback, outcome, cautions }));
    }
    let mut target = options.host.target()?;
    let replaced = candidate::replaced(options, &mut target)?;
    let planner = candidate::planner(&target, now, replaced)?;
    let plan = planner.plan_rollback()?;
    // The way back must stay open, whatever has been added since.
    if let Err(error) = planner.check_hides_nothing(&plan) {
        format!("{error:#}").lines().for_each(|line| options.messages.warn(&printable(line)));
    }
    let undone = planner.last.iter().find_map(|last| Bundle::unpack(last.bundle.clone()?).ok());
    let policy = undone.map_or_else(|| options.policy(&target), |bundle| Ok(bundle.policy()))?;
    let proof = planner.meaning(&plan, &policy);
    Ok(Rollback::Planned(Box::new(Planned::of(plan, &proof, lock, options)?)))
}

impl Planned {
    fn of(plan: Plan, proof: &Proof, lock: Option<File>, options: &Options<'_>) -> anyhow::Result<Planned> {
        let record = &plan.change.record;
        let (is_needless, locked) =
            (plan.changes_nothing() && !options.reload, record.before.settings.enabled == LOCKED);
        ensure!(
            is_needless || options.dry_run || !locked,
            "audit is locked (-e 2) until the next boot; `systoll audit apply BUNDLE --next-boot` stages a bundle for that"
        );
        let setting = |(option, before, after): (&str, _, _)| SettingChange { option: option.into(), before, after };
        let result = Applied {
            action: if record.kind == Kind::Rollback { Action::Rollback } else { Action::Apply },
            outcome: if plan.changes_nothing() { Outcome::Unchanged } else { Outcome::DryRun },
            rules_before: record.before.rules.len(),
            rules_after: record.after.rules.len(),
            foreign: rule_texts(&plan.foreign),
            settings: plan.changed_settings().into_iter().map(setting).collect(),
            respelled: rule_texts(&plan.respelled),
            withheld: plan.withheld.iter().map(ToString::to_string).collect(),
            locked,
            locked_afterwards: record.after.settings.enabled == LOCKED,
            cautions: plan.cautions().iter().map(ToString::to_string).collect(),
            meaning: Meaning::from(proof),
            loss: None,
            refused: Vec::new(),
            gap_ms: None,
            overlap_ms: None,
            bundle_sha256: None,
            loaded_sha256: None,
        };
        Ok(Planned { result, plan, lock: lock.filter(|_| !is_needless) })
    }

    /// Whether [`Planned::make`] would change the kernel.
    pub fn is_due(&self) -> bool {
        self.lock.is_some()
    }

    pub fn make(self, messages: &dyn Messages) -> anyhow::Result<Applied> {
        let Planned { mut result, plan, lock } = self;
        let Some(lock) = lock else { return Ok(result) };
        let done = watchdog::apply(&plan.change, &lock)?;
        if let Some(swapped) = done.swapped {
            [result.gap_ms, result.overlap_ms] =
                [swapped.gap, swapped.overlap].map(|time| Some(time.as_secs_f64() * 1e3));
            for (index, reason) in swapped.refused {
                let line = Line::clone(&plan.sets[1].entries[index].lines[0]);
                messages.warn(&format!("{}: skipped, since the kernel refuses it: {reason}", line.place()));
                result.refused.push(RefusedRule { line, reason });
            }
        }
        result.rules_after -= result.refused.len();
        Ok(Applied { outcome: Outcome::Applied, loaded_sha256: Some(done.loaded_sha256), ..result })
    }
}

//! Whether a bundle still holds on a target: for `attest`, for `apply`, and at boot.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use systoll_host::input::{self, Input};
use systoll_host::snapshot::LOADED;
use systoll_host::{Host, accounts};
use systoll_linux::audit::Client;
use systoll_rules::keep::beside;
use systoll_rules::lint::{HOMES, Service};
use systoll_rules::load::load;
use systoll_rules::prove::{Proof, ProofScope, Prover, Verdict};
use systoll_rules::rule::Rule;
use systoll_rules::send::{self, Sendable};
use systoll_rules::set::{Entry, RuleSet};
use systoll_rules::source::Source;
use systoll_rules::target::{Target, is_within};

use crate::bundle::{self, Bundle, changed_inputs};
use crate::drift::{Approved, Drift};
use crate::plan::{entries_of, identity};
use crate::state::{KernelSettings, State};
use crate::{journal, stage};

/// Which files stand for a bundle's source today.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Against {
    /// Those that the target loads at boot, since the bundle is to take their place.
    Boot,
    /// Those, or the ones that it was made from.
    Either,
}

/// Today's source files, held against those that a bundle was made from.
pub struct Inputs {
    /// In words.
    pub changes: Vec<String>,
    /// Whether these are the very files that the bundle was made from, and not just the ones that the target boots with.
    pub are_its_own: bool,
    /// Whether the target boots with files that are not the bundle's source.
    pub boots_otherwise: bool,
    /// Unless they cannot be read as rules.
    source: Option<Source>,
}

/// A bundle held against a host: its source files, its facts and its proof.
pub struct BundleCheck {
    pub bundle: Bundle,
    pub target: Target,
    pub source: Source,
    pub output: Source,
    pub foreign: Option<Source>,
    /// None if no such files are at hand.
    pub inputs: Option<Inputs>,
    pub broken_facts: Vec<String>,
    /// To the proof, made again.
    pub objections: Vec<String>,
}

fn inputs_today(bundle: &Bundle, against: Against, host: &Host, target: &mut Target) -> anyhow::Result<Option<Inputs>> {
    let recorded = bundle.manifest.input_paths.as_ref().filter(|_| against == Against::Either);
    let read =
        |path: &String| Some(Path::new(path)).filter(|path| path.is_absolute()).and_then(|path| Input::read(path).ok());
    let own: Option<Vec<Input>> = recorded.and_then(|paths| paths.iter().map(read).collect());
    let at_boot = match Input::at_boot(host) {
        Err(_) if own.is_some() => None,
        at_boot => at_boot?.map(|input| vec![input]).or_else(|| recorded.is_none().then(Vec::new)),
    };
    let boots_otherwise = at_boot
        .iter()
        .any(|inputs| !changed_inputs(&bundle.manifest.inputs, &crate::bundle::hashes(inputs)).is_empty());
    let candidates = own.map(|own| (own, true)).into_iter().chain(at_boot.map(|inputs| (inputs, recorded.is_none())));
    let compared = candidates.map(|(inputs, are_its_own)| {
        (changed_inputs(&bundle.manifest.inputs, &crate::bundle::hashes(&inputs)), inputs, are_its_own)
    });
    let compared = compared.min_by_key(|(changes, ..)| !changes.is_empty());
    Ok(compared.map(|(changes, inputs, are_its_own)| {
        let source = input::sources_of(&inputs, host, target).and_then(input::join).ok();
        Inputs { changes, are_its_own, boots_otherwise, source }
    }))
}

impl BundleCheck {
    pub fn of(bundle: Bundle, against: Against, host: &Host) -> anyhow::Result<BundleCheck> {
        let mut target = host.target()?;
        target.measured = target.measured.or(bundle.manifest.facts.measured_kernel.clone().map(Arc::new));
        // Such a bundle was approved by the kernel's version, whoever has built the kernel.
        if bundle.manifest.options.only_this_kernel && bundle.manifest.facts.measured_kernel.is_none() {
            target.release = target.release.filter(|_| target.measured.is_some());
        }
        let needed = |name: &str| bundle.source(name)?.with_context(|| format!("the bundle lacks {name}"));
        let (source, output, foreign) =
            (needed(bundle::SOURCE)?, needed(bundle::OUTPUT)?, bundle.source(bundle::FOREIGN)?);
        [&source, &output].into_iter().chain(&foreign).for_each(|source| host.learn_paths(&mut target, source));
        let inputs = inputs_today(&bundle, against, host, &mut target)?;
        // The same files, as today's augenrules would join them.
        let unchanged =
            inputs.iter().filter(|inputs| inputs.changes.is_empty()).find_map(|inputs| inputs.source.as_ref());
        let objections = bundle.objections([unchanged.unwrap_or(&source), &output], foreign.as_ref(), &target);
        let broken_facts = bundle.manifest.facts.broken_by(&target);
        if host.is_this_machine() {
            [&source, &output].into_iter().chain(&foreign).for_each(|source| accounts::learn(&mut target, source));
        }
        Ok(BundleCheck { bundle, target, source, output, foreign, inputs, broken_facts, objections })
    }

    /// All that keeps it from being loaded.
    pub fn faults(&self) -> Vec<String> {
        let inputs = self.inputs.iter().filter(|inputs| inputs.are_its_own).flat_map(|inputs| &inputs.changes);
        let objections =
            self.objections.iter().take(1).map(|objection| format!("the proof no longer holds: {objection}"));
        inputs.chain(&self.broken_facts).cloned().chain(objections).collect()
    }

    /// All that keeps the next boot from loading it, once it is staged.
    pub fn faults_at_boot(&self, host: &Host) -> Vec<String> {
        self.faults().into_iter().chain(stage::drop_in_fault(&host.root())).chain(self.unseen_at_boot(host)).collect()
    }

    /// Our step runs in the unit's sandbox, where such a fact is never true.
    pub fn unseen_at_boot(&self, host: &Host) -> Option<String> {
        let Service::HidesHomes(unit) = host.loading_service() else { return None };
        let is_hidden = |path: &&String| HOMES.iter().any(|home| is_within(path, home) && path != home);
        let path = self.bundle.manifest.facts.directories.iter().find(is_hidden)?;
        Some(format!(
            "the bundle relies on {path}, which ProtectHome= hides from {unit}; turn that off, or tune with --keep-key"
        ))
    }

    /// Whether the approved set is in force.
    pub fn verdict(&self, drift: Option<&Drift>) -> Verdict {
        let has_changes = self.inputs.as_ref().is_some_and(|inputs| !inputs.changes.is_empty());
        match drift {
            _ if has_changes || !self.faults().is_empty() => Verdict::Different,
            Some(drift) if drift.is_none() => Verdict::Same,
            Some(_) => Verdict::Different,
            None => Verdict::Undecided,
        }
    }

    pub fn require_no_faults(&self) -> anyhow::Result<()> {
        let faults = self.faults();
        ensure!(faults.is_empty(), "the bundle does not match this host: {}", faults.join("; "));
        Ok(())
    }

    /// Today's files against the approved source, if they have changed.
    pub fn change_of_source(&self) -> Option<Proof> {
        let today = self.inputs.as_ref().filter(|inputs| !inputs.changes.is_empty())?.source.as_ref()?;
        let prover = Prover { target: &self.target, policy: &self.bundle.policy(), scope: ProofScope::Today };
        Some(prover.compare_sources([&self.source, today], [self.bundle.manifest.options.keep_going; 2]))
    }

    pub fn foreign_entries(&self) -> Vec<Entry> {
        beside(RuleSet::default(), self.foreign.as_ref(), &self.target).entries
    }

    /// None if the target's loaded rules are not known.
    pub fn drift(&self, host: &Host) -> anyhow::Result<Option<Drift>> {
        let Some((now, are_login_ids_locked)) = loaded(host, &self.target)? else { return Ok(None) };
        let approved = load(&self.output, &self.target, false);
        let (mut rules, mut skipped) = (send::rules(&approved, false), Vec::new());
        // What a file loads depends on which paths exist at that moment, so the load's own record knows best.
        let last = host.is_this_machine().then(journal::last).transpose()?.flatten();
        if let Some(last) = last.filter(|last| last.bundle.as_ref() == Some(self.bundle.packed())) {
            let today = std::mem::take(&mut rules);
            for (raw, entry) in last.own.iter().zip(entries_of(&last.own, &self.target)?) {
                let entry = today.iter().find(|rule| rule.raw == *raw).map_or(entry, |rule| rule.entry.clone());
                rules.push(Sendable { entry, raw: raw.clone(), is_optional: false });
            }
            let sent: HashSet<Rule> = rules.iter().map(|rule| identity(&rule.entry.rule)).collect();
            skipped.extend(
                today.into_iter().map(|rule| rule.entry).filter(|entry| !sent.contains(&identity(&entry.rule))),
            );
        }
        let (foreign, policy) = (self.foreign_entries(), self.bundle.policy());
        let approved = Approved { rules: &rules, settings: &approved.set.settings, foreign: &foreign, policy: &policy };
        Ok(Some(Drift { skipped, ..approved.drift(&now, are_login_ids_locked, &self.target)? }))
    }
}

/// With whether login ids are locked.
fn loaded(host: &Host, target: &Target) -> anyhow::Result<Option<(State, bool)>> {
    if host.is_this_machine() {
        return Ok(Some((State::read()?, Client::open()?.is_loginuid_immutable()?)));
    }
    if host.saved.as_ref().is_none_or(|saved| saved.loaded_rules.is_none()) {
        return Ok(None);
    }
    let shown = input::read_more(&[PathBuf::from(LOADED)], host, &mut target.clone())?.unwrap_or_default();
    let shown = load(&shown, target, true);
    let settings = &shown.set.settings;
    let [enabled, failure, rate_limit, backlog_limit] =
        [settings.enabled, settings.failure, settings.rate_limit, settings.backlog_limit]
            .map(Option::unwrap_or_default);
    let values =
        KernelSettings { enabled, failure, rate_limit, backlog_limit, backlog_wait_time: settings.backlog_wait_time };
    let rules = send::rules(&shown, true).into_iter().map(|rule| rule.raw).collect();
    Ok(Some((State { rules, settings: values }, settings.loginuid_immutable)))
}

/// The bundle that is staged, else the one last applied. The inner error is for one that has been altered.
pub fn deployed_bundle(host: &Host) -> anyhow::Result<Option<(anyhow::Result<Bundle>, Against)>> {
    if let Some(staged) = host.saved.is_none().then(|| stage::staged(&host.root())).transpose()?.flatten() {
        return Ok(Some((Bundle::unpack(staged), Against::Boot)));
    }
    let last = host.is_this_machine().then(journal::last).transpose()?.flatten().and_then(|last| last.bundle);
    Ok(last.map(|last| (Bundle::unpack(last), Against::Either)))
}

/// `expected` is the word of `--expect`.
pub fn check_hash(found: &str, expected: Option<&str>) -> anyhow::Result<()> {
    let is_expected = expected.is_none_or(|expected| expected.trim().eq_ignore_ascii_case(found));
    ensure!(is_expected, "its hash is {found}, which is not the one given with --expect");
    Ok(())
}

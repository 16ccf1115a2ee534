//! The set that is to be loaded, checked as far as it can be without the kernel.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use systoll_host::input::{self, Input};
use systoll_host::loading::{self, Tolerate};
use systoll_host::unit::COMPILED_RULES;
use systoll_host::{Host, accounts};
use systoll_linux::audit::Client;
use systoll_rules::guard::Policy;
use systoll_rules::load::{Load, load};
use systoll_rules::rule::{Field, Rule};
use systoll_rules::send;
use systoll_rules::source::Source;
use systoll_rules::target::Target;
use systoll_store::sha256;
use systoll_text::{Messages, printable};

use crate::RawRule;
use crate::approval::{Against, BundleCheck, check_hash};
use crate::bundle::{self, Bundle};
use crate::journal::{self, Kind};
use crate::plan::{Allowed, Plan, Planner, Request};
use crate::state::State;

/// What the user has said of a load, now or at boot.
pub struct Options<'a> {
    pub host: &'a Host,
    pub dry_run: bool,
    /// Whether to load even what is loaded already.
    pub reload: bool,
    pub allowed: Allowed,
    /// `RULES` arguments whose loaded rules are not foreign.
    pub replace: &'a [PathBuf],
    /// The only hash to accept.
    pub expect: Option<&'a str>,
    pub keep_going: bool,
    /// It holds where there is no bundle.
    pub policy: Policy,
    pub messages: &'a dyn Messages,
}

impl Options<'_> {
    pub(crate) fn policy(&self, target: &Target) -> anyhow::Result<Policy> {
        self.policy.check(target.machine).map_err(anyhow::Error::msg)?;
        Ok(self.policy.clone())
    }
}

/// A file of rules or a bundle, loaded for this machine in the model.
pub struct Candidate {
    pub target: Target,
    pub policy: Policy,
    pub bundle: Option<Bundle>,
    load: Load,
    keep_going: bool,
    reloads: bool,
    text_sha256: String,
    foreign: Vec<Rule>,
    /// The sets whose rules are ours to replace.
    replaced: Vec<Load>,
}

impl Candidate {
    pub fn read(path: &Path, options: &Options<'_>) -> anyhow::Result<Candidate> {
        if Bundle::is_in(path) {
            let bundle = Bundle::read(path)??;
            check_hash(&bundle.id(), options.expect).with_context(|| path.display().to_string())?;
            let checked = BundleCheck::of(bundle, Against::Either, options.host)?;
            checked.require_no_faults()?;
            if checked.inputs.as_ref().is_some_and(|inputs| inputs.boots_otherwise) {
                options
                    .messages
                    .warn(&"this host's own rules are not the bundle's source, and come back at the next boot");
            }
            return Candidate::of_bundle(checked, options);
        }
        let mut target = options.host.target()?;
        let inputs = Input::read_all(&[path.to_owned()], options.host, &target)?;
        let text_sha256 = sha256(&inputs[0].files.iter().flat_map(|file| file.bytes.clone()).collect::<Vec<u8>>());
        check_hash(&text_sha256, options.expect).with_context(|| path.display().to_string())?;
        let source = input::join(input::sources_of(&inputs, options.host, &mut target)?)?;
        accounts::learn(&mut target, &source);
        let (policy, keep_going) = (options.policy(&target)?, options.keep_going);
        let (replaced, load) =
            (replaced(options, &mut target)?, checked_load(source, &target, keep_going, options.messages)?);
        Ok(Candidate {
            target,
            policy,
            bundle: None,
            load,
            keep_going,
            reloads: options.reload,
            text_sha256,
            foreign: Vec::new(),
            replaced,
        })
    }

    pub fn of_bundle(checked: BundleCheck, options: &Options<'_>) -> anyhow::Result<Candidate> {
        let foreign = checked.foreign_entries().into_iter().map(|entry| entry.rule).collect();
        let BundleCheck { bundle, mut target, source, output: tuned, .. } = checked;
        let mut replaced = replaced(options, &mut target)?;
        replaced.push(load(&source, &target, true));
        Ok(Candidate {
            policy: bundle.policy(),
            text_sha256: bundle.manifest.sha256[bundle::OUTPUT].clone(),
            bundle: Some(bundle),
            load: checked_load(tuned, &target, false, options.messages)?,
            keep_going: false,
            reloads: options.reload,
            target,
            foreign,
            replaced,
        })
    }

    /// It fails unless the load can be made and undone.
    pub fn draft(&self, kind: Kind, allowed: Allowed, now: State) -> anyhow::Result<(Planner<'_>, Plan)> {
        let planner = planner(&self.target, now, self.replaced.clone())?;
        let Candidate { ref load, keep_going, reloads, ref policy, ref foreign, .. } = *self;
        let mut plan = planner.plan_load(&Request { kind, load, keep_going, reloads, allowed, policy, foreign })?;
        plan.change.text_sha256 = Some(self.text_sha256.clone());
        plan.change.record.bundle = self.bundle.as_ref().map(|bundle| bundle.packed().clone());
        Ok((planner, plan))
    }

    /// The exceptions that the set's `-D` clears at boot as the stock load would, so that they are not locked in.
    pub fn cleared_at_boot(&self, allowed: Allowed, now: State) -> anyhow::Result<Vec<RawRule>> {
        if !self.load.set.settings.clears_first {
            return Ok(Vec::new());
        }
        Ok(self.draft(Kind::Boot, allowed, now)?.1.stray_exceptions(&self.foreign))
    }

    /// It also fails if a rule would be hidden.
    pub fn plan(
        &self,
        kind: Kind,
        allowed: Allowed,
        now: State,
        messages: &dyn Messages,
    ) -> anyhow::Result<(Planner<'_>, Plan)> {
        let (planner, plan) = self.draft(kind, allowed, now)?;
        planner.check_hides_nothing(&plan)?;
        for loss in planner.overridden(&plan)? {
            messages.warn(&format!("{}, which is not ours and stays", printable(&loss)));
        }
        Ok((planner, plan))
    }
}

pub fn planner(target: &Target, now: State, replaced: Vec<Load>) -> anyhow::Result<Planner<'_>> {
    Ok(Planner {
        target,
        now,
        are_login_ids_locked: Client::open()?.is_loginuid_immutable()?,
        last: journal::last()?,
        replaced,
    })
}

/// The host's own files, and those of --replace. An own file that cannot be read only leaves its rules loaded.
pub fn replaced(options: &Options<'_>, target: &mut Target) -> anyhow::Result<Vec<Load>> {
    // rules.d may have been edited since it was last compiled.
    let own = [Input::at_boot(options.host).ok().flatten(), Input::read(COMPILED_RULES.as_ref()).ok()];
    let own = own.into_iter().flatten().filter_map(|input| input::sources_of(&[input], options.host, target).ok());
    let mut sources: Vec<Source> = own.flatten().collect();
    sources.extend(input::sources_of(&Input::read_all(options.replace, options.host, target)?, options.host, target)?);
    sources.iter().for_each(|source| accounts::learn(target, source));
    Ok(sources.iter().map(|source| load(source, target, true)).collect())
}

/// One that would go through as a whole, and that systoll can send as auditctl would.
fn checked_load(source: Source, target: &Target, keep_going: bool, messages: &dyn Messages) -> anyhow::Result<Load> {
    let load = loading::load_whole(&[source], target, keep_going, Tolerate::NoStop)?.remove(0);
    if let Some((line, reason)) = send::obstacle(&load) {
        bail!("{}this set cannot be applied: {reason}", line.map_or(String::new(), |line| line.place() + ": "));
    }
    for entry in &load.set.entries {
        let unknown = entry.rule.fields.iter().find(|field| matches!(field, Field::Account { id: None, .. }));
        let is_skipped = load.refusals.iter().any(|refusal| refusal.order == entry.order && refusal.skipped);
        if let Some(Field::Account { name, .. }) = unknown.filter(|_| !is_skipped) {
            bail!(
                "{}: this machine does not know the account {name}, so the load would stop here",
                entry.lines[0].place()
            );
        }
    }
    loading::warn_of_refusals(&load, messages);
    Ok(load)
}

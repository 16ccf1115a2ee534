//! `audit apply --next-boot`, `--restage` and `--unstage`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use serde::{Deserialize, Serialize};
use systoll_host::unit::LoadStep;
use systoll_store::Printed;
use systoll_text::{printable, worded};

use crate::approval::{Against, BundleCheck, check_hash};
use crate::at_boot::AS_THE_ORIGINAL;
use crate::bundle::Bundle;
use crate::candidate::{Candidate, Options};
use crate::journal::Kind;
use crate::state::State;
use crate::{drop_in, stage};

const USUAL_PROGRAMS: [&str; 2] = ["/usr/bin/systoll", "/usr/local/bin/systoll"];

const NO_STEP: &str = "neither audit-rules.service nor auditd.service loads the rules with one plain `augenrules --load` or `auditctl -R FILE`, so there is no step to replace";

worded!(
    /// What was asked for the next boot.
    Action { Stage = "stage", Restage = "restage", Unstage = "unstage" }
);

worded!(
    /// What came of it.
    Outcome { Staged = "staged", Unstaged = "unstaged", Unchanged = "unchanged", DryRun = "dry-run" }
);

/// The result of `audit apply --next-boot`, `--restage` and `--unstage`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Staging {
    pub action: Action,
    pub outcome: Outcome,
    /// With `--next-boot`; in a dry run, whether it would.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes_files: Option<bool>,
    /// With `--next-boot`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle_sha256: Option<String>,
    /// The unit whose load is replaced; not with `--unstage`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    pub files: Vec<String>,
    /// Its text; not with `--unstage`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drop_in: Option<String>,
    /// The file or folder that the unit would load.
    #[serde(skip)]
    pub original_rules: String,
}

impl Printed for Staging {
    const KIND: &str = "audit-apply-staging";
}

impl Staging {
    fn of(action: Action, outcome: Outcome, files: Vec<String>, replaced: Option<(LoadStep, String)>) -> Staging {
        let (step, drop_in) = replaced.unzip();
        let (unit, rules) = step.map(|step| (step.unit.to_owned(), step.rules)).unzip();
        let original_rules = rules.unwrap_or_default();
        Staging { action, outcome, changes_files: None, bundle_sha256: None, unit, files, drop_in, original_rules }
    }
}

/// Root runs it at each boot, so whoever can replace it is root.
fn program(given: Option<&str>, options: &Options<'_>) -> anyhow::Result<String> {
    let root = options.host.root();
    let program = match given {
        Some(program) => program.to_owned(),
        None if options.host.is_this_machine() => std::env::current_exe()?.to_string_lossy().into_owned(),
        None => USUAL_PROGRAMS
            .iter()
            .find(|path| root.look_up(path, true).is_ok())
            .unwrap_or(&USUAL_PROGRAMS[0])
            .to_string(),
    };
    if root.look_up(&program, true).is_err() {
        options.messages.warn(&format!(
            "the target has no {}; until it does, it boots with the original rules",
            printable(&program)
        ));
    }
    let real = std::fs::canonicalize(&program).unwrap_or_default();
    let is_open = |path: &&Path| {
        path.metadata().is_ok_and(|found| {
            found.uid() != 0 || found.mode() & 0o002 != 0 || (found.gid() != 0 && found.mode() & 0o020 != 0)
        })
    };
    if let Some(open) =
        real.ancestors().chain(Path::new(&program).ancestors()).find(is_open).filter(|_| options.host.is_this_machine())
    {
        bail!(
            "{program} would run as root at each boot, and others than root can change {}; install systoll in /usr/local/bin",
            open.display()
        );
    }
    Ok(program)
}

/// `given` is the systoll to run at boot, and it has `seconds` for the load.
pub fn stage(folder: &Path, given: Option<&str>, seconds: u32, options: &Options<'_>) -> anyhow::Result<Staging> {
    let bundle = Bundle::read(folder)??;
    check_hash(&bundle.id(), options.expect).with_context(|| folder.display().to_string())?;
    let (root, checked) = (options.host.root(), BundleCheck::of(bundle.clone(), Against::Boot, options.host)?);
    let step = LoadStep::find(&root).context(NO_STEP)?;
    checked.require_no_faults().with_context(|| format!("it would never take the place of {}", step.rules))?;
    checked.unseen_at_boot(options.host).map_or(Ok(()), |fault| Err(anyhow!(fault)))?;
    let candidate = Candidate::of_bundle(checked, options)?;
    // At boot no agent has added its rules yet, so now is the time to see them.
    if options.host.is_this_machine() {
        let draft = |mut now: State| {
            let cleared = candidate.cleared_at_boot(AS_THE_ORIGINAL, now.clone())?;
            now.rules.retain(|raw| !cleared.contains(raw));
            candidate.draft(Kind::Boot, AS_THE_ORIGINAL, now)
        };
        match State::read().and_then(draft) {
            Ok((planner, plan)) => planner.check_hides_nothing(&plan)?,
            Err(error) => options.messages.warn(&format!(
                "it is not known whether the bundle would hide an agent's rules: {}",
                printable(&format!("{error:#}"))
            )),
        }
    }
    let drop_in = drop_in::text(&step, &program(given, options)?, seconds)?;
    let files = vec![stage::STAGED.to_owned(), step.path()];
    let is_staged = || {
        stage::staged(&root).is_ok_and(|staged| staged.as_ref() == Some(bundle.packed()))
            && root.read(&files[1]).is_ok_and(|text| text == drop_in.as_bytes())
            && stage::files(&root).len() == files.len()
    };
    let (outcome, changes_files) = match options.dry_run {
        true => (Outcome::DryRun, !is_staged()),
        false if stage::stage(&root, &bundle, &files[1], &drop_in)? => (Outcome::Staged, true),
        false => (Outcome::Unchanged, false),
    };
    let staging = Staging::of(Action::Stage, outcome, files, Some((step, drop_in)));
    Ok(Staging { changes_files: Some(changes_files), bundle_sha256: Some(bundle.id()), ..staging })
}

pub fn restage(options: &Options<'_>) -> anyhow::Result<Staging> {
    options.host.target()?;
    let root = options.host.root();
    let old =
        stage::drop_in(&root).context("no bundle is staged; `systoll audit apply BUNDLE --next-boot` stages one")?;
    let (program, seconds) = drop_in::program_in(&old)
        .zip(drop_in::timeout_in(&old))
        .context("the drop-in has been edited; stage the bundle again with --next-boot")?;
    let step = LoadStep::find(&root).context(NO_STEP)?;
    let (path, drop_in) = (step.path(), drop_in::text(&step, program, seconds)?);
    let outcome = match options.dry_run {
        true => Outcome::DryRun,
        false if stage::put_drop_in(&root, &path, &drop_in)? => Outcome::Staged,
        false => Outcome::Unchanged,
    };
    Ok(Staging::of(Action::Restage, outcome, vec![path], Some((step, drop_in))))
}

pub fn unstage(options: &Options<'_>) -> anyhow::Result<Staging> {
    options.host.target()?;
    let root = options.host.root();
    let files = stage::files(&root);
    let outcome = match options.dry_run {
        _ if files.is_empty() => Outcome::Unchanged,
        true => Outcome::DryRun,
        false => stage::unstage(&root).map(|()| Outcome::Unstaged)?,
    };
    Ok(Staging::of(Action::Unstage, outcome, files, None))
}

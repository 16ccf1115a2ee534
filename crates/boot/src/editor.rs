//! Making an edit and undoing it, from the lock to the result.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use systoll_linux::files::Root;
use systoll_store::Printed;
use systoll_text::{Messages, printable};

use crate::args::joined;
use crate::journal::{self, Lock, Undo};
use crate::plan::{Plan, Request, Scope};
use crate::setup::{Choice, Setup};
use crate::{Change, Machine, Tree};

/// Which machine's boot files are meant, and how far an edit may go.
pub struct Options {
    pub root: PathBuf,
    /// A `grub.cfg` or `loader.conf`, if not the one in use.
    pub config: Option<PathBuf>,
    pub dry_run: bool,
    /// Makes an edit that may not boot.
    pub force: bool,
}

/// An edit of the boot files, by `boot set-default`, `boot once` or `boot args`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Edited {
    pub what: String,
    pub dry_run: bool,
    pub changes: Vec<FileDiff>,
    /// The backup's folder. Null if nothing was written.
    pub backup: Option<String>,
    pub warnings: Vec<String>,
    /// As it is after the edit.
    pub default: Choice,
    /// As it is after the edit.
    pub next: Choice,
}

impl Printed for Edited {
    const KIND: &str = "boot-edit";
}

/// The last edit of the boot files, taken back by `boot undo`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Undone {
    /// What the edit was.
    pub undone: String,
    pub dry_run: bool,
    pub changes: Vec<FileDiff>,
    /// Files that something else has changed since the edit, and that are left as they are.
    pub left: Vec<String>,
}

impl Printed for Undone {
    const KIND: &str = "boot-undo";
}

/// The change to one file, as a unified diff.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct FileDiff {
    pub path: String,
    pub diff: String,
}

fn diffs(changes: &[Change]) -> Vec<FileDiff> {
    changes.iter().map(|change| FileDiff { path: change.path.clone(), diff: change.diff() }).collect()
}

fn describe(request: &Request) -> String {
    match request {
        Request::Default(entry) => format!("make {} the default", entry.describe()),
        Request::Once(Some(entry)) => format!("boot {} the next time only", entry.describe()),
        Request::Once(None) => "boot the default the next time".to_owned(),
        Request::Args { edit, scope, .. } => {
            let parts = [("remove", &edit.remove), ("add", &edit.add)].into_iter().filter(|(_, args)| !args.is_empty());
            let parts: Vec<String> = parts.map(|(verb, args)| format!("{verb} `{}`", joined(args))).collect();
            let whom = match scope {
                Scope::All => "all entries".to_owned(),
                Scope::Default => "the default entry".to_owned(),
                Scope::Entries(entries) => entries.iter().map(|entry| entry.describe()).collect::<Vec<_>>().join(", "),
            };
            format!("{} for {whom}", parts.join(" and "))
        }
    }
}

impl Options {
    pub(crate) fn read(&self, root: &Root) -> anyhow::Result<Machine> {
        // As the user's shell names it, if that is inside the root; else as the target does.
        let inside = |path: &PathBuf| {
            let found = std::path::absolute(path)
                .ok()
                .and_then(|path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)));
            let within = found.as_deref().and_then(|found| found.strip_prefix(&root.0).ok());
            let path = within.unwrap_or(path).to_str().context("--config: its name is not UTF-8")?;
            anyhow::Ok(format!("/{}", path.trim_start_matches('/')))
        };
        Machine::read(Tree::new(root.clone()), self.config.as_ref().map(inside).transpose()?.as_deref())
    }

    fn lock_unless_dry(&self, root: &Root) -> anyhow::Result<Option<Lock>> {
        (!self.dry_run).then(|| journal::lock(root)).transpose()
    }
}

/// A machine that no other edit can change meanwhile.
pub struct Editor {
    root: Root,
    /// `None` in a dry run.
    lock: Option<Lock>,
    is_forced: bool,
    pub machine: Machine,
}

impl Editor {
    pub fn open(options: &Options) -> anyhow::Result<Editor> {
        let root = Root::named(&options.root)?;
        let lock = options.lock_unless_dry(&root)?;
        Ok(Editor { lock, is_forced: options.force, machine: options.read(&root)?, root })
    }

    pub fn setup(&self) -> &Setup {
        &self.machine.setup
    }

    pub fn plan(&self, request: &Request) -> anyhow::Result<Plan> {
        self.machine.plan(request, self.is_forced).context("nothing is changed")
    }

    pub fn make(&self, request: &Request, messages: &dyn Messages) -> anyhow::Result<Edited> {
        let (what, Plan { changes, after, warnings }) = (describe(request), self.plan(request)?);
        let apply = |lock: &Lock| journal::apply(&self.root, lock, &what, &changes);
        let backup = self.lock.as_ref().filter(|_| !changes.is_empty()).map(apply).transpose()?;
        warnings.iter().for_each(|warning| messages.warn(&printable(warning)));
        let (dry_run, changes) = (self.lock.is_none(), diffs(&changes));
        Ok(Edited { what, dry_run, changes, backup, warnings, default: after.default, next: after.next })
    }
}

/// With `is_partial`, files that have changed since the edit are left, and the others restored.
pub fn undo(options: &Options, is_partial: bool, messages: &dyn Messages) -> anyhow::Result<Undone> {
    let root = Root::named(&options.root)?;
    let lock = options.lock_unless_dry(&root)?;
    let undo = Undo::plan(&root)?.with_context(|| format!("there is no edit to undo in {}", journal::BACKUPS))?;
    let (what, left) = (&undo.record.what, undo.changed_since.join(", "));
    ensure!(
        is_partial || left.is_empty(),
        "nothing is changed: something else has changed {left} since the edit ({what}), and the old text may no longer \
         boot.\nMake the opposite edit; or --partial restores the other files and drops the backup, {}",
        undo.backup
    );
    if let Some(lock) = &lock {
        undo.apply(&root, lock)?;
    }
    undo.changed_since.iter().for_each(|path| messages.warn(&printable(&format!("{path} is left as it is"))));
    let changes = diffs(&undo.changes);
    Ok(Undone { undone: undo.record.what, dry_run: options.dry_run, changes, left: undo.changed_since })
}

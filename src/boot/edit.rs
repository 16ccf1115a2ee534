//! Making an edit, and showing it.

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use systoll_boot::args::joined;
use systoll_boot::journal::{self, Lock, Undo};
use systoll_boot::plan::{Plan, Request, Scope};
use systoll_boot::setup::Setup;
use systoll_boot::{Change, Machine};
use systoll_linux::files::Root;
use systoll_rules::source::printable;

use super::Flags;
use crate::output::Output;

/// A machine that no other edit can change meanwhile.
pub struct Editor<'a> {
    flags: &'a Flags,
    root: Root,
    /// `None` in a dry run.
    lock: Option<Lock>,
    pub machine: Machine,
}

pub struct Edited {
    what: String,
    pub plan: Plan,
    is_dry_run: bool,
    backup: Option<String>,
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

/// Tabs are a part of GRUB's lines, and do no harm.
fn diffs(changes: &[Change]) -> String {
    let line =
        |line: &str| line.trim_end_matches('\r').split('\t').map(printable).collect::<Vec<_>>().join("\t") + "\n";
    changes.iter().map(|change| change.diff().lines().map(line).collect::<String>()).collect()
}

fn changes_json(changes: &[Change]) -> Value {
    changes.iter().map(|change| json!({ "path": change.path, "diff": change.diff() })).collect()
}

fn lock_unless_dry(flags: &Flags, root: &Root) -> anyhow::Result<Option<Lock>> {
    (!flags.dry_run).then(|| journal::lock(root)).transpose()
}

impl<'a> Editor<'a> {
    pub fn open(flags: &'a Flags) -> anyhow::Result<Editor<'a>> {
        let root = crate::mem::root(&flags.root)?;
        let lock = lock_unless_dry(flags, &root)?;
        Ok(Editor { flags, lock, machine: flags.read(&root)?, root })
    }

    pub fn setup(&self) -> &Setup {
        &self.machine.setup
    }

    pub fn plan(&self, request: &Request) -> anyhow::Result<Plan> {
        self.machine.plan(request, self.flags.force).context("nothing is changed")
    }

    pub fn make(&self, request: &Request, output: &Output) -> anyhow::Result<Edited> {
        let (what, plan, is_dry_run) = (describe(request), self.plan(request)?, self.flags.dry_run);
        let apply = |lock: &Lock| journal::apply(&self.root, lock, &what, &plan.changes);
        let backup = self.lock.as_ref().filter(|_| !plan.changes.is_empty()).map(apply).transpose()?;
        plan.warnings.iter().for_each(|warning| output.warn(&printable(warning)));
        Ok(Edited { what, plan, is_dry_run, backup })
    }
}

impl Edited {
    pub fn json(&self) -> Value {
        let Plan { changes, after, warnings } = &self.plan;
        json!({
            "what": self.what,
            "dry_run": self.is_dry_run,
            "changes": changes_json(changes),
            "backup": self.backup,
            "warnings": warnings,
            "default": after.default,
            "next": after.next,
        })
    }

    pub fn text(&self) -> String {
        let what = printable(&self.what);
        diffs(&self.plan.changes)
            + &match &self.backup {
                Some(backup) => {
                    format!("Done: {what}.\nThe backup is in {backup}; `systoll boot undo` takes this back.\n")
                }
                None if self.plan.changes.is_empty() => format!("Nothing needs to change to {what}.\n"),
                None => format!("This would {what}. Nothing is changed.\n"),
            }
    }
}

pub fn undo(flags: &Flags, is_partial: bool, output: &Output) -> anyhow::Result<()> {
    let root = crate::mem::root(&flags.root)?;
    let lock = lock_unless_dry(flags, &root)?;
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
    undo.changed_since.iter().for_each(|path| output.warn(&printable(&format!("{path} is left as it is"))));
    let json = || json!({ "undone": what, "dry_run": flags.dry_run, "changes": changes_json(&undo.changes), "left": undo.changed_since });
    let verb = if flags.dry_run { "This would undo" } else { "Undone" };
    output.result(json, || format!("{}{verb}: {}.\n", diffs(&undo.changes), printable(what)))
}

//! Working out an edit. It is made in memory, read afresh, and refused unless it does just what was asked.

mod arguments;
mod choose;
mod dangers;
mod draft;
mod replay;
mod sealed;
mod settings;

use anyhow::{bail, ensure};

use self::draft::Draft;
use crate::args::Edit;
use crate::setup::{Entry, Setup};
use crate::tree::HAS_MARK;
use crate::{Change, Machine};

pub use arguments::Scope;

/// The changes to files that an edit takes, and what the machine will then boot.
pub struct Plan {
    /// In the order in which to make them. The machine can boot after each.
    pub changes: Vec<Change>,
    pub after: Setup,
    /// What the user should know, such as that a part will not last.
    pub warnings: Vec<String>,
}

/// An edit that a user asks for.
pub enum Request<'a> {
    Default(&'a Entry),
    /// None takes a choice back.
    Once(Option<&'a Entry>),
    Args {
        edit: &'a Edit,
        scope: Scope<'a>,
        is_temporary: bool,
    },
}

impl Machine {
    pub fn plan(&self, request: &Request, is_forced: bool) -> anyhow::Result<Plan> {
        if let Some(doubt) = self.setup.doubts.first() {
            bail!("{doubt}");
        }
        let mut draft = Draft { before: &self.setup, machine: self.clone(), warnings: Vec::new(), is_forced };
        match request {
            Request::Default(entry) => draft.set_default(entry)?,
            Request::Once(entry) => draft.once(*entry)?,
            Request::Args { edit, scope, is_temporary } => draft.edit_args(edit, scope, *is_temporary)?,
        }
        draft.check_signatures()?;
        draft.check_seals()?;
        let tree = &draft.machine.tree;
        let marked = tree.marked_files().into_iter().filter(|path| tree.changes.iter().any(|it| it.path == *path));
        draft.warnings.extend(marked.map(|path| format!("{path} {HAS_MARK}")));
        let after = draft.now()?;
        let shape = |setup: &Setup| {
            Vec::from_iter(setup.entries.iter().map(|one| (one.name.clone(), one.kernel.clone(), one.initrd.clone())))
        };
        ensure!(shape(&after) == shape(&self.setup), "the edit would change which entries there are");
        Ok(Plan { changes: draft.machine.tree.changes, after, warnings: draft.warnings })
    }
}

//! What `boot` tells of a machine when it changes nothing.

use serde::{Deserialize, Serialize};
use systoll_linux::files::Root;
use systoll_store::Printed;

use crate::editor::Options;
use crate::journal::Undo;
use crate::running::Running;
use crate::setup::{Entry, Setup};

/// What a machine will boot, against what it runs, by `boot list`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Listing {
    #[serde(flatten)]
    pub setup: Setup,
    /// Null without `/proc/cmdline`, and for a `--config` that is in no usual place.
    pub running: Option<Running>,
}

impl Printed for Listing {
    const KIND: &str = "boot-entries";
}

impl Listing {
    pub fn read(options: &Options) -> anyhow::Result<Listing> {
        let root = Root::named(&options.root)?;
        let machine = options.read(&root)?;
        let (running, mut setup) = (Running::read(&machine), machine.setup);
        // Only root may read the backups.
        if let Some(undo) = Undo::plan(&root).ok().flatten().filter(|undo| undo.is_partial) {
            let remedy = "repeat it, or run `systoll boot undo`";
            setup.notes.push(format!("The last edit ({}) is only partly in place; {remedy}.", undo.record.what));
        }
        Ok(Listing { setup, running })
    }

    /// In its kernel or its arguments. `None` if only the boot will tell.
    pub fn next_boot_differs(&self) -> Option<bool> {
        let next = self.running.as_ref()?.to_next.as_ref()?;
        if next.is_none() { Some(false) } else { (!next.may_be_none()).then_some(true) }
    }
}

/// The entries that one of grubby's questions, such as `--info`, is about.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Selected {
    pub entries: Vec<Entry>,
}

impl Printed for Selected {
    const KIND: &str = "boot-info";
}

impl Selected {
    /// There is at least one.
    pub fn read(options: &Options, word: &str) -> anyhow::Result<Selected> {
        let setup = options.read(&Root::named(&options.root)?)?.setup;
        Ok(Selected { entries: setup.select(word)?.into_iter().cloned().collect() })
    }
}

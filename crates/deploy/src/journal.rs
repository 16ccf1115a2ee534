//! What an apply saves before it changes anything, and keeps afterwards so that it can be undone.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};
use systoll_rules::wire;
use systoll_store::Stored;

use crate::RawRule;
use crate::bundle::Packed;
use crate::state::State;

const FOLDER: &str = "/var/lib/systoll";
/// It exists while a load is under way, and after one that could be neither finished nor undone.
pub const PENDING: &str = "/var/lib/systoll/pending.json";
const LAST: &str = "/var/lib/systoll/last-apply.json";

/// What a load was made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Apply,
    Rollback,
    Boot,
}

/// The states before and after a load: all that it takes to undo it.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Record {
    pub boot_id: String,
    pub kind: Kind,
    pub before: State,
    pub after: State,
    /// Those of the rules before and after that are ours to replace.
    #[serde(with = "crate::as_hex")]
    #[cfg_attr(feature = "schemars", schemars(with = "Vec<String>"))]
    pub own_before: Vec<RawRule>,
    #[serde(with = "crate::as_hex")]
    #[cfg_attr(feature = "schemars", schemars(with = "Vec<String>"))]
    pub own: Vec<RawRule>,
    pub bundle: Option<Packed>,
}

impl Stored for Record {
    const FORMAT: &str = "systoll-apply";

    fn check(&self) -> anyhow::Result<()> {
        let mut rules = self.before.rules.iter().chain(&self.after.rules);
        ensure!(rules.all(|raw| wire::decode(raw).is_some()), "it holds a rule that is cut short");
        Ok(())
    }
}

pub fn boot_id() -> anyhow::Result<String> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").context("cannot read this boot's id in /proc")?;
    Ok(id.trim().to_owned())
}

/// Held until the file is closed, by whichever process has it last.
pub fn lock() -> anyhow::Result<File> {
    let open = || {
        let is_new = !Path::new(FOLDER).exists();
        let folder = systoll_linux::resolve::make_private_folder(Path::new(FOLDER))?;
        if is_new {
            crate::files::restore_labels(&[Path::new(FOLDER)]).map_err(io::Error::other)?;
        }
        io::Result::Ok(folder)
    };
    let folder = open().with_context(|| format!("cannot use {FOLDER}, where the loaded rules are saved"))?;
    match flock(&folder, FlockOperation::NonBlockingLockExclusive) {
        Err(rustix::io::Errno::WOULDBLOCK) => bail!("another `audit apply` is at work; try again when it has ended"),
        locked => Ok(locked.map(|()| folder).with_context(|| format!("cannot lock {FOLDER}"))?),
    }
}

/// A reboot has undone whatever an earlier boot's record is about.
fn of_this_boot(path: &str) -> anyhow::Result<Option<Record>> {
    if !Path::new(path).try_exists().with_context(|| format!("cannot read {path}"))? {
        return Ok(None);
    }
    let (record, now) = (systoll_store::open::<Record>(path.as_ref())?, boot_id()?);
    Ok(Some(record).filter(|record| record.boot_id == now))
}

pub fn pending() -> anyhow::Result<Option<Record>> {
    of_this_boot(PENDING)
}

pub fn last() -> anyhow::Result<Option<Record>> {
    of_this_boot(LAST)
}

fn save(path: &str, record: &Record) -> anyhow::Result<()> {
    systoll_linux::files::replace(path.as_ref(), systoll_store::to_json(record).to_string().as_bytes(), 0o600)
        .with_context(|| format!("cannot write {path}"))
}

pub fn begin(record: &Record) -> anyhow::Result<()> {
    save(PENDING, record)
}

/// Makes the pending record the last one.
pub fn commit() -> anyhow::Result<()> {
    fs::rename(PENDING, LAST).with_context(|| format!("cannot write {LAST}"))
}

pub fn save_as_last(record: &Record) -> anyhow::Result<()> {
    save(LAST, record)
}

pub fn discard() -> anyhow::Result<()> {
    crate::files::remove(PENDING.as_ref()).map(drop)
}

//! Making an edit, with a backup, and undoing it.
//!
//! The backup comes first. Then every new file is written beside the old one, and only then does each take the old
//! one's place. So a full disk changes nothing, and a kill leaves each file whole, old or new.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Context, anyhow, ensure};
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
use serde::{Deserialize, Serialize};
use systoll_linux::files::{self, Root, STAGED_PREFIX, Staged};
use systoll_linux::resolve::{self, make_folders, make_private_folder};
use systoll_store::Stored;

use crate::syntax::bytes::encode;
use crate::syntax::efivar;
use crate::syntax::env::Env;
use crate::{Change, Tree};

pub const BACKUPS: &str = "/var/lib/systoll/boot";
const LOCK: &str = "/run/systoll-boot";
const MOST_BACKUPS: usize = 50;
/// Written last, so a folder without it is of an edit that never began.
const RECORD: &str = "edit.json";

/// The `edit.json` of a backup: which files an edit of the boot files touched.
/// Beside it, the folders `before` and `after` hold plain copies of the files, for a rescue shell.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Record {
    pub what: String,
    pub unix_s: u64,
    pub files: Vec<RecordedFile>,
}

/// A file that an edit touched, and whether it was there before and after.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct RecordedFile {
    pub path: String,
    pub existed: bool,
    pub exists: bool,
}

impl Stored for Record {
    const FORMAT: &str = "systoll-boot-edit";

    fn check(&self) -> anyhow::Result<()> {
        let is_plain = |file: &RecordedFile| file.path.starts_with('/') && !file.path.contains("/..");
        ensure!(self.files.iter().all(is_plain), "it names a file by a relative path");
        Ok(())
    }
}

/// The lock on a machine's boot files, held from reading to writing so that two edits do not undo each other.
pub struct Lock(#[expect(dead_code, reason = "closing it unlocks")] File);

pub fn lock(root: &Root) -> anyhow::Result<Lock> {
    // Any user could hold up root's edits by locking `/`. That is left for where /run cannot be written.
    let private = (root.0 == Path::new("/")).then(|| make_private_folder(LOCK.as_ref()).ok()).flatten();
    let folder =
        private.map_or_else(|| File::open(&root.0), Ok).with_context(|| format!("cannot open {}", root.0.display()))?;
    resolve::lock(&folder).with_context(|| format!("cannot edit the boot files of {}", root.0.display()))?;
    Ok(Lock(folder))
}

/// efivarfs has no renaming: a variable is set by one write, and is guarded by the immutable flag.
fn write_variable(path: &Path, contents: Option<&[u8]>) -> io::Result<()> {
    if let Ok(old) = File::open(path) {
        if let Some(flags) = ioctl_getflags(&old).ok().filter(|flags| flags.contains(IFlags::IMMUTABLE)) {
            ioctl_setflags(&old, flags - IFlags::IMMUTABLE)?;
        }
        fs::remove_file(path)?;
    }
    contents.map_or(Ok(()), |contents| File::create_new(path)?.write_all(contents))
}

fn stage(path: &Path, text: &str) -> io::Result<Staged> {
    let folder = path.parent().unwrap_or(path);
    make_folders(folder, 0o777)?;
    // They hold kernel arguments, and only root and the boot loader need them.
    let mode = if text.starts_with("#!") { 0o750 } else { 0o640 };
    files::stage(path, &encode(text), mode)
}

/// What an edit that was killed has left beside these files.
fn sweep<'a>(tree: &Tree, paths: impl Iterator<Item = &'a String>) {
    let folders = paths.filter_map(|path| fs::read_dir(tree.outside(path).parent()?).ok());
    let staged =
        folders.flatten().flatten().filter(|file| file.file_name().to_string_lossy().starts_with(STAGED_PREFIX));
    staged.for_each(|file| drop(fs::remove_file(file.path())));
}

/// On failure, tells how many were made.
fn make(tree: &Tree, changes: &[Change]) -> Result<(), (usize, anyhow::Error)> {
    let failed = |change: &Change, error: io::Error| anyhow!("cannot write {}: {error}", change.path);
    sweep(tree, changes.iter().map(|change| &change.path));
    let mut staged = Vec::new();
    for change in changes {
        let text = change.after.as_ref().filter(|_| !efivar::is_variable(&change.path));
        let one = text.map(|text| stage(&tree.outside(&change.path), text)).transpose();
        staged.push(one.map_err(|error| (0, failed(change, error)))?);
    }
    let afresh = Tree::new(tree.root().clone());
    for change in changes {
        if afresh.read(&change.path).map_err(|error| (0, error))? != change.before {
            return Err((0, anyhow!("something else has just changed {}; try again", change.path)));
        }
    }
    for (made, (change, staged)) in changes.iter().zip(staged).enumerate() {
        let path = tree.outside(&change.path);
        let result = match staged {
            Some(staged) => staged.commit(),
            None if change.after.is_some() || efivar::is_variable(&change.path) => {
                write_variable(&path, change.after.as_deref().map(encode).as_deref())
            }
            None => fs::remove_file(path),
        };
        result.map_err(|error| (made, failed(change, error)))?;
    }
    Ok(())
}

/// Oldest first.
fn backups(tree: &Tree) -> anyhow::Result<Vec<u32>> {
    let mut numbers: Vec<u32> = tree.list(BACKUPS)?.iter().filter_map(|name| name.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

fn folder_of(number: u32) -> String {
    format!("{BACKUPS}/{number:04}")
}

fn discard(tree: &Tree, folder: &str) -> anyhow::Result<()> {
    let outside = tree.outside(&tree.resolve(folder)?);
    let remove = || {
        fs::remove_file(outside.join(RECORD))
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        fs::remove_dir_all(&outside)
    };
    remove().with_context(|| format!("cannot remove {folder}"))
}

fn back_up(tree: &Tree, folder: &str, what: &str, changes: &[Change]) -> anyhow::Result<()> {
    let outside = tree.outside(&tree.resolve(folder)?);
    // grub.cfg can hold the hashes of passwords.
    make_private_folder(&outside)?;
    for change in changes {
        for (side, text) in [("before", &change.before), ("after", &change.after)] {
            let copy = outside.join(format!("{side}{}", change.path));
            text.as_ref().map_or(Ok(()), |text| stage(&copy, text)?.commit())?;
        }
    }
    let file = |change: &Change| RecordedFile {
        path: change.path.clone(),
        existed: change.before.is_some(),
        exists: change.after.is_some(),
    };
    let unix_s = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    systoll_store::save(
        &outside.join(RECORD),
        &Record { what: what.to_owned(), unix_s, files: changes.iter().map(file).collect() },
    )
}

/// Gives the backup's folder.
pub fn apply(root: &Root, _: &Lock, what: &str, changes: &[Change]) -> anyhow::Result<String> {
    let tree = Tree::new(root.clone());
    let older = backups(&tree)?;
    let folder = folder_of(older.last().map_or(1, |last| last.saturating_add(1)));
    let backed_up = back_up(&tree, &folder, what, changes)
        .map_err(|error| (0, error.context(format!("cannot make a backup in {BACKUPS}"))));
    if let Err((made, error)) = backed_up.and_then(|()| make(&tree, changes)) {
        let reversed =
            |change: &Change| Change { before: change.after.clone(), after: change.before.clone(), ..change.clone() };
        if make(&tree, &changes[..made].iter().rev().map(reversed).collect::<Vec<_>>()).is_err() {
            return Err(
                error.context("a part of the edit is made; the machine can boot, and `boot undo` takes it back")
            );
        }
        let _ = discard(&tree, &folder);
        return Err(error.context("nothing is changed"));
    }
    older.iter().rev().skip(MOST_BACKUPS - 1).for_each(|number| drop(discard(&tree, &folder_of(*number))));
    Ok(folder)
}

/// The taking back of the last edit.
pub struct Undo {
    pub record: Record,
    pub backup: String,
    pub changes: Vec<Change>,
    /// Files that something else has changed since, and that are left as they are.
    pub changed_since: Vec<String>,
    /// The edit was cut off after some of its files.
    pub is_partial: bool,
}

/// GRUB and the system write to `grubenv` at each boot, so only the variables that the edit set are put back.
fn env_undone(before: &str, after: &str, now: &str) -> Option<Rc<str>> {
    let before = if before.is_empty() { Env::default() } else { Env::parse(before).ok()? };
    let (after, mut now) = (Env::parse(after).ok()?, Env::parse(now).ok()?);
    for (name, _) in before.pairs().chain(after.pairs()).filter(|(name, _)| before.get(name) != after.get(name)) {
        match now.get(name) {
            value if value == after.get(name) => now.set(name, before.get(name).as_deref()),
            value if value == before.get(name) || name == "next_entry" => {}
            _ => return None,
        }
    }
    now.text().ok().map(Rc::from)
}

impl Undo {
    /// None if no edit is left to undo.
    pub fn plan(root: &Root) -> anyhow::Result<Option<Undo>> {
        let tree = Tree::new(root.clone());
        let folders = backups(&tree)?.into_iter().rev().map(folder_of);
        let is_whole = |folder: &String| tree.read(&format!("{folder}/{RECORD}")).map_or(true, |text| text.is_some());
        let Some(backup) = folders.into_iter().find(is_whole) else { return Ok(None) };
        let record: Record = systoll_store::open(&tree.outside(&tree.resolve(&format!("{backup}/{RECORD}"))?))?;
        let (mut changes, mut changed_since, mut unmade) = (Vec::new(), Vec::new(), 0);
        for file in record.files.iter().rev() {
            let copy = |side: &str, is_there: bool| {
                let path = format!("{backup}/{side}{}", file.path);
                tree.read(&path).and_then(|text| {
                    (text.is_some() == is_there).then_some(text).with_context(|| format!("the backup lacks {path}"))
                })
            };
            let (before, after, now) =
                (copy("before", file.existed)?, copy("after", file.exists)?, tree.read(&file.path)?);
            let merged = || env_undone(before.as_deref().unwrap_or_default(), after.as_deref()?, now.as_deref()?);
            match if now == after || now == before { Some(before.clone()) } else { merged().map(Some) } {
                None => changed_since.push(file.path.clone()),
                Some(restored) if restored == now => unmade += 1,
                Some(restored) => {
                    changes.push(Change { path: tree.resolve(&file.path)?, before: now, after: restored })
                }
            }
        }
        let is_partial = unmade > 0 && !changes.is_empty() && changed_since.is_empty();
        Ok(Some(Undo { record, backup, changes, changed_since, is_partial }))
    }

    pub fn apply(&self, root: &Root, _: &Lock) -> anyhow::Result<()> {
        let tree = Tree::new(root.clone());
        sweep(&tree, self.record.files.iter().map(|file| &file.path));
        make(&tree, &self.changes)
            .map_err(|(_, error)| error.context("the backup is kept, and `boot undo` can go on"))?;
        discard(&tree, &self.backup)
    }
}

//! A bundle on disk: reading its folder, and writing it so that the old bundle or the new one is there at all times.
//!
//! The new files are staged in the folder, which is then swapped for one that holds them. Where it cannot be swapped,
//! the manifest takes its place first, and a reader finds the rest by their hashes until they have followed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use systoll_linux::bounded::{self, Bounded, MAX_BYTES};
use systoll_linux::files::{STAGED_PREFIX, Staged};
use systoll_linux::noclobber::{self, Inode};
use systoll_linux::outputs::{self, NEW_FOLDER_MODE};
use systoll_linux::resolve::{lock, make_folders};
use systoll_linux::swap::replace_folder;
use systoll_store::sha256;

use super::{Bundle, FILES, MANIFEST, Packed, parse_manifest};

fn is_staged(name: &Path) -> bool {
    name.to_string_lossy().starts_with(STAGED_PREFIX)
}

fn staged_in(folder: &Path) -> impl Iterator<Item = OsString> {
    bounded::names(folder).unwrap_or_default().into_iter().filter(|name| is_staged(name.as_ref()))
}

fn cannot_write(folder: &Path) -> String {
    format!("cannot write a bundle in {}", folder.display())
}

impl Bundle {
    pub fn is_in(folder: &Path) -> bool {
        folder.join(MANIFEST).exists()
    }

    /// The outer error is for what is no bundle, and the inner for one that has been altered.
    pub fn read(folder: &Path) -> anyhow::Result<anyhow::Result<Bundle>> {
        let text = |name: &Path| {
            let bytes = Bounded::found(&folder.join(name), MAX_BYTES)?.bytes()?;
            io::Result::Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        let is_none = || format!("{} is not a bundle of `audit tune --bundle`", folder.display());
        let manifest = text(MANIFEST.as_ref()).context(MANIFEST).with_context(is_none)?;
        let hashes = parse_manifest(&manifest).with_context(is_none)?.sha256;
        let mut files = BTreeMap::from([(MANIFEST.to_owned(), manifest)]);
        for (name, hash) in hashes {
            let found = match text(name.as_ref()) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                found => Some(found.with_context(|| format!("cannot read {name} of {}", folder.display()))?),
            };
            let is_it = |text: &String| sha256(text.as_bytes()) == hash;
            let on_its_way = || staged_in(folder).filter_map(|staged| text(staged.as_ref()).ok()).find(is_it);
            let found = if found.as_ref().is_some_and(is_it) { found } else { on_its_way().or(found) };
            files.extend(found.map(|text| (name, text)));
        }
        Ok(Bundle::unpack(Packed { files }))
    }

    /// Announces its files as outputs. Others in a new bundle's folder could be taken for approved ones.
    pub fn check_can_go_in(folder: &Path) -> anyhow::Result<()> {
        let names = match bounded::names(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            names => names.map_err(|error| anyhow!(error).context(cannot_write(folder)))?,
        };
        ensure!(
            names.iter().all(|name| is_staged(name.as_ref())) || Bundle::is_in(folder),
            "{} is neither empty nor a bundle; name a new folder",
            folder.display()
        );
        FILES
            .map(|name| folder.join(name))
            .iter()
            .try_for_each(|file| outputs::announce(file).with_context(|| format!("cannot write {}", file.display())))
    }

    /// The first half of writing it, which takes the room on the disk and leaves an old bundle as it is.
    pub fn stage_in(&self, folder: &Path) -> anyhow::Result<Pending> {
        let stage = || {
            let mut pending = Pending::open(folder)?;
            for name in FILES {
                let path = folder.join(name);
                match self.packed.files.get(name) {
                    Some(text) => pending.files.extend(outputs::stage(&path, text.as_bytes())?),
                    None => noclobber::check_output(&path).map(|()| pending.unwanted.push(path))?,
                }
            }
            io::Result::Ok(pending)
        };
        stage().with_context(|| cannot_write(folder))
    }
}

/// A bundle that is on the disk and not yet in its place. Dropping it takes it back.
pub struct Pending {
    folder: PathBuf,
    /// The manifest first.
    files: Vec<Staged>,
    /// Those of an old bundle that this one does not have.
    unwanted: Vec<PathBuf>,
    is_folder_new: bool,
    _locked: File,
}

impl Pending {
    fn open(folder: &Path) -> io::Result<Pending> {
        let is_folder_new = !folder.exists();
        let above = folder.parent().filter(|above| !above.as_os_str().is_empty());
        above.map(|above| make_folders(above, 0o777)).transpose()?;
        loop {
            let locked = make_folders(folder, NEW_FOLDER_MODE)?;
            lock(&locked)?;
            // Whoever held the lock may have swapped the folder.
            if Inode::at(folder) == Some(Inode::of(&locked.metadata()?)) {
                let (files, unwanted) = Default::default();
                return Ok(Pending { folder: folder.to_owned(), files, unwanted, is_folder_new, _locked: locked });
            }
        }
    }

    pub fn commit(mut self) -> anyhow::Result<()> {
        let may_go = |name: &Path| is_staged(name) || FILES.iter().any(|known| name == Path::new(known));
        match replace_folder(&self.folder, &self.files, may_go) {
            Ok(()) => Ok(()),
            Err(_) => self.commit_one_by_one().with_context(|| cannot_write(&self.folder)),
        }
    }

    fn commit_one_by_one(&mut self) -> anyhow::Result<()> {
        let mut files = std::mem::take(&mut self.files).into_iter();
        files.next().map(Staged::commit).transpose()?;
        // From here on the bundle is the new one, so no file of it may be taken back.
        let committed: Vec<io::Result<()>> = files.map(Staged::commit_or_leave).collect();
        committed
            .into_iter()
            .collect::<io::Result<()>>()
            .context("systoll reads the new bundle there, but not all its files have their names; write it again")?;
        self.unwanted.iter().filter(|path| path.exists()).try_for_each(fs::remove_file)?;
        // Those of a run that was killed.
        staged_in(&self.folder).for_each(|name| _ = fs::remove_file(self.folder.join(name)));
        Ok(())
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.files.clear();
        if self.is_folder_new {
            // It stays unless it is empty.
            let _ = fs::remove_dir(&self.folder);
        }
    }
}

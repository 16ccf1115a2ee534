//! The target's files, as the count of a log asks about them.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use systoll_formats::mounts;
use systoll_host::{Host, installed};
use systoll_log::{Disk, EntryKind, Listing, Provenance, is_open_to_users};
use systoll_rules::objects::{Files, Identity};
use systoll_rules::target::is_within;

/// In a larger folder, each name is asked for by itself.
const MOST_LISTED: usize = 20_000;
/// Of the files below a folder whose owners are checked.
const MOST_CHECKED: usize = 100_000;
/// A look into one of these can hang, or mount something.
const REMOTE_KINDS: [&str; 9] = ["nfs", "cifs", "smb", "autofs", "fuse", "ceph", "9p", "lustre", "gpfs"];

/// A host's files, without those on other machines.
pub struct LocalFiles<'a> {
    host: &'a Host,
    log: Provenance,
    unread: Vec<String>,
}

impl<'a> LocalFiles<'a> {
    pub fn of(host: &'a Host, log: Provenance) -> LocalFiles<'a> {
        let table = installed::text(&host.root(), "/proc/self/mounts").ok().flatten().filter(|_| host.are_live());
        let mounts = mounts::table(table.as_deref().unwrap_or_default());
        let remote =
            mounts.filter(|mount| mount.point != "/" && REMOTE_KINDS.iter().any(|kind| mount.kind.starts_with(kind)));
        // Today's processes are not those of the log.
        LocalFiles { host, log, unread: remote.map(|mount| mount.point).chain(["/proc".to_owned()]).collect() }
    }

    fn is_unread(&self, path: &str) -> bool {
        self.unread.iter().any(|point| is_within(path, point))
    }

    fn look_up(&self, path: &str) -> Option<(PathBuf, Metadata)> {
        (self.host.saved.is_none() && !self.is_unread(path)).then(|| self.host.root().look_up(path, true).ok())?
    }

    /// By their real paths.
    pub fn login_shells(&self) -> Vec<String> {
        let shells = installed::text(&self.host.root(), "/etc/shells").ok().flatten().unwrap_or_default();
        shells.lines().filter(|line| line.starts_with('/')).map(|shell| self.real_path(shell.trim(), true)).collect()
    }

    /// `None` if some of it cannot be read, or if it is too much.
    fn has_open_entry(&self, folder: PathBuf) -> Option<bool> {
        let (mut folders, mut checked) = (vec![folder], 0..MOST_CHECKED);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).ok()? {
                let path = checked.next().and(entry.ok())?.path();
                let found = (!self.is_unread(&path.to_string_lossy())).then(|| path.symlink_metadata().ok())??;
                if !found.is_symlink() && self.is_open(&found) {
                    return Some(true);
                }
                folders.extend(found.is_dir().then_some(path));
            }
        }
        Some(false)
    }

    /// The files of a copy belong to whoever unpacked it, so that only their modes count.
    fn is_open(&self, found: &Metadata) -> bool {
        let (uid, gid) = if self.are_live() { (found.uid(), found.gid()) } else { (1, 1) };
        is_open_to_users(found.mode(), uid, gid)
    }
}

impl Files for LocalFiles<'_> {
    fn real_path(&self, path: &str, follow_last: bool) -> String {
        self.host.real_path(path, follow_last)
    }

    fn identity(&self, real: &str) -> Option<(Identity, i64)> {
        self.host.identity(real)
    }

    fn link(&self, real: &str) -> Option<String> {
        self.host.link(real)
    }

    fn are_live(&self) -> bool {
        self.host.are_live()
    }
}

impl Disk for LocalFiles<'_> {
    fn listing(&self, folder: &str) -> Option<Listing> {
        if self.host.saved.is_some() || self.is_unread(folder) {
            return self.host.saved.is_none().then(Listing::new);
        }
        let entries = match fs::read_dir(self.host.root.join(folder.trim_start_matches('/'))) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Some(Listing::new());
            }
            entries => entries.ok()?,
        };
        let (mut listing, mut room) = (Listing::new(), 0..MOST_LISTED);
        for entry in entries {
            let entry = room.next().and(entry.ok())?;
            let kind = match entry.file_type().ok()? {
                kind if kind.is_symlink() => EntryKind::Link,
                kind if kind.is_dir() => EntryKind::Directory,
                _ => continue,
            };
            listing.insert(entry.file_name().to_string_lossy().into(), kind);
        }
        Some(listing)
    }

    fn born(&self, path: &str) -> Option<i64> {
        self.look_up(path)?.1.created().ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs().try_into().ok()
    }

    fn can_users_write(&self, path: &str) -> Option<bool> {
        let (place, found) = self.look_up(path)?;
        let mut above = place.ancestors().take_while(|above| *above != self.host.root);
        if above.any(|above| above.metadata().is_ok_and(|above| self.is_open(&above))) {
            return Some(true);
        }
        let is_open = found.is_dir() && self.has_open_entry(place)?;
        (is_open || (self.log == Provenance::Target && self.are_live())).then_some(is_open)
    }
}

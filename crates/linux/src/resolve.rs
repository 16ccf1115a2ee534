//! Finding where a file is to be written, without going where another user has pointed us.
//!
//! A path is walked a name at a time from an open folder, so nothing can be swapped between the check and the write.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{CWD, FlockOperation, Mode, OFlags, PROC_SUPER_MAGIC, flock, fstatfs, mkdirat, openat, readlinkat};
use rustix::io::Errno;
use rustix::process::geteuid;

pub(crate) const MAX_LINKS: usize = 40;
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
const STICKY_AND_OPEN_TO_ALL: u32 = 0o1002;

/// A name in an open folder, past all symbolic links.
pub(crate) struct Resolved {
    pub folder: File,
    pub name: OsString,
    /// The same place, for messages and for calls that take no folder.
    pub path: PathBuf,
    /// What is there, open only as a reference.
    pub found: Option<(File, Metadata)>,
    /// Only the kernel can follow such a link as `/proc/self/fd/1`.
    pub is_kernels_link: bool,
}

fn reference(folder: impl std::os::fd::AsFd, name: &OsStr, flags: OFlags) -> io::Result<(File, Metadata)> {
    let file = File::from(openat(folder, name, OFlags::PATH | OFlags::CLOEXEC | flags, Mode::empty())?);
    file.metadata().map(|metadata| (file, metadata))
}

/// Neither root, nor we, nor whoever ran us by sudo.
fn is_stranger(user: u32) -> bool {
    user != 0 && user != geteuid().as_raw() && std::env::var("SUDO_UID").ok() != Some(user.to_string())
}

/// As `/tmp` is.
fn is_shared(folder: &Metadata) -> bool {
    folder.mode() & STICKY_AND_OPEN_TO_ALL == STICKY_AND_OPEN_TO_ALL
}

fn refusal(path: &Path, what: String) -> io::Error {
    io::Error::new(
        io::ErrorKind::PermissionDenied,
        format!("{} {what}; remove it, or name another place", path.display()),
    )
}

#[derive(Default)]
struct Walk {
    links: usize,
}

impl Walk {
    /// With `new_folders`, the mode of the folders that are made where a name on the way is missing.
    fn to(&mut self, from: Option<&Resolved>, path: &Path, new_folders: Option<Mode>) -> io::Result<Resolved> {
        if path.as_os_str().is_empty() {
            return Err(Errno::NOENT.into());
        }
        let (folder, start) = match from {
            _ if path.is_absolute() => (reference(CWD, "/".as_ref(), OFlags::empty())?.0, PathBuf::from("/")),
            Some(link) => (link.folder.try_clone()?, link.path.with_file_name("")),
            None => (reference(CWD, ".".as_ref(), OFlags::empty())?.0, PathBuf::new()),
        };
        let mut resolved = self.step(folder, &start, ".".as_ref())?;
        for name in path.as_os_str().as_bytes().split(|byte| *byte == b'/') {
            let name = OsStr::from_bytes(if name.is_empty() { b"." } else { name });
            if let (None, Some(mode)) = (&resolved.found, new_folders) {
                match mkdirat(&resolved.folder, &resolved.name, mode) {
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(error) => return Err(error.into()),
                }
                resolved = self.step(resolved.folder, &resolved.path.with_file_name(""), &resolved.name)?;
            }
            resolved = self.step(resolved.found.ok_or(Errno::NOENT)?.0, &resolved.path, name)?;
        }
        Ok(resolved)
    }

    fn step(&mut self, folder: File, folder_path: &Path, name: &OsStr) -> io::Result<Resolved> {
        let found = match reference(&folder, name, OFlags::NOFOLLOW) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            found => Some(found?),
        };
        let path = if name == "." { folder_path.to_owned() } else { folder_path.join(name) };
        let resolved = Resolved { folder, name: name.to_owned(), path, found, is_kernels_link: false };
        match &resolved.found {
            Some((link, metadata)) if metadata.is_symlink() => {
                let (target, owner) = (readlinkat(link, "", Vec::new())?, metadata.uid());
                self.follow(resolved, Path::new(OsStr::from_bytes(target.as_bytes())), owner)
            }
            _ => Ok(resolved),
        }
    }

    /// A stranger's link may lead only to what is the stranger's own, where they could write by themselves.
    fn follow(&mut self, link: Resolved, target: &Path, owner: u32) -> io::Result<Resolved> {
        self.links += 1;
        if self.links > MAX_LINKS {
            return Err(Errno::LOOP.into());
        }
        if fstatfs(&link.folder)?.f_type == PROC_SUPER_MAGIC {
            let found = reference(&link.folder, &link.name, OFlags::empty())?;
            if !found.1.is_file() || found.1.nlink() == 0 {
                return Ok(Resolved { found: Some(found), is_kernels_link: true, ..link });
            }
        }
        let reached = self.to(Some(&link), target, None)?;
        if is_stranger(owner) && (geteuid().is_root() || is_shared(&link.folder.metadata()?)) {
            let theirs =
                reached.found.as_ref().map_or_else(|| reached.folder.metadata(), |found| Ok(found.1.clone()))?;
            if theirs.uid() != owner {
                let what = format!("is a link of user {owner} to {}, which is not theirs", target.display());
                return Err(refusal(&link.path, what));
            }
        }
        Ok(reached)
    }
}

impl Resolved {
    pub fn of(path: &Path) -> io::Result<Resolved> {
        let resolved = Walk::default().to(None, path, None)?;
        let folder = resolved.folder.metadata()?;
        // Replacing keeps the owner, who could then change what we wrote.
        let owner = resolved.found.as_ref().filter(|found| !found.1.is_dir()).map(|found| found.1.uid());
        match owner.filter(|owner| is_shared(&folder) && is_stranger(*owner) && *owner != folder.uid()) {
            Some(owner) => {
                Err(refusal(&resolved.path, format!("belongs to user {owner}, in a folder where anyone writes")))
            }
            None => Ok(resolved),
        }
    }
}

/// Makes a folder and those above it, as far as they are missing. It is returned open for reading.
pub fn make_folders(path: &Path, mode: u32) -> io::Result<File> {
    let inside = Walk::default().to(None, &path.join("."), Some(Mode::from_raw_mode(mode)))?;
    Ok(openat(&inside.folder, ".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// Until it is closed. Whoever can read a folder can lock it, so the wait has an end.
/// Some network filesystems lock no folder; there only one writer at a time is safe.
pub fn lock(folder: &File) -> io::Result<()> {
    let start = Instant::now();
    while flock(folder, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
        if start.elapsed() > LOCK_PATIENCE {
            return Err(io::Error::other(format!(
                "another process has kept it locked for {} s",
                LOCK_PATIENCE.as_secs()
            )));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// A folder for state, which nobody else may read, or hold up by locking it.
pub fn make_private_folder(path: &Path) -> io::Result<File> {
    path.parent().into_iter().try_for_each(|above| make_folders(above, 0o755).map(drop))?;
    let folder = make_folders(path, 0o700)?;
    let found = folder.metadata()?;
    if found.uid() != geteuid().as_raw() && found.uid() != 0 {
        return Err(refusal(path, format!("belongs to user {}", found.uid())));
    }
    if found.mode() & 0o077 != 0 {
        rustix::fs::fchmod(&folder, Mode::RWXU)?;
    }
    Ok(folder)
}

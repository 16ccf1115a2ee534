//! Files: replacing one atomically, and looking up paths inside another root.

use std::fs::{self, File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rustix::fs::{
    Access, AtFlags, Mode, OFlags, XattrFlags, accessat, fsetxattr, fsync, lgetxattr, openat, renameat, unlinkat,
};
use rustix::io::Errno;

use crate::bounded::{self, Bounded};
use crate::resolve::Resolved;
use crate::walk::Walker;

const KEPT_ATTRIBUTES: [&str; 3] = ["security.selinux", "system.posix_acl_access", "system.posix_acl_default"];

/// Replaces a file, keeping its owner, mode, ACL and SELinux label. A reader sees the old contents or the new.
/// A symbolic link is followed, unless another user has planted it; a device or a pipe is simply written to.
pub fn replace(path: &Path, contents: &[u8], new_file_mode: u32) -> io::Result<()> {
    stage_from(path, contents, new_file_mode)?.map_or(Ok(()), Staged::commit)
}

/// The first half of [`replace`]. `None` for a device or a pipe, which has been written to.
pub(crate) fn stage_from(path: &Path, mut contents: impl io::Read, new_file_mode: u32) -> io::Result<Option<Staged>> {
    let resolved = Resolved::of(path)?;
    match &resolved.found {
        Some((_, found)) if !found.is_file() => {
            io::copy(&mut contents, &mut open_device(&resolved, found)?).map(|_| None)
        }
        _ => Staged::at(resolved, &mut contents, new_file_mode).map(Some),
    }
}

/// Like [`replace`], for others to read and in a folder that may be theirs, such as node_exporter's. A new file is
/// readable by all whatever the umask, and the name itself must be no link, nor that of an input.
pub fn publish(path: &Path, contents: &[u8]) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|old| !old.is_file()) {
        return Err(io::Error::other("it is a symbolic link, or not a regular file"));
    }
    crate::noclobber::check_output(path)?;
    let resolved = Resolved::of(path)?;
    let (staged, mut new) = Staged::empty(resolved, 0o600)?;
    io::Write::write_all(&mut new, contents)?;
    let old = staged.resolved.found.as_ref().map(|found| &found.1);
    if let Some(old) = old {
        // Only root can give a file away, and for anyone else it is enough that it stays readable.
        let _ = fchown(&new, Some(old.uid()), Some(old.gid()));
        copy_label_and_acl(&staged.resolved.path, &new)?;
    }
    rustix::fs::fchmod(&new, Mode::from_raw_mode(old.map_or(0o644, |old| old.mode() & 0o666)))?;
    new.sync_all().and_then(|()| staged.commit())
}

fn open_device(resolved: &Resolved, expected: &Metadata) -> io::Result<File> {
    let links = if resolved.is_kernels_link { OFlags::empty() } else { OFlags::NOFOLLOW };
    let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC | links;
    let device = File::from(openat(&resolved.folder, &resolved.name, flags, Mode::empty())?);
    let found = device.metadata()?;
    match (found.dev(), found.ino()) == (expected.dev(), expected.ino()) {
        true => Ok(device),
        false => Err(io::Error::other("something else has just replaced it")),
    }
}

/// The start of a staged file's name. A process that is killed leaves its staged files behind.
pub const STAGED_PREFIX: &str = ".systoll-";

pub(crate) fn staged_name() -> String {
    // The hasher's keys come from the kernel's random numbers, so nobody can take the name first.
    format!("{STAGED_PREFIX}{:016x}", RandomState::new().hash_one(()))
}

/// A file's new contents, on disk beside it. Staging several files first lets a full disk change none of them.
pub struct Staged {
    pub(crate) resolved: Resolved,
    /// `None` once it has taken the file's place.
    pub(crate) name: Option<String>,
}

/// The first half of [`replace`], for a regular file.
pub fn stage(path: &Path, mut contents: &[u8], new_file_mode: u32) -> io::Result<Staged> {
    Staged::at(Resolved::of(path)?, &mut contents, new_file_mode)
}

pub(crate) fn copy_attributes(from: &Path, old: &Metadata, new: &File) -> io::Result<()> {
    fchown(new, Some(old.uid()), Some(old.gid()))?;
    new.set_permissions(old.permissions())?;
    copy_label_and_acl(from, new)
}

fn copy_label_and_acl(from: &Path, new: &File) -> io::Result<()> {
    let mut value = [0; 4096];
    for name in KEPT_ATTRIBUTES {
        match lgetxattr(from, name, &mut value[..]) {
            Ok(length) => match fsetxattr(new, name, &value[..length], XattrFlags::empty()) {
                // On FAT, every file has the mount's label, which can be read and not set.
                Err(Errno::NOTSUP) => {}
                result => result?,
            },
            Err(Errno::NODATA | Errno::NOTSUP) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

impl Staged {
    fn empty(resolved: Resolved, mode: u32) -> io::Result<(Staged, File)> {
        let name = staged_name();
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let new = File::from(openat(&resolved.folder, &name, flags, Mode::from_raw_mode(mode))?);
        Ok((Staged { resolved, name: Some(name) }, new))
    }

    fn at(resolved: Resolved, contents: &mut dyn io::Read, new_file_mode: u32) -> io::Result<Staged> {
        let mode = if resolved.found.is_some() { 0o600 } else { new_file_mode };
        let (staged, mut new) = Staged::empty(resolved, mode)?;
        io::copy(contents, &mut new)?;
        staged.resolved.found.iter().try_for_each(|(_, old)| copy_attributes(&staged.resolved.path, old, &new))?;
        new.sync_all().map(|()| staged)
    }

    pub fn commit(mut self) -> io::Result<()> {
        self.take_place()
    }

    /// Like [`Staged::commit`], but on failure the new contents stay beside the file.
    pub fn commit_or_leave(mut self) -> io::Result<()> {
        self.take_place().inspect_err(|_| self.name = None)
    }

    fn take_place(&mut self) -> io::Result<()> {
        let Resolved { folder, name, .. } = &self.resolved;
        self.name.iter().try_for_each(|staged| renameat(folder, staged, folder, name))?;
        self.name = None;
        // The file is in place; a folder that cannot be opened only makes that less durable.
        let _ = openat(folder, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).and_then(fsync);
        Ok(())
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = unlinkat(&self.resolved.folder, name, AtFlags::empty());
        }
    }
}

/// The major and the minor number of the device that holds a file.
pub fn device_of(found: &Metadata) -> (u32, u32) {
    (rustix::fs::major(found.dev()), rustix::fs::minor(found.dev()))
}

/// Of the filesystem that holds a path. Root's reserve is not free.
pub fn total_and_free_bytes(path: &Path) -> io::Result<(u64, u64)> {
    let found = rustix::fs::statvfs(path)?;
    Ok((found.f_blocks.saturating_mul(found.f_frsize), found.f_bavail.saturating_mul(found.f_frsize)))
}

/// Fails where [`replace`] is sure to, and changes nothing.
pub fn check_replaceable(path: &Path) -> io::Result<()> {
    let resolved = Resolved::of(path)?;
    match resolved.found {
        Some((_, old)) if old.is_dir() => Err(Errno::ISDIR.into()),
        Some((_, old)) if !old.is_file() => Ok(()),
        _ => Ok(accessat(&resolved.folder, ".", Access::WRITE_OK | Access::EXEC_OK, AtFlags::empty())?),
    }
}

/// Where the file is, past any symbolic link, or where it would be made.
pub fn folder_of(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(Resolved::of(path).map_or_else(|_| path.to_owned(), |resolved| resolved.path))?;
    path.pop();
    Ok(fs::canonicalize(&path).unwrap_or(path))
}

/// A folder that stands for `/`: symbolic links and `..` never lead out of it.
#[derive(Clone, Debug)]
pub struct Root(pub PathBuf);

impl Root {
    /// The folder that `--root` names.
    pub fn named(folder: &Path) -> anyhow::Result<Root> {
        ensure!(folder.is_dir(), "--root {}: no such folder", folder.display());
        Ok(Root(folder.canonicalize().with_context(|| format!("--root {}", folder.display()))?))
    }

    /// The names in a folder, sorted, without those that are not UTF-8.
    pub fn names(&self, folder: &str) -> io::Result<Vec<String>> {
        let names = bounded::names(&self.look_up(folder, true)?.0)?;
        Ok(names.into_iter().filter_map(|name| name.into_string().ok()).collect())
    }

    /// Where a path really is, and what is there. A final symbolic link is followed only if asked.
    pub fn look_up(&self, path: &str, follow_last: bool) -> io::Result<(PathBuf, Metadata)> {
        Walker::new(&self.0).look_up(path, follow_last)
    }

    /// A regular file's contents.
    pub fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let (found, metadata) = self.look_up(path, true)?;
        if !metadata.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
        }
        Bounded::found(&found, bounded::MAX_BYTES)?.bytes()
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn links_stay_inside_the_root() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir_all(folder.path().join("usr/bin")).unwrap();
        fs::write(folder.path().join("usr/bin/tool"), "inside").unwrap();
        symlink("/usr/bin", folder.path().join("bin")).unwrap();
        symlink("../../../../etc", folder.path().join("escape")).unwrap();
        symlink("loop", folder.path().join("loop")).unwrap();
        let root = Root(folder.path().to_owned());
        assert_eq!(root.read("/bin/tool").unwrap(), b"inside");
        assert!(root.look_up("/bin", false).unwrap().1.is_symlink());
        assert!(root.look_up("/bin", true).unwrap().1.is_dir());
        assert_eq!(root.read("/escape/passwd").unwrap_err().kind(), io::ErrorKind::NotFound);
        assert!(root.look_up("/loop", true).is_err());
    }

    #[test]
    fn replacing_keeps_the_mode_and_the_link() {
        let folder = tempfile::tempdir().unwrap();
        let (file, link) = (folder.path().join("file"), folder.path().join("link"));
        fs::write(&file, "old").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o604)).unwrap();
        symlink(&file, &link).unwrap();
        replace(&link, b"new", 0o640).unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"new");
        assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o604);
        assert!(link.is_symlink());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }

    #[test]
    fn replacing_and_publishing_keep_the_acl() {
        // Owner rw, user 4321 r, group nothing, mask r, others nothing.
        let entries = [(1, 6, u32::MAX), (2, 4, 4321), (4, 0, u32::MAX), (16, 4, u32::MAX), (32, 0, u32::MAX)];
        let words = entries.into_iter().flat_map(|(tag, rights, id): (u32, u32, u32)| [tag | rights << 16, id]);
        let acl: Vec<u8> = [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        fsetxattr(file.as_file(), KEPT_ATTRIBUTES[1], &acl, XattrFlags::empty())
            .expect("the temporary folder has ACLs");
        for write in [|path: &Path| replace(path, b"new", 0o644), |path: &Path| publish(path, b"new")] {
            write(file.path()).unwrap();
            let mut kept = [0; 100];
            let length = lgetxattr(file.path(), KEPT_ATTRIBUTES[1], &mut kept[..]).unwrap();
            assert_eq!(kept[..length], acl);
        }
    }
}

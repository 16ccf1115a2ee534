//! Replacing all the files of a folder in one step, by swapping it for a new folder.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, Mode, OFlags, RenameFlags, fsync, linkat, mkdirat, openat, renameat_with, unlinkat};

use crate::bounded;
use crate::files::{self, Staged};
use crate::noclobber::Inode;
use crate::resolve::Resolved;

/// Leaves the folder with the files staged in it and no others; it keeps its owner, mode, ACL and SELinux label.
///
/// On failure nothing has changed. That is so if it holds a file that `may_go` refuses, for a mount point and the
/// working directory, where the folder above is not ours to write, and on NFS.
pub fn replace_folder(path: &Path, staged: &[Staged], may_go: impl Fn(&Path) -> bool) -> io::Result<()> {
    // Without a final slash, which would lead into the folder.
    let resolved = Resolved::of(&path.components().collect::<std::path::PathBuf>())?;
    let (old, found) = resolved.found.as_ref().ok_or(io::ErrorKind::NotFound)?;
    let old_names = bounded::names(path)?;
    let is_plain = |name: &Path| path.join(name).symlink_metadata().is_ok_and(|found| found.is_file());
    let is_here = Inode::at(".".as_ref()) == Some(Inode::of(found));
    if is_here || !old_names.iter().map(Path::new).all(|name| may_go(name) && is_plain(name)) {
        return Err(io::ErrorKind::ResourceBusy.into());
    }

    let spare = files::staged_name();
    mkdirat(&resolved.folder, &spare, Mode::RWXU)?;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let new = File::from(openat(&resolved.folder, &spare, flags, Mode::empty())?);
    let swap = || {
        // Whoever can write above could have put another folder there, and must not be given it.
        if Dir::read_from(&new)?.count() > [".", ".."].len() {
            return Err(io::ErrorKind::DirectoryNotEmpty.into());
        }
        for Staged { resolved, name } in staged {
            name.iter().try_for_each(|name| linkat(old, name, &new, &resolved.name, AtFlags::empty()))?;
        }
        files::copy_attributes(&resolved.path, found, &new)?;
        new.sync_all()?;
        io::Result::Ok(renameat_with(
            &resolved.folder,
            &spare,
            &resolved.folder,
            &resolved.name,
            RenameFlags::EXCHANGE,
        )?)
    };
    let swapped = swap();
    // What is left over is harmless, so tidying up cannot fail.
    let _ = openat(&resolved.folder, ".", flags, Mode::empty()).and_then(fsync);
    match swapped {
        Ok(()) => old_names.iter().for_each(|name| _ = unlinkat(old, name, AtFlags::empty())),
        Err(_) => staged.iter().for_each(|file| _ = unlinkat(&new, &file.resolved.name, AtFlags::empty())),
    }
    let _ = unlinkat(&resolved.folder, &spare, AtFlags::REMOVEDIR);
    swapped
}

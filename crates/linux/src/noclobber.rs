//! What this process has read and what it means to write, so that no output takes the place of an input.
//!
//! Files go by their inodes, so a link or `/dev/stdin` is no way around it. [`crate::bounded`] registers the inputs.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use crate::resolve::Resolved;

/// A file's identity: its device, its number and its birth, since a new file may get the number of a removed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Inode(u64, u64, Option<SystemTime>);

impl Inode {
    pub fn of(found: &Metadata) -> Inode {
        Inode(found.dev(), found.ino(), found.created().ok())
    }

    /// Past any symbolic link.
    pub fn at(path: &Path) -> Option<Inode> {
        path.metadata().ok().as_ref().map(Inode::of)
    }
}

/// Where a path to write leads.
#[derive(Clone, Debug)]
pub struct Destination {
    /// The folder and the name as given, and as they are past a last symbolic link.
    names: Vec<(Inode, OsString)>,
    /// The file that is there now, and its size.
    old: Option<(Inode, u64)>,
    path: PathBuf,
}

impl Destination {
    /// `None` for a device or a pipe, which is written to and not replaced.
    pub fn of(path: &Path) -> io::Result<Option<Destination>> {
        let resolved = Resolved::of(path)?;
        let old = match &resolved.found {
            Some((_, found)) if !found.is_file() => return Ok(None),
            found => found.as_ref().map(|(_, found)| (Inode::of(found), found.len())),
        };
        let given = Inode::at(&path.with_file_name(".")).zip(path.file_name().map(ToOwned::to_owned));
        let real = (Inode::of(&resolved.folder.metadata()?), resolved.name);
        Ok(Some(Destination { names: given.into_iter().chain([real]).collect(), old, path: path.to_owned() }))
    }

    /// Whether they are one file, under whatever names.
    pub fn is(&self, other: &Destination) -> bool {
        self.old.is_some() && self.old == other.old || self.names.last() == other.names.last()
    }

    /// Whether it shows in the folder under a name of that kind.
    pub fn is_in(&self, folder: Inode, is_of_kind: fn(&Path) -> bool) -> bool {
        self.names.iter().any(|(above, name)| *above == folder && is_of_kind(name.as_ref()))
    }
}

/// A folder whose files of one kind are read as one input, which a new file of that kind would join.
struct InputFolder {
    folder: Inode,
    is_member: fn(&Path) -> bool,
    refusal: &'static str,
}

struct Registry {
    files: BTreeSet<Inode>,
    /// The size and the hash of what came through a pipe, which does not say from which file.
    piped: Vec<(u64, u64)>,
    sets: Vec<InputFolder>,
    outputs: Vec<Destination>,
}

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> =
        Mutex::new(Registry { files: BTreeSet::new(), piped: Vec::new(), sets: Vec::new(), outputs: Vec::new() });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The size and the hash of the bytes that are written to it, in whatever pieces.
#[derive(Default)]
pub(crate) struct Digest(u64, DefaultHasher);

impl Digest {
    fn value(&self) -> (u64, u64) {
        (self.0, self.1.finish())
    }
}

impl io::Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        self.1.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn register_input(opened: &Metadata) {
    registry().files.insert(Inode::of(opened));
}

pub(crate) fn register_piped(all: &Digest) {
    registry().piped.extend(Some(all.value()).filter(|(size, _)| *size > 0));
}

/// `refusal` is the error for an output that would join it.
pub fn register_set(folder: &Path, is_member: fn(&Path) -> bool, refusal: &'static str) {
    registry().sets.extend(Inode::at(folder).map(|folder| InputFolder { folder, is_member, refusal }));
}

pub fn is_set(folder: &Path) -> bool {
    Inode::at(folder).is_some_and(|folder| registry().sets.iter().any(|set| set.folder == folder))
}

impl Registry {
    fn spares_inputs(&self, output: &Destination) -> io::Result<()> {
        let was_piped = |size: u64| {
            let mut old = Digest::default();
            self.piped.iter().any(|piped| piped.0 == size)
                && fs::File::open(&output.path).and_then(|mut file| io::copy(&mut file, &mut old)).is_ok()
                && self.piped.contains(&old.value())
        };
        if output.old.is_some_and(|(inode, size)| self.files.contains(&inode) || was_piped(size)) {
            return Err(io::Error::other("it is a source of this command, and would be lost; write to another file"));
        }
        let joined = self.sets.iter().find(|set| output.is_in(set.folder, set.is_member));
        joined.map_or(Ok(()), |set| Err(io::Error::other(set.refusal)))
    }
}

/// Fails if writing there would replace or join one of the inputs so far.
pub fn check_output(path: &Path) -> io::Result<()> {
    Destination::of(path)?.map_or(Ok(()), |output| registry().spares_inputs(&output))
}

/// Like [`check_output`], once for each output, ahead of the work. It also fails if another output goes there.
pub fn register_output(path: &Path) -> io::Result<()> {
    let Some(output) = Destination::of(path)? else { return Ok(()) };
    let mut registry = registry();
    registry.spares_inputs(&output)?;
    if registry.outputs.iter().any(|other| other.is(&output)) {
        return Err(io::Error::other("it would be written twice; give each output a file of its own"));
    }
    registry.outputs.push(output);
    Ok(())
}

/// The first output that an input, read since it was registered, stands in the way of.
pub fn conflict() -> Option<(PathBuf, io::Error)> {
    let registry = registry();
    registry.outputs.iter().find_map(|output| Some((output.path.clone(), registry.spares_inputs(output).err()?)))
}

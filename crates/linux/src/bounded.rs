//! Reading other people's files and folders, up to a limit and without waiting for ever. `docs/reference.md` lists the limits.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use systoll_text::units::size;

use crate::noclobber;

/// Of a file for which its reader has no lower limit.
pub const MAX_BYTES: u64 = 256 << 20;
/// In one folder.
pub const MAX_NAMES: usize = 100_000;
/// How long a named pipe may be without a writer. One that has come may be as slow as it likes.
const PATIENCE: Duration = Duration::from_secs(5);

/// `what` ends in the limit's value.
pub fn past_limit(what: String) -> io::Error {
    io::Error::new(ErrorKind::FileTooLarge, format!("{what}, which is systoll's limit"))
}

pub fn is_past_limit(error: &io::Error) -> bool {
    error.kind() == ErrorKind::FileTooLarge
}

/// Puts the file's name before an error that is a limit's.
pub fn naming(path: &str, error: io::Error) -> io::Error {
    if is_past_limit(&error) { io::Error::new(error.kind(), format!("{path}: {error}")) } else { error }
}

/// For a fact that may be unknown: only a limit is an error.
pub fn unless_unreadable<T>(path: &str, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_past_limit(&error) => Err(naming(path, error)),
        result => Ok(result.ok()),
    }
}

/// A file that fails past its limit, where [`io::Take`] would seem to end. Opening it registers an input with [`noclobber`].
pub struct Bounded {
    rest: io::Take<File>,
    limit: u64,
    /// 0 for a pipe, a device, or a file of `/proc`.
    stated_bytes: u64,
    /// Of a pipe, until it ends.
    piped: Option<noclobber::Digest>,
}

impl Bounded {
    fn new(file: File, limit: u64) -> io::Result<Bounded> {
        noclobber::register_input(&file.metadata()?);
        Bounded::unregistered(file, limit)
    }

    fn unregistered(file: File, limit: u64) -> io::Result<Bounded> {
        let found = file.metadata()?;
        let piped = found.file_type().is_fifo().then(noclobber::Digest::default);
        let bounded = Bounded { stated_bytes: found.len(), piped, rest: file.take(limit + 1), limit };
        if bounded.stated_bytes > limit { Err(bounded.too_large()) } else { Ok(bounded) }
    }

    /// One that the user has named. It may be a pipe, and `-` is standard input.
    pub fn named(path: &Path, limit: u64) -> io::Result<Bounded> {
        let file = match path {
            _ if path == Path::new("-") => io::stdin().as_fd().try_clone_to_owned()?.into(),
            _ if fs::metadata(path)?.file_type().is_fifo() => open_pipe(path)?,
            _ => File::open(path)?,
        };
        Bounded::new(file, limit)
    }

    /// One that systoll has come upon, and never waits for. A link to `/dev/null` is an empty file.
    pub fn found(path: &Path, limit: u64) -> io::Result<Bounded> {
        Bounded::new(Bounded::open_at_once(path)?, limit)
    }

    /// Like [`Bounded::found`], for an output that is read to add to it, or to see what would be replaced.
    pub fn old_output(path: &Path, limit: u64) -> io::Result<Bounded> {
        Bounded::unregistered(Bounded::open_at_once(path)?, limit)
    }

    fn open_at_once(path: &Path) -> io::Result<File> {
        if fs::metadata(path)?.file_type().is_fifo() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it is a named pipe, not a file"));
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
    }

    pub fn bytes(mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.stated_bytes as usize);
        self.read_to_end(&mut bytes).map(|_| bytes)
    }

    fn check(&self) -> io::Result<()> {
        if self.rest.limit() == 0 { Err(self.too_large()) } else { Ok(()) }
    }

    fn too_large(&self) -> io::Error {
        past_limit(format!("it is larger than {}", size(self.limit)))
    }
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.rest.read(buffer)?;
        self.piped.iter_mut().try_for_each(|digest| digest.write_all(&buffer[..count]))?;
        self.piped.take_if(|_| count == 0 && !buffer.is_empty()).iter().for_each(noclobber::register_piped);
        self.check().map(|()| count)
    }
}

/// Opening waits for a writer, and has no time limit of its own. If none comes, the thread ends with the process.
fn open_pipe(path: &Path) -> io::Result<File> {
    let (path, (sender, opened)) = (path.to_owned(), mpsc::channel());
    std::thread::Builder::new().spawn(move || drop(sender.send(File::open(path))))?;
    let unopened = |_| past_limit(format!("it is a named pipe that has had no writer for {} s", PATIENCE.as_secs()));
    opened.recv_timeout(PATIENCE).map_err(unopened)?
}

/// The names in a folder, sorted.
pub fn names(folder: &Path) -> io::Result<Vec<OsString>> {
    let entries = fs::read_dir(folder)?.take(MAX_NAMES + 1);
    let mut names = entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    if names.len() > MAX_NAMES {
        return Err(past_limit(format!("it holds more than {MAX_NAMES} files")));
    }
    names.sort();
    Ok(names)
}

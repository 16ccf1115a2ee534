//! Writing the files that a user has asked for. None replaces an input, and a new one is not for all to read.
//!
//! State that systoll reads in order to change it, such as a boot loader's files, goes to [`crate::files`] directly.

use std::io::{self, Read};
use std::path::Path;

use crate::files::{self, Staged};
use crate::noclobber;

/// They hold rules, paths or kernel arguments. It is also what augenrules gives audit.rules.
pub const NEW_FILE_MODE: u32 = 0o640;
pub const NEW_FOLDER_MODE: u32 = 0o750;

/// Finds out before the work, and not after it, that its result cannot be saved. It changes nothing.
pub fn announce(path: &Path) -> io::Result<()> {
    files::check_replaceable(path).and_then(|()| noclobber::register_output(path))
}

pub fn save(path: &Path, contents: impl Read) -> io::Result<()> {
    stage(path, contents)?.map_or(Ok(()), Staged::commit)
}

/// The first half of [`save`]. `None` for a device or a pipe, which has been written to.
pub fn stage(path: &Path, contents: impl Read) -> io::Result<Option<Staged>> {
    noclobber::check_output(path)?;
    files::stage_from(path, contents, NEW_FILE_MODE)
}

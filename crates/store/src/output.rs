//! Writing the files that a user asks for.

use std::io;
use std::path::Path;

use anyhow::Context;
use systoll_linux::{noclobber, outputs};

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Finds out before a long measurement, and not after it, that its result cannot be saved. Once for each output.
pub fn check_writable(path: &Path) -> anyhow::Result<()> {
    outputs::announce(path).with_context(|| cannot_write(path))
}

/// Likewise, for inputs that were read after [`check_writable`].
pub fn check_inputs_are_spared() -> anyhow::Result<()> {
    noclobber::conflict().map_or(Ok(()), |(path, error)| Err(error).context(cannot_write(&path)))
}

/// A file that the user asked for. It is not written if another output of the command is sure to be refused.
pub fn write(path: &Path, contents: impl io::Read) -> anyhow::Result<()> {
    check_inputs_are_spared()?;
    outputs::save(path, contents).with_context(|| cannot_write(path))
}

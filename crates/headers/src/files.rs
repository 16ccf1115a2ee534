//! Looking at the target's files, with links kept inside it.

use std::cell::OnceCell;
use std::fs;
use std::io::{self, ErrorKind};

use anyhow::bail;
use systoll_linux::bounded;
use systoll_linux::files::Root;

/// The target's files. One that cannot be read passes for missing.
pub struct Files<'a> {
    pub root: &'a Root,
    /// The first file or folder that was past a limit.
    refusal: OnceCell<io::Error>,
}

impl Files<'_> {
    pub fn of(root: &Root) -> Files<'_> {
        Files { root, refusal: OnceCell::new() }
    }

    fn noting<T>(&self, path: &str, result: io::Result<T>) -> Option<T> {
        bounded::unless_unreadable(path, result).map_err(|error| self.refusal.set(error)).ok()?
    }

    /// What was past a limit has passed for missing, so nothing that was found holds.
    pub fn check_limits(&self) -> anyhow::Result<()> {
        self.refusal.get().map_or(Ok(()), |error| bail!("{error}"))
    }

    /// Past any symbolic link, if something is there.
    pub fn resolve(&self, path: &str) -> Option<String> {
        let found = self.root.look_up(path, true).ok()?.0;
        Some(format!("/{}", found.strip_prefix(&self.root.0).ok()?.to_string_lossy()))
    }

    pub fn exists(&self, path: &str) -> bool {
        self.root.look_up(path, true).is_ok()
    }

    /// What cannot be looked at must not pass for missing.
    pub fn check_readable(&self, path: &str) -> anyhow::Result<()> {
        match self.root.read(path) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("cannot read {path}: {error}; run this as root")
            }
            _ => Ok(()),
        }
    }

    pub fn text(&self, path: &str) -> Option<String> {
        Some(systoll_text::decode(&self.noting(path, self.root.read(path))?).into_owned())
    }

    pub fn list(&self, folder: &str) -> Vec<String> {
        self.noting(folder, self.root.names(folder)).unwrap_or_default()
    }

    /// Where it points, if it is a link that leads nowhere.
    pub fn dangling(&self, path: &str) -> Option<String> {
        let target = fs::read_link(self.root.look_up(path, false).ok()?.0).ok()?;
        (!self.exists(path)).then(|| target.to_string_lossy().into_owned())
    }
}

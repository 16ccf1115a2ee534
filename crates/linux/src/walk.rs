//! Following paths inside a folder that stands for `/`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

use crate::resolve::MAX_LINKS;

/// A resolver of paths inside a root.
/// It remembers the folders that it has passed, so a path costs one system call however deep it is.
pub struct Walker<'a> {
    root: &'a Path,
    /// For each folder, those known to be in it. The root is the first.
    folders: Vec<HashMap<OsString, usize>>,
}

#[derive(Clone, Default)]
struct Position {
    /// Below the root, with no link in it.
    path: PathBuf,
    /// The number of each folder of the path.
    folders: Vec<usize>,
    links: usize,
}

impl<'a> Walker<'a> {
    pub fn new(root: &'a Path) -> Walker<'a> {
        Walker { root, folders: vec![HashMap::new()] }
    }

    /// Where a path really is, and what is there. A final symbolic link is followed only if asked.
    pub fn look_up(&mut self, path: &str, follow_last: bool) -> io::Result<(PathBuf, Metadata)> {
        let mut at = Position::default();
        self.walk(&mut at, path.as_ref(), follow_last).map_err(|(error, _)| error)?;
        let found = self.root.join(at.path);
        fs::symlink_metadata(&found).map(|metadata| (found, metadata))
    }

    /// The path below the root with its links resolved as far as it exists, and the rest as written.
    pub fn resolve(&mut self, path: &str, follow_last: bool) -> PathBuf {
        let mut at = Position::default();
        match self.walk(&mut at, path.as_ref(), follow_last) {
            Ok(()) => at.path,
            Err((_, rest)) => at.path.join(rest),
        }
    }

    /// On an error, it stays before the part of the path that it returns.
    fn walk<'p>(&mut self, at: &mut Position, path: &'p Path, follow_last: bool) -> Result<(), (io::Error, &'p Path)> {
        let mut parts = path.components();
        loop {
            let before = parts.clone();
            match parts.next() {
                None => return Ok(()),
                Some(Component::RootDir) => *at = Position { links: at.links, ..Position::default() },
                Some(Component::ParentDir) => _ = (at.path.pop(), at.folders.pop()),
                Some(Component::Normal(name)) => {
                    let folder = at.folders.last().copied().unwrap_or(0);
                    if let Some(known) = self.folders[folder].get(name) {
                        at.path.push(name);
                        at.folders.push(*known);
                    } else {
                        let follows = follow_last || parts.clone().next().is_some();
                        self.enter(at, name.into(), follows).map_err(|error| (error, before.as_path()))?;
                    }
                }
                Some(_) => {}
            }
        }
    }

    fn enter(&mut self, at: &mut Position, name: OsString, follows: bool) -> io::Result<()> {
        let candidate = self.root.join(&at.path).join(&name);
        let is_link = fs::symlink_metadata(&candidate)?.is_symlink();
        if is_link && follows {
            let mut end = Position { links: at.links + 1, ..at.clone() };
            if end.links > MAX_LINKS {
                return Err(Errno::LOOP.into());
            }
            self.walk(&mut end, &fs::read_link(&candidate)?, true).map_err(|(error, _)| error)?;
            *at = end;
            return Ok(());
        }
        at.path.push(&name);
        if !is_link {
            let (folder, number) = (at.folders.last().copied().unwrap_or(0), self.folders.len());
            self.folders.push(HashMap::new());
            self.folders[folder].insert(name, number);
            at.folders.push(number);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_is_resolved_as_far_as_it_exists_whatever_was_asked_before() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("usr/bin")).unwrap();
        for (link, end) in [("bin", "usr/bin"), ("usr/up", "../bin"), ("dangling", "/usr/none"), ("loop", "loop")] {
            symlink(end, root.path().join(link)).unwrap();
        }
        let cases = [
            ("/bin", false, "bin"),
            ("/bin", true, "usr/bin"),
            ("/usr//./up/new/file", false, "usr/bin/new/file"),
            ("/bin/../../../usr", false, "usr"),
            ("/dangling/file", false, "dangling/file"),
            ("/loop", true, "loop"),
        ];
        let mut walker = Walker::new(root.path());
        for (path, follow_last, real) in cases.iter().chain(cases.iter().rev()) {
            assert_eq!(walker.resolve(path, *follow_last), Path::new(real), "{path}");
        }
    }
}

//! The files of a machine, with the changes that are planned for them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, bail, ensure};
use systoll_linux::bounded::{self, Bounded};
use systoll_linux::files::Root;

use crate::syntax::bytes::{decode, encode};
use crate::syntax::efivar::{is_variable, variable_text};
use crate::syntax::line::Splice;

pub(crate) const HAS_MARK: &str =
    "starts with a byte order mark, which will be taken for a part of its first word; remove the mark";
const MOST_BYTES: u64 = 4 << 20;
const MOST_BYTES_IN_ALL: usize = 32 << 20;
/// A path that is not there is looked up once for each of its folders.
const DEEPEST_PATH: usize = 100;
const MOST_SMALL_BYTES: usize = 32 << 10;
/// One file's contents before and after an edit. `None` stands for no file.
#[derive(Clone, Debug)]
pub struct Change {
    /// Past any symbolic link.
    pub path: String,
    pub before: Option<Rc<str>>,
    pub after: Option<Rc<str>>,
}

impl Change {
    pub fn diff(&self) -> String {
        let shown = |text: &Option<Rc<str>>| match text.as_deref().unwrap_or_default() {
            text if is_variable(&self.path) => variable_text(text).map_or_else(String::new, |value| value + "\n"),
            text if text.starts_with(crate::syntax::env::SIGNATURE) => text.trim_end_matches('#').to_owned(),
            text => text.to_owned(),
        };
        let name = |text: &Option<Rc<str>>| if text.is_some() { self.path.as_str() } else { "/dev/null" };
        let (before, after) = (shown(&self.before), shown(&self.after));
        let lines = similar::TextDiff::from_lines(&before, &after);
        lines.unified_diff().context_radius(0).header(name(&self.before), name(&self.after)).to_string()
    }
}

/// A machine's files, with the changes that are planned for them.
/// Each file is read once, so an edit rests on one state of it. Paths are as the machine itself would give them.
#[derive(Clone)]
pub struct Tree {
    root: Root,
    seen: RefCell<BTreeMap<String, Option<Rc<str>>>>,
    read_bytes: Cell<usize>,
    /// In the order in which they are to be made.
    pub(crate) changes: Vec<Change>,
}

impl Tree {
    /// The root's own path must be canonical.
    pub fn new(root: Root) -> Tree {
        Tree { root, seen: RefCell::default(), read_bytes: Cell::new(0), changes: Vec::new() }
    }

    pub(crate) fn root(&self) -> &Root {
        &self.root
    }

    pub(crate) fn metadata(&self, path: &str) -> Option<Metadata> {
        self.root.look_up(path, true).ok().map(|found| found.1)
    }

    pub(crate) fn exists(&self, path: &str) -> bool {
        self.metadata(path).is_some()
    }

    /// Past any symbolic link, also for a file that is not there yet.
    pub(crate) fn resolve(&self, path: &str) -> anyhow::Result<String> {
        ensure!(
            path.matches('/').count() <= DEEPEST_PATH,
            "{path:.100}… is more than {DEEPEST_PATH} folders deep, which is systoll's limit"
        );
        match self.root.look_up(path, true) {
            Ok((found, _)) => Ok(format!("/{}", found.strip_prefix(&self.root.0)?.to_string_lossy())),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                let (folder, name) = path.rsplit_once('/').with_context(|| format!("there is no {path}"))?;
                Ok(format!("{}/{name}", self.resolve(folder)?.trim_end_matches('/')))
            }
            Err(error) => Err(unreadable(path, &error)),
        }
    }

    /// Where a resolved path is on this machine.
    pub(crate) fn outside(&self, resolved: &str) -> PathBuf {
        self.root.0.join(Path::new(resolved.trim_start_matches('/')))
    }

    pub(crate) fn open(&self, path: &str) -> Option<File> {
        self.root.look_up(path, true).ok().filter(|found| found.1.is_file()).and_then(|found| File::open(found.0).ok())
    }

    pub(crate) fn read(&self, path: &str) -> anyhow::Result<Option<Rc<str>>> {
        let resolved = self.resolve(path)?;
        if let Some(known) = self.seen.borrow().get(&resolved) {
            return Ok(known.clone());
        }
        let text = match self.metadata(&resolved) {
            None => None,
            Some(found) if !found.is_file() => bail!("{path} is not a regular file"),
            Some(_) => {
                let bytes = Bounded::found(&self.outside(&resolved), MOST_BYTES).and_then(Bounded::bytes);
                let bytes = bytes.map_err(|error| unreadable(path, &error))?;
                self.read_bytes.set(self.read_bytes.get() + bytes.len());
                ensure!(
                    self.read_bytes.get() <= MOST_BYTES_IN_ALL,
                    "with {path}, the boot files are larger than {} MiB together, which is systoll's limit",
                    MOST_BYTES_IN_ALL >> 20
                );
                let is_utf16 = bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff");
                ensure!(!is_utf16, "{path} is saved as UTF-16, which no boot loader reads; save it as UTF-8");
                let has_only_returns = bytes.contains(&b'\r') && !bytes.contains(&b'\n') && !is_variable(&resolved);
                ensure!(!has_only_returns, "{path} ends its lines with carriage returns alone; save it with newlines");
                let text = decode(&bytes);
                ensure!(encode(&text) == bytes, "{path} holds private-use characters that systoll cannot keep");
                Some(text.into())
            }
        };
        self.seen.borrow_mut().insert(resolved, text.clone());
        Ok(text)
    }

    /// For files of a few lines, whose words are compared each with each.
    pub(crate) fn read_small(&self, path: &str) -> anyhow::Result<Option<Rc<str>>> {
        let text = self.read(path)?;
        let is_small = text.as_ref().is_none_or(|text| text.len() <= MOST_SMALL_BYTES);
        ensure!(is_small, "{path} is larger than {} KiB, which is systoll's limit", MOST_SMALL_BYTES >> 10);
        Ok(text)
    }

    /// For a fact that may as well be unknown.
    pub(crate) fn try_read(&self, path: &str) -> Option<Rc<str>> {
        self.read(path).ok().flatten()
    }

    /// Of the files read so far, those that start with a byte order mark.
    pub(crate) fn marked_files(&self) -> Vec<String> {
        let is_marked = |text: &Option<Rc<str>>| text.as_deref().is_some_and(|text| crate::syntax::start_of(text) > 0);
        self.seen.borrow().iter().filter(|file| is_marked(file.1)).map(|file| file.0.clone()).collect()
    }

    /// The names in a folder, sorted, but for hidden ones. A missing folder has none.
    pub(crate) fn list(&self, folder: &str) -> anyhow::Result<Vec<String>> {
        match self.root.names(&self.resolve(folder)?) {
            Ok(names) if self.exists(folder) => Ok(names.into_iter().filter(|name| !name.starts_with('.')).collect()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied || bounded::is_past_limit(&error) => {
                Err(unreadable(folder, &error))
            }
            _ => Ok(Vec::new()),
        }
    }

    pub(crate) fn write(&mut self, path: &str, text: Option<&str>) -> anyhow::Result<()> {
        let (now, resolved, after) = (self.read(path)?, self.resolve(path)?, text.map(Rc::from));
        for part in Path::new(&resolved).ancestors().filter_map(Path::to_str) {
            ensure!(self.exists(part) || self.root.look_up(part, false).is_err(), "{part} is a link to nothing");
        }
        self.seen.borrow_mut().insert(resolved.clone(), after.clone());
        match self.changes.iter_mut().find(|change| change.path == resolved) {
            Some(change) => change.after = after,
            None => self.changes.push(Change { path: resolved, before: now, after }),
        }
        self.changes.retain(|change| change.before != change.after);
        Ok(())
    }

    /// The splices must all rest on the present texts.
    pub(crate) fn splice(&mut self, mut splices: Vec<Splice>) -> anyhow::Result<()> {
        splices.sort_by_key(|splice| (splice.file.clone(), splice.span.start, splice.span.end));
        // Entries can share a line.
        splices.dedup();
        for of_file in splices.chunk_by(|a, b| a.file == b.file) {
            let path = &of_file[0].file;
            let text = Splice::apply(of_file, &self.read(path)?.unwrap_or_default());
            self.write(path, Some(&text.with_context(|| format!("{path} would need two changes in one place"))?))?;
        }
        Ok(())
    }
}

fn unreadable(path: &str, error: &std::io::Error) -> anyhow::Error {
    let remedy = if error.kind() == ErrorKind::PermissionDenied { "; run this as root" } else { "" };
    anyhow::anyhow!("cannot read {path}: {error}{remedy}")
}

//! Following the names of a log through the target's symbolic links, with each folder read once.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use hashbrown::HashMap;
use systoll_rules::objects::follow;

use crate::disk::{Disk, EntryKind, Listing};
use crate::paths::{Names, RulePaths, Spot};

/// The cache starts afresh once its folders take this much. Its listings may take as much again.
const MOST_BYTES: usize = 4 << 20;
/// About what a folder, or an entry of its listing, takes beside its text.
const OVERHEAD: usize = 100;
/// Of a name's parts and the links among them together.
const MAX_DEPTH: usize = 200;

/// Where a path leads. As a rule that is a folder.
pub struct Folder<'a> {
    /// The root is the empty text.
    pub real: String,
    pub spot: Spot,
    rule_names: Option<&'a Names>,
    listing: OnceCell<Option<Listing>>,
}

/// A file's spot by its own name, and where that is a link that the call follows, what it leads to.
pub struct Resolved<'a> {
    pub folder: Rc<Folder<'a>>,
    pub spot: Spot,
    pub end: Option<Rc<Folder<'a>>>,
}

/// One thread's cache of the target's folders.
pub struct Resolver<'a> {
    paths: &'a RulePaths,
    disk: &'a dyn Disk,
    folders: HashMap<Box<str>, Rc<Folder<'a>>>,
    held_bytes: usize,
    listed_bytes: Cell<usize>,
}

impl<'a> Resolver<'a> {
    pub fn new(paths: &'a RulePaths, disk: &'a dyn Disk) -> Resolver<'a> {
        Resolver { paths, disk, folders: HashMap::new(), held_bytes: 0, listed_bytes: Cell::new(0) }
    }

    /// `None` for a path that is too deep.
    pub fn file(&mut self, path: &str, follows: bool) -> Option<Resolved<'a>> {
        let (folder, name) = split(path);
        if matches!(name, "" | "." | "..") {
            return self.folder(path).map(|folder| Resolved { spot: folder.spot, folder, end: None });
        }
        let folder = self.folder(folder)?;
        let is_link = || match self.listing(&folder) {
            Some(listing) => listing.get(name) == Some(&EntryKind::Link),
            None => self.disk.link(&format!("{}/{name}", folder.real)).is_some(),
        };
        let end = if follows && is_link() { Some(self.folder(path)?) } else { None };
        Some(Resolved { spot: folder.spot_of(name), folder, end })
    }

    pub fn folder(&mut self, path: &str) -> Option<Rc<Folder<'a>>> {
        if self.held_bytes > MOST_BYTES {
            self.folders.clear();
            (self.held_bytes, self.listed_bytes) = Default::default();
        }
        self.within_depth(path, MAX_DEPTH)
    }

    fn within_depth(&mut self, path: &str, depth: usize) -> Option<Rc<Folder<'a>>> {
        if let Some(known) = self.folders.get(path) {
            return Some(known.clone());
        }
        let depth = depth.checked_sub(1)?;
        let found = match split(path) {
            _ if path.is_empty() => self.new_folder(String::new(), Spot { at: self.paths.root, above: None }, true),
            (parent, "" | ".") => self.within_depth(parent, depth)?,
            (parent, "..") => {
                let parent = self.within_depth(parent, depth)?;
                self.within_depth(split(&parent.real).0, depth)?
            }
            (parent, name) => {
                let parent = self.within_depth(parent, depth)?;
                let real = format!("{}/{name}", parent.real);
                let kind = self.listing(&parent).map(|listing| listing.get(name).copied());
                let may_be_link = matches!(kind, None | Some(Some(EntryKind::Link)));
                match may_be_link.then(|| follow(self.disk, &real, true, None).0).filter(|end| *end != real) {
                    Some(end) => self.within_depth(&end, depth)?,
                    None => self.new_folder(real, parent.spot_of(name), kind != Some(None)),
                }
            }
        };
        self.held_bytes += 2 * (OVERHEAD + path.len());
        self.folders.insert(path.into(), found.clone());
        Some(found)
    }

    fn new_folder(&self, real: String, spot: Spot, may_exist: bool) -> Rc<Folder<'a>> {
        let listing = if may_exist { OnceCell::new() } else { OnceCell::from(Some(Listing::new())) };
        Rc::new(Folder { rule_names: self.paths.in_folder(&real), real, spot, listing })
    }

    fn listing<'f>(&self, folder: &'f Folder<'_>) -> Option<&'f Listing> {
        let read = || {
            let listing = (self.listed_bytes.get() < MOST_BYTES)
                .then(|| self.disk.listing(if folder.real.is_empty() { "/" } else { &folder.real }))??;
            self.listed_bytes.update(|held| held + OVERHEAD * listing.len());
            Some(listing)
        };
        folder.listing.get_or_init(read).as_ref()
    }
}

impl Folder<'_> {
    fn spot_of(&self, name: &str) -> Spot {
        Spot { at: self.rule_names.and_then(|names| names.get(name).copied()), above: self.spot.at.or(self.spot.above) }
    }
}

/// Into its folder and its last part.
pub fn split(path: &str) -> (&str, &str) {
    path.bytes().rposition(|byte| byte == b'/').map_or(("", path), |at| (&path[..at], &path[at + 1..]))
}

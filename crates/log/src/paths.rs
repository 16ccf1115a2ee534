//! The paths that the rules test, each with a number, and where a file lies among them.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use systoll_rules::objects::{Identity, MisleadingPath, follow};
use systoll_rules::rule::{Field, Rule};
use systoll_rules::target::{Facts, PathFact, parent_of};

use crate::disk::{Disk, Provenance};

/// The number of one of the rules' paths.
pub type PathId = u32;
/// The rules' paths in one folder, by their last parts.
pub type Names = HashMap<String, PathId>;

/// All that a rule can tell of where a file is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spot {
    /// The rules' path that it is.
    pub at: Option<PathId>,
    /// The nearest of them that it lies in.
    pub above: Option<PathId>,
}

/// One file or folder that rules name.
pub struct RulePath {
    /// The last part of each of its hard links among the rules' paths.
    pub names: Vec<String>,
    pub above: Option<PathId>,
    pub is_directory: Option<bool>,
    /// On a live target, with the second of its birth.
    pub today: Option<(Identity, i64)>,
}

/// Those of both sets, so that what is learnt from one holds for the other.
#[derive(Default)]
pub struct RulePaths {
    all: Vec<RulePath>,
    by_spelling: HashMap<String, PathId>,
    /// By the real path of their folder, in which the root is the empty text.
    by_folder: HashMap<String, Names>,
    by_identity: HashMap<Identity, PathId>,
    pub root: Option<PathId>,
}

impl RulePaths {
    pub fn of<'a>(rules: impl Iterator<Item = &'a Rule>, facts: &Facts, disk: &dyn Disk, log: Provenance) -> RulePaths {
        let fields: BTreeSet<&Field> = rules.flat_map(|rule| &rule.fields).collect();
        let with_real = |field: &'a Field| {
            let path = field.path()?;
            let is_no_ones = matches!(MisleadingPath::of(field, disk), Some(MisleadingPath::OwnProcess(_)));
            Some((
                if is_no_ones { format!("/\0/{path}") } else { follow(disk, path, path.ends_with('/'), None).0 },
                path,
            ))
        };
        let mut paths = RulePaths::default();
        // In this order a folder comes before all that it holds.
        for (real, spelling) in fields.into_iter().filter_map(with_real).collect::<BTreeSet<_>>() {
            let is_directory = match facts.path(spelling) {
                PathFact::Directory => Some(true),
                PathFact::File => Some(false),
                PathFact::Absent if log == Provenance::Target => Some(false),
                _ => None,
            };
            let id = paths.at(&real).unwrap_or_else(|| paths.add(&real, is_directory, disk));
            paths.by_spelling.insert(spelling.to_owned(), id);
        }
        paths
    }

    fn at(&self, real: &str) -> Option<PathId> {
        match real.rsplit_once('/')? {
            ("", "") => self.root,
            (folder, name) => self.in_folder(folder)?.get(name).copied(),
        }
    }

    fn add(&mut self, real: &str, is_directory: Option<bool>, disk: &dyn Disk) -> PathId {
        let (folder, name) = real.rsplit_once('/').unwrap_or(("", real));
        let found = disk.identity(real);
        let twin = found.and_then(|(identity, _)| self.by_identity.get(&identity).copied());
        let id = twin.filter(|_| is_directory == Some(false)).unwrap_or_else(|| {
            let mut folders = std::iter::successors(Some(real), |path| (*path != "/").then(|| parent_of(path))).skip(1);
            let above = folders.find_map(|folder| self.at(folder));
            let today = found.filter(|_| disk.are_live()).map(|(it, changed)| (it, disk.born(real).unwrap_or(changed)));
            self.all.push(RulePath { names: Vec::new(), above, is_directory, today });
            self.all.len() as PathId - 1
        });
        self.all[id as usize].names.push(name.to_owned());
        self.by_identity.extend(found.map(|(identity, _)| (identity, twin.unwrap_or(id))));
        if real == "/" {
            self.root = Some(id);
        } else {
            self.by_folder.entry(folder.to_owned()).or_default().insert(name.to_owned(), id);
        }
        id
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, id: PathId) -> &RulePath {
        &self.all[id as usize]
    }

    pub fn spelled(&self, path: &str) -> PathId {
        self.by_spelling[path]
    }

    pub fn in_folder(&self, real: &str) -> Option<&Names> {
        self.by_folder.get(real)
    }

    /// The one that is this inode today, and already was in that second.
    pub fn with_identity(&self, identity: Identity, seconds: i64) -> Option<PathId> {
        let id = *self.by_identity.get(&identity)?;
        self.get(id).today.filter(|(_, born)| *born <= seconds).map(|_| id)
    }

    pub fn spot_of(&self, id: PathId) -> Spot {
        Spot { at: Some(id), above: self.get(id).above }
    }

    /// The trees that a file counts for, from the innermost on.
    pub fn around(&self, spot: Spot) -> impl Iterator<Item = PathId> {
        spot.at.into_iter().chain(std::iter::successors(spot.above, |id| self.get(*id).above))
    }
}

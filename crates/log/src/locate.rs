//! Where the files of an event were. The kernel matches inodes, and a record has only the name that the call was given.

use std::rc::Rc;

use hashbrown::HashMap;
use systoll_formats::audit_log::Event;
use systoll_rules::event::NameType;
use systoll_rules::explain::{EventType, Location, Recorded, RecordedName};
use systoll_rules::objects::Identity;
use systoll_rules::rule::Attr;

use crate::disk::{Disk, Provenance};
use crate::paths::{RulePaths, Spot};
use crate::resolve::{Folder, Resolved, Resolver, split};

const DIRECTORY: u32 = 0o040000;

/// What is known of where one file was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    /// The lookup failed, so no rule on files can match it.
    Nowhere,
    /// At one of these. They are the same where there is no doubt.
    At([Spot; 2]),
    /// Only its last part is known. The call's PARENT record may show in which trees it lies.
    Named {
        has_known_parent: bool,
    },
    Anywhere,
}

/// The files and the program of one event.
#[derive(Default)]
pub struct Places<'a> {
    /// One for each of its names.
    pub files: Vec<Whereabouts>,
    /// The folder of each name that has a sure one.
    pub folders: Vec<Rc<Folder<'a>>>,
    pub program: Option<Spot>,
    /// Whether it shows signs of another mount namespace, in which the same names are other files.
    pub may_be_in_container: bool,
}

/// Who saw an inode: the node and the process. For another, its number may have been used again.
type Sighting = (u64, Option<u32>, Identity);

/// Finds the places of one event after another.
pub struct Locator<'a> {
    paths: &'a RulePaths,
    resolver: Resolver<'a>,
    log: Provenance,
    is_live: bool,
    /// Where earlier events of the batch had an inode. That places the file behind a descriptor.
    sightings: HashMap<Sighting, [Spot; 2]>,
    pub places: Places<'a>,
}

pub fn is_directory(name: &RecordedName<'_>) -> Option<bool> {
    name.numbers.get(Attr::FileType).map(|kind| kind == DIRECTORY).or(name.is_parent().then_some(true))
}

fn identity_of(name: &RecordedName<'_>) -> Option<Identity> {
    let device = name.numbers.get(Attr::DevMajor).zip(name.numbers.get(Attr::DevMinor))?;
    Some(Identity { device, inode: name.numbers.get(Attr::Inode)?.into() })
}

pub fn is_exec(event_type: EventType) -> bool {
    matches!(event_type.call_name(), Some("execve" | "execveat"))
}

/// Which name of an execve is the new program: the last, but for its dynamic loader. Those before it are scripts.
pub fn program_among_names(recorded: &Recorded<'_>) -> Option<usize> {
    let is_replaced = recorded.exe.as_deref()?.ends_with(" (deleted)");
    if !is_exec(recorded.event_type) || recorded.numbers.get(Attr::Success) != Some(1) || is_replaced {
        return None;
    }
    let last = split(recorded.names.last()?.path.as_deref()?).1;
    let has_loader = recorded.names.len() > 1 && last.starts_with("ld") && last.contains(".so");
    Some(recorded.names.len() - 1 - usize::from(has_loader))
}

impl<'a> Locator<'a> {
    pub fn new(paths: &'a RulePaths, disk: &'a dyn Disk, log: Provenance) -> Locator<'a> {
        let (resolver, is_live) = (Resolver::new(paths, disk), disk.are_live());
        Locator { paths, resolver, log, is_live, sightings: HashMap::new(), places: Places::default() }
    }

    /// So that no answer depends on which thread had the batch before.
    pub fn start_batch(&mut self) {
        self.sightings.clear();
    }

    pub fn locate(&mut self, event: Event<'_>, recorded: &Recorded<'_>, wants_folders: bool) {
        self.places.files.clear();
        self.places.folders.clear();
        self.places.may_be_in_container = recorded.is_confined_to_container();
        let program = recorded.exe.as_deref().and_then(|exe| self.resolver.file(exe, false));
        self.places.program = program.as_ref().map(|program| program.spot);
        let (program_name, node) = (program_among_names(recorded), self.hash_of(event.node()));
        for (index, name) in recorded.names.iter().enumerate() {
            let by_name = match (name.location(), &program) {
                (Location::NotFound, _) => Whereabouts::Nowhere,
                // The kernel's own name for the file, with every link resolved.
                (_, Some(program)) if program_name == Some(index) => self.whereabouts_of(program, wants_folders),
                (Location::At(path, follows), _) => self.by_path(path, follows, name, wants_folders),
                (Location::Named(_), _) => Whereabouts::Named { has_known_parent: false },
                _ => Whereabouts::Anywhere,
            };
            let process = recorded.numbers.get(Attr::Pid);
            let by_inode = identity_of(name).map(|it| self.by_inode(by_name, name, (node, process, it), event));
            self.places.files.push(by_inode.unwrap_or(by_name));
        }
        let files = recorded.names.iter().zip(&self.places.files);
        let mut parents =
            files.filter(|(name, _)| name.is_parent()).map(|(_, place)| matches!(place, Whereabouts::At(_)));
        let are_parents_known = parents.next() == Some(true) && parents.all(|is_known| is_known);
        for (name, place) in recorded.names.iter().zip(&mut self.places.files) {
            if let Whereabouts::Named { has_known_parent } = place {
                *has_known_parent = are_parents_known && name.nametype != NameType::Normal;
            }
        }
    }

    fn hash_of(&self, node: &str) -> u64 {
        if node.is_empty() { 0 } else { std::hash::BuildHasher::hash_one(self.sightings.hasher(), node) }
    }

    fn by_path(&mut self, path: &str, follows: bool, name: &RecordedName<'_>, wants_folders: bool) -> Whereabouts {
        let resolved = match is_directory(name) == Some(true) {
            true => self.resolver.folder(path).map(|folder| Resolved { spot: folder.spot, folder, end: None }),
            // A call that makes or removes an entry does not follow it.
            false => self.resolver.file(path, follows && name.nametype == NameType::Normal),
        };
        resolved.map_or(Whereabouts::Anywhere, |resolved| self.whereabouts_of(&resolved, wants_folders))
    }

    fn whereabouts_of(&mut self, Resolved { folder, spot, end }: &Resolved<'a>, wants_folders: bool) -> Whereabouts {
        let (spots, folder) = match end {
            None => ([*spot; 2], wants_folders.then(|| folder.clone())),
            Some(end) if self.log == Provenance::Target => ([end.spot; 2], self.resolver.folder(split(&end.real).0)),
            Some(end) => ([*spot, end.spot], None),
        };
        self.places.folders.extend(folder);
        Whereabouts::At(spots)
    }

    fn by_inode(
        &mut self,
        by_name: Whereabouts,
        name: &RecordedName<'_>,
        seen: Sighting,
        event: Event<'_>,
    ) -> Whereabouts {
        let identity = seen.2;
        let today = self.is_live.then(|| self.paths.with_identity(identity, event.seconds()?)).flatten();
        let today = today.map(|id| self.paths.spot_of(id));
        let found = match (by_name, today) {
            // It is a hard link to the watched file, or was later renamed to it.
            (Whereabouts::At([spot, _]), Some(today)) if spot.at != today.at => Some([spot, today]),
            (Whereabouts::At(spots), _) => {
                self.places.may_be_in_container |= self.is_on_overlay(spots[0], identity);
                Some(spots)
            }
            (Whereabouts::Nowhere, _) => return by_name,
            // Its name is in the record, and must not give way to the one that a rename has just taken from it.
            (Whereabouts::Named { .. }, _) if name.nametype == NameType::Create => None,
            (_, Some(today)) if is_directory(name) == Some(true) => Some([today; 2]),
            // A file is often made ready under another name.
            _ => self.sightings.get(&seen).copied().or(today.map(|today| [today, Spot { at: None, ..today }])),
        };
        match found {
            _ if name.nametype == NameType::Delete => drop(self.sightings.remove(&seen)),
            Some(spots) => drop(self.sightings.insert(seen, spots)),
            None => {}
        }
        found.map_or(by_name, Whereabouts::At)
    }

    /// An overlay has no disk of its own. The numbers of disks can change at a reboot.
    fn is_on_overlay(&self, spot: Spot, recorded: Identity) -> bool {
        let nearest = spot.at.or(spot.above).filter(|_| self.log == Provenance::Target && recorded.device.0 == 0);
        nearest.and_then(|id| self.paths.get(id).today).is_some_and(|(today, _)| today.device != recorded.device)
    }
}

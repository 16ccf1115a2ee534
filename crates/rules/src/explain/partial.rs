//! An event of which only some things are known.

use std::collections::{BTreeMap, BTreeSet};

use crate::abi::Abi;
use crate::calls::{CallTable, PermTest};
use crate::event::{NameType, record};
use crate::guard::number_of;
use crate::names;
use crate::objects::{Identity, in_own_process};
use crate::rule::{Attr, FIRST_ERROR, Label, UNSET};
use crate::target::{Target, parent_of};

/// Calls that act on a final symbolic link itself, and what they do to their first and their second path.
#[rustfmt::skip]
const ON_THE_ENTRY: [(&str, [NameType; 2]); 5] = [
    ("unlink unlinkat rmdir", [NameType::Delete; 2]),
    ("rename renameat renameat2", [NameType::Delete, NameType::Create]),
    ("link linkat", [NameType::Normal, NameType::Create]),
    ("mkdir mkdirat mknod mknodat symlink symlinkat", [NameType::Create; 2]),
    ("lstat lstat64 lchown lchown32 readlink readlinkat lgetxattr lsetxattr llistxattr lremovexattr", [NameType::Normal; 2]),
];
pub const O_CREAT: u32 = 0o100;
const ENOENT: u32 = 2u32.wrapping_neg();

/// The call, io_uring operation or type of record that an event is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EventType {
    Call(Abi, u32),
    /// An io_uring operation outside any syscall.
    Operation(u32),
    /// A message from user space, or a record that the kernel writes on its own.
    Record(u32),
}

impl EventType {
    pub fn call(abi: Abi, name: &str) -> Result<EventType, String> {
        let nr = name.parse().ok().or_else(|| number_of(abi, name));
        nr.map(|nr| EventType::Call(abi, nr)).ok_or_else(|| crate::describe::no_such_call(abi, name))
    }

    pub fn record(name: &str) -> Result<EventType, String> {
        let kind = name.parse().ok().or_else(|| names::record_type(name, names::ANY_RELEASE));
        kind.map(EventType::Record).ok_or_else(|| format!("there is no record type `{name}`"))
    }

    pub fn call_name(self) -> Option<&'static str> {
        if let EventType::Call(abi, nr) = self { abi.call_name(nr) } else { None }
    }

    /// The type of the record that stands for it.
    pub fn head(self) -> u32 {
        match self {
            EventType::Call(..) => record::SYSCALL,
            EventType::Operation(_) => record::URINGOP,
            EventType::Record(kind) => kind,
        }
    }
}

/// What is known of where a file is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location<Text = String> {
    /// And whether a final symbolic link is followed.
    At(Text, bool),
    /// Its last part, in a directory that the call was given as a descriptor.
    Named(Text),
    /// The call only passed through this directory, which counts for the trees around it.
    Within(Text),
    /// It has this path in a container, and is not the target's file of that name.
    Apart(Text),
    SomeDirectory,
    Unknown,
    /// The lookup failed, so no rule on files can match it.
    NotFound,
}

impl Location<&str> {
    pub fn to_owned(&self) -> Location {
        match *self {
            Location::At(path, follows) => Location::At(path.to_owned(), follows),
            Location::Named(name) => Location::Named(name.to_owned()),
            Location::Within(folder) => Location::Within(folder.to_owned()),
            Location::Apart(path) => Location::Apart(path.to_owned()),
            Location::SomeDirectory => Location::SomeDirectory,
            Location::Unknown => Location::Unknown,
            Location::NotFound => Location::NotFound,
        }
    }
}

/// One name that the call collects, as a PATH record would have it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathItem {
    pub location: Location,
    pub nametype: NameType,
    /// Whether it is the directory in which the call makes or removes an entry.
    pub is_parent: bool,
    pub numbers: BTreeMap<Attr, u32>,
    pub rdev: (u32, u32),
    /// Set where it is to be known by this too, and not only by its place.
    pub identity: Option<Identity>,
}

impl PathItem {
    pub fn new(location: Location) -> PathItem {
        PathItem {
            location,
            nametype: NameType::Normal,
            is_parent: false,
            numbers: BTreeMap::new(),
            rdev: (0, 0),
            identity: None,
        }
    }

    pub fn at(path: &str) -> PathItem {
        PathItem::new(Location::At(path.to_owned(), true))
    }

    /// One in which the call makes or removes an entry.
    pub fn directory(location: Location) -> PathItem {
        let numbers = names::file_type("dir").map(|kind| (Attr::FileType, kind)).into_iter().collect();
        PathItem { is_parent: true, numbers, ..PathItem::new(location) }
    }

    pub fn recorded_identity(&self) -> Option<Identity> {
        let [major, minor, inode] = [Attr::DevMajor, Attr::DevMinor, Attr::Inode].map(|attr| self.numbers.get(&attr));
        Some(Identity { device: (*major?, *minor?), inode: (*inode?).into() })
    }
}

fn nametypes_of_entries(event_type: EventType) -> Option<[NameType; 2]> {
    ON_THE_ENTRY
        .iter()
        .find(|(calls, _)| calls.split(' ').any(|call| Some(call) == event_type.call_name()))
        .map(|row| row.1)
}

pub fn acts_on_links(event_type: EventType) -> bool {
    nametypes_of_entries(event_type).is_some()
}

/// Such a path means something else to each process, and at each moment.
pub fn leads_through_descriptor(path: &str) -> bool {
    let is_link = |part: &str| matches!(part, "fd" | "exe" | "cwd" | "root");
    path.starts_with("/dev/fd/")
        || path.starts_with("/dev/std")
        || (path.starts_with("/proc/") && path.split('/').any(is_link))
}

/// An event of which only some things are known. Whatever is absent here is unknown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartialEvent {
    pub event_type: EventType,
    /// The process's ids, and the call's arguments and result. `Success` is 0 or 1.
    pub numbers: BTreeMap<Attr, u32>,
    /// Known to have no value: the result of a call that never returns, the family where there is no address.
    pub lacks: BTreeSet<Attr>,
    pub groups: Option<BTreeSet<u32>>,
    pub exe: Option<String>,
    /// Each part's values: the process has one, and its files one each.
    pub labels: BTreeMap<Label, BTreeSet<String>>,
    /// The two lowest bits of an open's flags.
    pub access_mode: Option<u32>,
    /// Whether an open has `O_CREAT`.
    pub creates: Option<bool>,
    pub files: Option<Vec<PathItem>>,
    pub side_record: Option<u32>,
}

impl PartialEvent {
    pub fn new(event_type: EventType) -> PartialEvent {
        let (numbers, lacks, groups, exe, labels, access_mode, creates, files, side_record) = Default::default();
        PartialEvent { event_type, numbers, lacks, groups, exe, labels, access_mode, creates, files, side_record }
    }

    /// The program that makes the call.
    pub fn set_exe(&mut self, path: &str) -> Result<(), String> {
        check_is_absolute(path).map(|()| self.exe = Some(path.to_owned()))
    }

    /// The paths that a call is given, in order.
    pub fn set_paths(&mut self, paths: &[String]) -> Result<(), String> {
        paths.iter().try_for_each(|path| check_is_absolute(path))?;
        let nametypes = nametypes_of_entries(self.event_type);
        let path_item = |(index, path): (usize, &String)| {
            let is_own = path.starts_with("/dev/") || in_own_process(path).is_some_and(|it| !it.starts_with("root/"));
            let location = match nametypes.is_none() && is_own && leads_through_descriptor(path) {
                true => Location::Unknown,
                false => Location::At(path.clone(), nametypes.is_none()),
            };
            PathItem {
                nametype: nametypes.map_or(NameType::Normal, |nametypes| nametypes[index.min(1)]),
                ..PathItem::new(location)
            }
        };
        let entries: Vec<PathItem> = paths.iter().enumerate().map(path_item).collect();
        let parent =
            |(_, path): (&PathItem, &String)| PathItem::directory(Location::At(parent_of(path).to_owned(), true));
        let parents = entries.iter().zip(paths).filter(|(entry, _)| entry.nametype != NameType::Normal).map(parent);
        self.files = paths.first().map(|_| parents.chain(entries.iter().cloned()).collect());
        Ok(())
    }

    /// All the supplementary groups, separated by commas.
    pub fn set_groups(&mut self, list: &str, target: &Target) -> Result<(), String> {
        let group = |name: &str| {
            value_of(Attr::Gid, name, target).ok_or_else(|| format!("the target's files have no group `{name}`"))
        };
        self.groups = Some(list.split(',').filter(|name| !name.is_empty()).map(group).collect::<Result<_, _>>()?);
        Ok(())
    }

    /// A field as a rule spells it. One that is about a file goes for each of the paths.
    pub fn set(&mut self, name: &str, text: &str, target: &Target) -> Result<(), String> {
        if let Some(label) = Label::from_word(name) {
            self.labels.entry(label).or_default().insert(text.to_owned());
            return Ok(());
        }
        let is_settable = |attr: &Attr| !matches!(attr, Attr::Arch | Attr::MsgType);
        let attr = Attr::from_word(name)
            .filter(is_settable)
            .ok_or_else(|| format!("an event has no field `{name}` to give here"))?;
        let value = value_of(attr, text, target).ok_or_else(|| match attr.is_user_id() || attr.is_group_id() {
            true => format!("`{text}` is not in the target's account files; give `{name}` as a number"),
            false => format!("`{text}` is no value of `{name}`"),
        })?;
        if attr.is_of_name() || attr == Attr::FsType {
            let files = self.files.as_mut().ok_or_else(|| format!("`{name}` is about a file, so it needs --path"))?;
            files.iter_mut().filter(|file| !file.is_parent).for_each(|file| file.numbers.extend([(attr, value)]));
        } else {
            self.numbers.insert(attr, value);
        }
        Ok(())
    }

    /// Adds what follows from the rest, for a partial event that was given in words.
    pub fn complete(&mut self, tables: &[CallTable; 2]) -> Result<(), String> {
        if let Some(exit) = self.numbers.get(&Attr::Exit).copied() {
            let success = u32::from(exit < FIRST_ERROR);
            if *self.numbers.entry(Attr::Success).or_insert(success) != success {
                return Err("`exit` and `success` contradict each other".to_owned());
            }
        }
        let has_failed = self.numbers.get(&Attr::Success) == Some(&0);
        let is_missing = self.numbers.get(&Attr::Exit) == Some(&ENOENT);
        for file in self.files.iter_mut().flatten().filter(|file| has_failed && !file.is_parent) {
            file.nametype = NameType::Normal;
            if is_missing {
                file.location = Location::NotFound;
            }
        }
        let EventType::Call(abi, nr) = self.event_type else { return Ok(()) };
        if let Some(PermTest::OpenFlags(index)) =
            tables.iter().find(|table| table.abi == abi).map(|table| table.perm_test(nr))
            && let Some(flags) = self.numbers.get(&Attr::ARGUMENTS[index])
        {
            let contradiction =
                |flag: &str| Err(format!("{flag} and `{}` contradict each other", Attr::ARGUMENTS[index]));
            if self.access_mode.is_some_and(|mode| flags & 3 != mode) {
                return contradiction("--open");
            }
            if self.creates.is_some_and(|creates| creates != (flags & O_CREAT != 0)) {
                return contradiction("--create");
            }
        }
        if tables.iter().any(|table| table.abi == abi && (table.nameless | table.names_by_accident).contains(nr)) {
            if self.files.is_some() {
                return Err(format!(
                    "{} looks up no path, so no rule on a file sees it; try the call that opened the file",
                    abi.show_call(nr)
                ));
            }
            self.files = Some(Vec::new());
        }
        Ok(())
    }
}

fn check_is_absolute(path: &str) -> Result<(), String> {
    if path.starts_with('/') { Ok(()) } else { Err(format!("the path `{path}` does not start with `/`")) }
}

fn number(text: &str) -> Option<u32> {
    match text.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok().map(|value| value as u32),
        None => text.parse::<i64>().ok().map(|value| value as u32),
    }
}

/// A value as a rule, a person or `ausearch -i` writes it.
pub fn value_of(attr: Attr, text: &str, target: &Target) -> Option<u32> {
    let accounts = if attr.is_user_id() { &target.facts.users } else { &target.facts.groups };
    let unnamed = text.strip_prefix("unknown(").and_then(|rest| rest.strip_suffix(')'));
    number(unnamed.unwrap_or(text)).map(|value| if attr == Attr::Success { value.min(1) } else { value }).or_else(
        || match attr {
            Attr::Auid | Attr::Session if text == "unset" => Some(UNSET),
            _ if attr.is_user_id() || attr.is_group_id() => {
                accounts.get(text).copied().or((text == "root").then_some(0))
            }
            Attr::Success => ["no", "yes"].iter().position(|word| *word == text).map(|value| value as u32),
            Attr::Exit => names::errno(text.trim_start_matches('-').split('(').next()?).map(u32::wrapping_neg),
            Attr::FileType => names::file_type(text),
            Attr::FsType => names::fs_type(text, names::ANY_RELEASE),
            _ => None,
        },
    )
}

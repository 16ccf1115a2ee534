//! A partial event made whole for the interpreter, and which fields the result can be trusted for.

use std::collections::{BTreeMap, BTreeSet};

use super::partial::{EventType, Location, PartialEvent, PathItem};
use crate::calls::PermTest;
use crate::event::{Call, Event, Name, NameType, Process, Returned, SystemState, Trigger, Work, record};
use crate::interpret::unresolved;
use crate::names::fs_type;
use crate::objects::{Files, Identity, MisleadingPath, follow, in_own_process};
use crate::rule::{Attr, Field, LabelTest, List, Op, Perm};
use crate::set::RuleSet;
use crate::target::{is_within, parent_of};
use crate::version::Version;

/// The paths of one kind that a set tests, as the rules spell them.
#[derive(Default)]
struct Spellings<'a> {
    by_place: BTreeMap<String, Vec<&'a str>>,
    by_identity: BTreeMap<Identity, Vec<&'a str>>,
}

impl<'a> Spellings<'a> {
    fn of(paths: BTreeSet<&'a str>, files: &dyn Files) -> Spellings<'a> {
        let mut spellings = Spellings::default();
        for path in paths {
            let (real, _) = follow(files, path, path.ends_with('/'), None);
            if let Some((identity, _)) = in_own_process(&real).is_none().then(|| files.identity(&real)).flatten() {
                spellings.by_identity.entry(identity).or_default().push(path);
            }
            spellings.by_place.entry(real).or_default().push(path);
        }
        spellings
    }

    fn at(&self, real: &str) -> impl Iterator<Item = String> {
        self.by_place.get(real).into_iter().flatten().map(|path| (*path).to_owned())
    }

    fn with(&self, identity: Option<Identity>) -> impl Iterator<Item = String> {
        identity.and_then(|it| self.by_identity.get(&it)).into_iter().flatten().map(|path| (*path).to_owned())
    }

    /// Also by a hard link or a bind mount.
    fn leading_to(&self, real: &str, files: &dyn Files) -> BTreeSet<String> {
        let may_be_known = !self.by_identity.is_empty() && in_own_process(real).is_none();
        let identity = may_be_known.then(|| files.identity(real)).flatten().map(|found| found.0);
        self.at(real).chain(self.with(identity)).collect()
    }
}

/// The paths and labels that a set tests.
pub struct RulePaths<'a> {
    target_files: &'a dyn Files,
    files: Spellings<'a>,
    trees: Spellings<'a>,
    programs: Spellings<'a>,
    labels: BTreeSet<&'a LabelTest>,
    pub misleading: BTreeMap<&'a Field, MisleadingPath>,
}

impl<'a> RulePaths<'a> {
    pub fn of(set: &'a RuleSet, target_files: &'a dyn Files) -> RulePaths<'a> {
        let fields: BTreeSet<&Field> = set.rules().flat_map(|rule| &rule.fields).collect();
        let (mut paths, mut labels) = ([(); 3].map(|()| BTreeSet::new()), BTreeSet::new());
        for field in fields.iter().copied() {
            match field {
                Field::Path(path) | Field::Watch(path) => paths[0].insert(path.as_str()),
                Field::Dir(path) => paths[1].insert(path),
                Field::Exe { path, .. } => paths[2].insert(path),
                Field::Label(test) => labels.insert(test),
                _ => false,
            };
        }
        let [files, trees, programs] = paths.map(|paths| Spellings::of(paths, target_files));
        let misleading =
            fields.into_iter().filter_map(|field| Some((field, MisleadingPath::of(field, target_files)?))).collect();
        RulePaths { target_files, files, trees, programs, labels, misleading }
    }

    /// In words: each of the event's files that a rule watches under another name.
    pub fn other_names(&self, partial: &PartialEvent) -> Vec<String> {
        let of_file = |file: &PathItem| {
            let Location::At(path, follows) = &file.location else { return None };
            let (real, _) = follow(self.target_files, path, *follows, partial.numbers.get(&Attr::Pid).copied());
            let mut watched = self.name(file, partial).paths.into_iter();
            let other = watched.find(|watched| self.files.at(&real).all(|own| own != *watched))?;
            Some(format!("{path} is the same file as {other}, by a hard link or a mount."))
        };
        partial.files.iter().flatten().filter_map(of_file).collect()
    }

    /// Unknown values are left ordinary.
    pub fn event(&self, partial: &PartialEvent, system: &SystemState, perm_test: PermTest) -> Event {
        let holding = |of_subject: bool| {
            let holds = |test: &&&LabelTest| {
                let mut values = partial.labels.get(&test.label).into_iter().flatten();
                test.label.is_of_subject() == of_subject
                    && values.any(|value| (*value == test.text) == (test.op == Op::Eq))
            };
            self.labels.iter().filter(holds).map(|test| (*test).clone()).collect()
        };
        let spelled =
            |exe: &String| self.programs.leading_to(&self.target_files.real_path(exe, true), self.target_files);
        let process = Process {
            numbers: partial.numbers.iter().map(|(attr, value)| (*attr, *value)).collect(),
            groups: partial.groups.clone().unwrap_or_default(),
            exe: partial.exe.as_ref().map(spelled).unwrap_or_default(),
            labels: holding(true),
        };
        let number = |attr: Attr| partial.numbers.get(&attr).copied();
        let returned = Returned { value: number(Attr::Exit).unwrap_or(0), success: number(Attr::Success) != Some(0) };
        let work = Work {
            returned: (!partial.lacks.contains(&Attr::Exit)).then_some(returned),
            names: partial.files.iter().flatten().map(|file| self.name(file, partial)).collect(),
            address_family: number(Attr::SaddrFam),
            labels: holding(false),
            side_record: partial.side_record,
            sends_signal: false,
        };
        let trigger = match partial.event_type {
            EventType::Call(abi, nr) => {
                let (mut args, open_how) =
                    (Attr::ARGUMENTS.map(|attr| number(attr).unwrap_or(0)), partial.access_mode.unwrap_or(0));
                if let PermTest::OpenFlags(index) = perm_test {
                    args[index] = number(Attr::ARGUMENTS[index]).unwrap_or(open_how);
                }
                Trigger::Call(Call { abi, nr, args, open_how, inline_ops: Vec::new(), work })
            }
            EventType::Operation(op) => Trigger::Worker { op, work },
            EventType::Record(kind) if record::is_user_message(kind) => Trigger::UserMessage(kind),
            EventType::Record(kind) => Trigger::Record(kind),
        };
        Event { system: system.clone(), forked_as: process.clone(), process, trigger }
    }

    fn name(&self, file: &PathItem, partial: &PartialEvent) -> Name {
        let mut name = Name {
            numbers: file.numbers.iter().map(|(attr, value)| (*attr, *value)).collect(),
            rdev: file.rdev,
            nametype: file.nametype,
            ..Name::default()
        };
        match &file.location {
            Location::NotFound => return unresolved(),
            Location::At(path, follows) => {
                let (path, _) = follow(self.target_files, path, *follows, partial.numbers.get(&Attr::Pid).copied());
                name.paths.extend(self.files.leading_to(&path, self.target_files));
                name.trees = self.trees_around(&path);
                // A watch stays on its file when another link to that is removed.
                if name.nametype == NameType::Delete && self.files.at(&path).next().is_none() {
                    name.nametype = NameType::Normal;
                }
                let mounts = [("/sys/kernel/tracing", "tracefs"), ("/sys/kernel/debug", "debugfs")];
                let mount = mounts
                    .iter()
                    .find(|(mount, _)| is_within(&path, mount) && !file.numbers.contains_key(&Attr::FsType));
                mount
                    .and_then(|(_, kind)| fs_type(kind, Version(3, 0, 0)))
                    .into_iter()
                    .for_each(|magic| name.numbers.set(Attr::FsType, magic));
            }
            Location::Within(folder) => name.trees = self.trees_around(folder),
            _ => {}
        }
        name.paths.extend(self.files.with(file.identity));
        name.trees.extend(self.trees.with(file.identity));
        name
    }

    fn trees_around(&self, real: &str) -> BTreeSet<String> {
        // What lies below a process's root is not in /proc.
        let is_other_root = |folder: &str| folder.starts_with("/proc/") && folder.ends_with("/root");
        let above = |folder: &&'_ str| (*folder != "/" && !is_other_root(folder)).then(|| parent_of(folder).len());
        let folders = std::iter::successors(Some(real), |folder| real.get(..above(folder)?).filter(|it| it != folder));
        folders.flat_map(|folder| self.trees.leading_to(folder, self.target_files)).collect()
    }
}

impl PartialEvent {
    /// Whether the partial event settles a field of a rule on this list. `holds` is what the event makes of it.
    pub(super) fn settles(&self, field: &Field, list: List, holds: bool, perm_test: PermTest) -> bool {
        let files = self.files.as_ref().map(|files| files.iter().filter(|file| file.location != Location::NotFound));
        let every_file =
            |is_known: &dyn Fn(&PathItem) -> bool| files.clone().is_some_and(|mut files| files.all(is_known));
        let knows = |attr: Attr| match attr {
            Attr::Arch | Attr::MsgType | Attr::FsType => true,
            // A fork has no call to look at.
            _ if attr.is_of_name() => list == List::Task || every_file(&|file| file.numbers.contains_key(&attr)),
            _ => self.numbers.contains_key(&attr) || self.lacks.contains(&attr),
        };
        match (field, field.as_number()) {
            (_, Some((attr, op, value))) if attr.consults_groups(op) && list.is_counted() => {
                let is_member =
                    self.numbers.get(&attr) == Some(&value) || self.groups.iter().flatten().any(|gid| *gid == value);
                is_member || (knows(attr) && self.groups.is_some())
            }
            (_, Some((attr, ..))) => knows(attr),
            (Field::Compare { left, right, .. }, _) => knows(*left) && knows(*right),
            (Field::Label(test), _) => test.op.is_equality() && self.labels.contains_key(&test.label),
            (Field::Exe { .. }, _) => list == List::Task || self.exe.is_some(),
            (Field::Perm(perm), _) => match perm_test {
                PermTest::Class { later, plausible, .. } => holds || !perm.intersects(later | plausible),
                PermTest::Socketcall => !perm.contains(Perm::WRITE) || knows(Attr::A0),
                PermTest::OpenFlags(index) if knows(Attr::ARGUMENTS[index]) => true,
                _ => self.access_mode.is_some() || perm.contains(Perm::READ) == perm.contains(Perm::WRITE),
            },
            (Field::Dir(_), _) => {
                holds || every_file(&|file| matches!(file.location, Location::At(..) | Location::Within(_)))
            }
            (Field::Path(path) | Field::Watch(path), _) => {
                holds
                    || every_file(&|file| match &file.location {
                        Location::Named(name) => path.rsplit('/').next() != Some(name),
                        Location::At(own, _) if !self.numbers.contains_key(&Attr::Pid) => {
                            let of_a_process = path.strip_prefix("/proc/").and_then(|rest| rest.split_once('/'));
                            let rest = of_a_process.filter(|(pid, _)| pid.parse::<u32>().is_ok()).map(|it| it.1);
                            rest.is_none() || in_own_process(own).as_deref() != rest
                        }
                        location => *location != Location::Unknown,
                    })
            }
            // An account that the target's files do not list.
            (Field::Account { .. } | Field::Number { .. }, _) => false,
        }
    }
}

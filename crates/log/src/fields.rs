//! Whether a rule's field held for a logged event: yes, no, or `None` where the records cannot tell.

use systoll_rules::calls::{PermTest, SYS_BIND};
use systoll_rules::explain::{EventType, Location, Recorded, RecordedName};
use systoll_rules::rule::{Attr, Field, Op, Perm};

use crate::locate::{Places, Whereabouts, is_directory};
use crate::paths::{PathId, RulePaths, Spot};

/// `None` where the records cannot tell.
pub type Truth = Option<bool>;

pub fn any(truths: impl Iterator<Item = Truth>) -> Truth {
    let mut found = Some(false);
    for truth in truths {
        match truth {
            Some(true) => return truth,
            Some(false) => {}
            None => found = None,
        }
    }
    found
}

/// What holds in each of several cases.
pub fn common(mut truths: impl Iterator<Item = Truth>) -> Truth {
    let first = truths.next()?;
    first.filter(|_| truths.all(|truth| truth == first))
}

/// How the kernel holds a watched path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Watch {
    File,
    Tree,
    /// A `-w` on a path of which it is not known what it was at the load.
    Either,
}

/// One event, as the fields see it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub recorded: &'a Recorded<'a>,
    pub places: &'a Places<'a>,
    pub paths: &'a RulePaths,
    pub perm_test: PermTest,
    /// Whether a file or a program that has a rule's path may yet be another.
    pub doubts_names: bool,
    /// Whether the exclude list may have dropped its SOCKADDR record.
    pub may_lack_address: bool,
}

impl View<'_> {
    /// `name` is the one that a rule in the inode hash is tried on. Watches and `exe` have tests of their own.
    pub fn holds(&self, field: &Field, name: Option<&RecordedName<'_>>) -> Truth {
        let Recorded { numbers, names, .. } = self.recorded;
        match *field {
            Field::Number { attr, op, value } => self.number_holds(attr, op, value, name),
            Field::Compare { left, op, right } if right.is_of_name() => {
                any(names.iter().map(|name| Some(op.holds(numbers.get(left)?, number_of(name, right)?))))
            }
            Field::Compare { left, op, right } => Some(op.holds(numbers.get(left)?, numbers.get(right)?)),
            Field::Label(ref test) => {
                let values = self.recorded.label(test.label).filter(|_| test.op.is_equality())?;
                Some(values.iter().any(|value| (*value == test.text) == (test.op == Op::Eq)))
            }
            Field::Perm(perm) => self.has_perm(perm),
            // An account that the target's files do not list.
            _ => None,
        }
    }

    fn number_holds(&self, attr: Attr, op: Op, value: u32, name: Option<&RecordedName<'_>>) -> Truth {
        let recorded = self.recorded;
        let names = name.map_or(&recorded.names[..], std::slice::from_ref).iter();
        match attr {
            Attr::Arch => {
                let arch = if let EventType::Call(abi, _) = recorded.event_type { abi.audit_arch() } else { 0 };
                Some(op.holds(arch, value))
            }
            _ if recorded.lacks(attr) => (attr != Attr::SaddrFam || !self.may_lack_address).then_some(false),
            // The kernel compares 1 for success and 2 for failure.
            Attr::Success => Some(op.holds(2 - recorded.numbers.get(attr)?, 2 - value.min(1))),
            Attr::FileType => {
                let has_type = any(recorded.names.iter().map(|name| Some(number_of(name, attr)? == value)));
                has_type.map(|has_type| has_type == (op == Op::Eq))
            }
            _ if attr.is_of_name() => any(names.map(|name| {
                let rdev = [(Attr::DevMajor, name.rdev.0), (Attr::DevMinor, name.rdev.1)];
                Some(
                    op.holds(number_of(name, attr)?, value)
                        || rdev.iter().any(|it| it.0 == attr && op.holds(it.1, value)),
                )
            })),
            // No record has the supplementary groups.
            _ if attr.consults_groups(op) => (recorded.numbers.get(attr)? == value).then_some(op == Op::Eq),
            _ => Some(op.holds(recorded.numbers.get(attr)?, value)),
        }
    }

    fn has_perm(&self, perm: Perm) -> Truth {
        let by_flags = |flags: Option<u32>| match flags {
            Some(flags) => Some(Perm::of_open_flags(flags).intersects(perm)),
            None => common([Perm::READ, Perm::WRITE].into_iter().map(|mode| Some(perm.contains(mode)))),
        };
        let Recorded { numbers, access_mode, .. } = self.recorded;
        match self.perm_test {
            PermTest::Class { sure, .. } if perm.intersects(sure) => Some(true),
            PermTest::Class { later, plausible, .. } => (!perm.intersects(later | plausible)).then_some(false),
            PermTest::OpenFlags(index) => by_flags(numbers.get(Attr::ARGUMENTS[index]).or(*access_mode)),
            PermTest::OpenHow => by_flags(*access_mode),
            PermTest::Socketcall => Some(perm.contains(Perm::WRITE) && numbers.get(Attr::A0)? == SYS_BIND),
        }
    }

    pub fn is_program(&self, id: PathId) -> Truth {
        self.is_among([self.places.program?; 2], |spot| spot.at == Some(id))
    }

    /// Whether the event's name of this number is the watched file.
    pub fn is_file(&self, index: usize, id: PathId, watch: Watch) -> Truth {
        let (name, path) = (&self.recorded.names[index], self.paths.get(id));
        let is_other_kind = || is_directory(name).zip(path.is_directory).is_some_and(|(own, due)| own != due);
        let has_other_name =
            || matches!(name.location(), Location::Named(own) if path.names.iter().all(|it| it != own));
        match self.places.files[index] {
            _ if watch == Watch::Either && is_directory(name) == Some(true) => Some(false),
            Whereabouts::Nowhere => Some(false),
            Whereabouts::At(spots) => self.is_among(spots, |spot| spot.at == Some(id)),
            Whereabouts::Named { .. } if has_other_name() => Some(false),
            _ => is_other_kind().then_some(false),
        }
    }

    /// Whether any of the event's names lies in the watched tree.
    pub fn is_in_tree(&self, id: PathId, watch: Watch) -> Truth {
        let may_be_tree = watch == Watch::Tree || self.paths.get(id).is_directory != Some(false);
        any(self.recorded.names.iter().zip(&self.places.files).map(|(name, place)| match *place {
            Whereabouts::At(spots) => {
                let counts_itself = watch == Watch::Tree || is_directory(name) == Some(true);
                let spot_for_trees = |spot: Spot| Spot { at: spot.at.filter(|_| counts_itself), ..spot };
                self.is_among(spots, |spot| self.paths.around(spot_for_trees(spot)).any(|tree| tree == id))
            }
            Whereabouts::Nowhere | Whereabouts::Named { has_known_parent: true } => Some(false),
            _ => (!may_be_tree).then_some(false),
        }))
    }

    fn is_among(&self, [first, second]: [Spot; 2], test: impl Fn(Spot) -> bool) -> Truth {
        let holds = test(first);
        Some(holds).filter(|_| (first == second || test(second) == holds) && !(holds && self.doubts_names))
    }
}

/// A name whose lookup failed has zeros, and an inode of all ones.
fn number_of(name: &RecordedName<'_>, attr: Attr) -> Option<u32> {
    let of_no_file = if attr == Attr::Inode { u32::MAX } else { 0 };
    name.numbers.get(attr).or_else(|| (name.location() == Location::NotFound).then_some(of_no_file))
}

//! A concrete event: everything that the kernel's matching can look at.

use std::collections::{BTreeMap, BTreeSet};

use crate::abi::Abi;
use crate::rule::{Attr, Field, LabelTest, List, Perm, Rule};
use crate::set::Dependency;

/// Record types.
pub mod record {
    pub const LOGIN: u32 = 1006;
    pub const SYSCALL: u32 = 1300;
    pub const PATH: u32 = 1302;
    pub const CONFIG_CHANGE: u32 = 1305;
    pub const SOCKADDR: u32 = 1306;
    pub const CWD: u32 = 1307;
    pub const OBJ_PID: u32 = 1318;
    pub const EOE: u32 = 1320;
    pub const PROCTITLE: u32 = 1327;
    pub const URINGOP: u32 = 1336;
    pub const AVC: u32 = 1400;

    /// Whether the kernel writes such a record only as part of a logged call.
    pub fn is_companion(kind: u32) -> bool {
        let stands_alone = [1305, 1319, 1324, 1325, 1326, 1328, 1331, 1334, 1335];
        matches!(kind, 1300..=1337 | 1425 | 1426) && !stands_alone.contains(&kind)
    }

    pub fn is_user_message(kind: u32) -> bool {
        matches!(kind, 1005 | 1100..=1199 | 2100..=2999)
    }
}

/// The value that an attribute has unless an event says otherwise: an ordinary user at work on ext4.
pub(crate) fn ordinary(attr: Attr) -> u32 {
    match attr {
        _ if attr.is_user_id() || attr.is_group_id() => 1000,
        Attr::Pid => 4242,
        Attr::Ppid => 4241,
        Attr::Session => 1,
        Attr::MsgType => record::SYSCALL,
        Attr::FsType => 0xef53,
        Attr::DevMajor => 8,
        Attr::DevMinor => 1,
        Attr::Inode => 131_073,
        Attr::FileType => 0o100000,
        _ => 0,
    }
}

/// Numeric attributes; those not set are [`ordinary`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Numbers(BTreeMap<Attr, u32>);

impl Numbers {
    pub fn get(&self, attr: Attr) -> u32 {
        self.0.get(&attr).copied().unwrap_or_else(|| ordinary(attr))
    }

    pub fn set(&mut self, attr: Attr, value: u32) {
        match value == ordinary(attr) {
            true => self.0.remove(&attr),
            false => self.0.insert(attr, value),
        };
    }

    pub(crate) fn unusual(&self) -> impl Iterator<Item = Attr> {
        self.0.keys().copied()
    }
}

impl FromIterator<(Attr, u32)> for Numbers {
    fn from_iter<I: IntoIterator<Item = (Attr, u32)>>(pairs: I) -> Numbers {
        let mut numbers = Numbers::default();
        pairs.into_iter().for_each(|(attr, value)| numbers.set(attr, value));
        numbers
    }
}

/// The credentials and the program of a task.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Process {
    /// Its ids, pid, ppid, personality and session.
    pub numbers: Numbers,
    pub groups: BTreeSet<u32>,
    /// The paths in `exe` fields that lead to its program; links make that more than one.
    pub exe: BTreeSet<String>,
    /// The label tests that hold for it. Labels are opaque, so nothing follows from one test for another.
    pub labels: BTreeSet<LabelTest>,
}

/// What a call does to a name, as `nametype` in a PATH record says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NameType {
    #[default]
    Normal,
    /// The call deletes it or renames it away, which runs the inode filter early and then unhooks its watches.
    Delete,
    /// The call brings it to its path, after any removal.
    Create,
}

/// A file that a call looked up.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    /// The watched paths that are this file.
    pub paths: Vec<String>,
    /// The watched directories that it lies in, as rules spell them.
    pub trees: BTreeSet<String>,
    /// Its owner, device, inode, type and filesystem. An unresolved name has type 0.
    pub numbers: Numbers,
    /// The device that it stands for, if it is a device node; any other file has 0:0 here.
    pub rdev: (u32, u32),
    pub nametype: NameType,
}

/// The result of a call that returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Returned {
    /// The low 32 bits.
    pub value: u32,
    pub success: bool,
}

/// What a syscall or an io_uring operation did.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Work {
    /// `None` if it never returns.
    pub returned: Option<Returned>,
    pub names: Vec<Name>,
    pub address_family: Option<u32>,
    /// The object label tests that hold for one of its names or for its IPC object.
    pub labels: BTreeSet<LabelTest>,
    /// The type of a record that it writes by itself, such as an AVC denial.
    pub side_record: Option<u32>,
    pub sends_signal: bool,
}

/// An io_uring operation that runs inside a syscall.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UringOp {
    pub op: u32,
    /// An operation can run under registered credentials.
    pub process: Process,
    pub work: Work,
}

/// One syscall, with its arguments and what it did.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call {
    pub abi: Abi,
    pub nr: u32,
    pub args: [u32; 4],
    /// The flags in openat2's `open_how`.
    pub open_how: u32,
    /// io_uring operations that run inside the call, before its own work.
    pub inline_ops: Vec<UringOp>,
    pub work: Work,
}

/// What sets the kernel's filters running.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Trigger {
    Call(Call),
    /// An io_uring operation on a worker thread, outside any syscall.
    Worker {
        op: u32,
        work: Work,
    },
    /// A message of this type from user space.
    UserMessage(u32),
    /// A record of this type that the kernel writes on its own.
    Record(u32),
}

/// The state of the target, where the rule text leaves it open.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SystemState {
    /// What was missing at load.
    pub missing: BTreeSet<Dependency>,
    /// Paths of `-w` lines that were directories at load.
    pub directories: BTreeSet<String>,
    /// The ids of accounts that the target's files do not list.
    pub accounts: BTreeMap<Dependency, u32>,
    /// Programs whose directory is gone, which takes their rules with it.
    pub removed_programs: BTreeSet<String>,
    /// Label tests that the security policy cannot resolve.
    pub unresolved_labels: BTreeSet<LabelTest>,
    /// As a watched file is replaced again and again, the kernel puts its rules now in one order, now in the other.
    pub watches_reversed: bool,
    /// Watched paths whose file has been replaced, on a kernel that then points the `exe` of their rules at that
    /// file by mistake (`audit_dupe_exe` in Debian's 6.1.195 and 6.12.122).
    pub exe_rebound: BTreeSet<String>,
    /// The classes that this kernel has added the call to.
    pub added_classes: Perm,
    /// Whether the process is older than the rules, so that their task list never saw it.
    pub forked_before_load: bool,
    /// How many records were written in the same second.
    pub records_this_second: u32,
}

/// One thing that a process does, with all that a rule can test of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Event {
    pub system: SystemState,
    /// The process as it was at its fork, when the task list judged it.
    pub forked_as: Process,
    pub process: Process,
    pub trigger: Trigger,
}

impl Event {
    /// By a process that is still what it was forked as, on a system where nothing is missing.
    pub(crate) fn by(process: Process, trigger: Trigger) -> Event {
        Event { system: SystemState::default(), forked_as: process.clone(), process, trigger }
    }

    pub fn work(&self) -> Option<&Work> {
        match &self.trigger {
            Trigger::Call(Call { work, .. }) | Trigger::Worker { work, .. } => Some(work),
            _ => None,
        }
    }

    /// The event with ordinary values for all that these rules cannot see, which makes it shorter to tell.
    pub fn as_seen_by<'a>(&self, rules: impl Iterator<Item = &'a Rule> + Clone) -> Event {
        let seen: BTreeSet<Attr> = rules.clone().flat_map(|rule| &rule.fields).flat_map(Field::attrs).collect();
        let mut event = self.clone();
        let forget = |numbers: &mut Numbers| numbers.0.retain(|attr, _| seen.contains(attr) || *attr == Attr::FileType);
        forget(&mut event.process.numbers);
        forget(&mut event.forked_as.numbers);
        event.work_mut().into_iter().flat_map(|work| &mut work.names).for_each(|name| forget(&mut name.numbers));
        if let Trigger::Call(call) = &mut event.trigger {
            let has_flags = matches!(call.abi.call_name(call.nr), Some("open" | "openat"));
            for (attr, arg) in Attr::ARGUMENTS.iter().zip(&mut call.args) {
                *arg = if seen.contains(attr) || has_flags { *arg } else { 0 };
            }
            for inline in &mut call.inline_ops {
                forget(&mut inline.process.numbers);
                inline.work.names.iter_mut().for_each(|name| forget(&mut name.numbers));
            }
        }
        if { rules }.all(|rule| rule.list != List::Task) {
            event.forked_as = event.process.clone();
        }
        event
    }

    pub fn work_mut(&mut self) -> Option<&mut Work> {
        match &mut self.trigger {
            Trigger::Call(Call { work, .. }) | Trigger::Worker { work, .. } => Some(work),
            _ => None,
        }
    }
}

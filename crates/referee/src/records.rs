//! Reading the kernel's records, event by event.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use systoll_formats::audit_log::{Fields, split_stamp};
use systoll_rules::event::record;
use systoll_rules::rule::Attr;

/// The attributes in a SYSCALL or URINGOP record, with the record's word for each and its radix.
#[rustfmt::skip]
pub const SYSCALL_NUMBERS: [(Attr, &str, u32); 13] = [
    (Attr::Uid, "uid", 10), (Attr::Euid, "euid", 10), (Attr::Suid, "suid", 10), (Attr::Fsuid, "fsuid", 10),
    (Attr::Auid, "auid", 10), (Attr::Gid, "gid", 10), (Attr::Egid, "egid", 10), (Attr::Sgid, "sgid", 10),
    (Attr::Fsgid, "fsgid", 10), (Attr::Pid, "pid", 10), (Attr::Ppid, "ppid", 10), (Attr::Session, "ses", 10),
    (Attr::Pers, "per", 16),
];

/// The call whose records matter, among all those that a probe's process makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallUnderTest {
    pub arch: u32,
    pub nr: u32,
    pub args: [u32; 4],
}

/// A SYSCALL or URINGOP record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SyscallRecord {
    pub key: Option<String>,
    /// The result's low 32 bits, and whether it is a success.
    pub returned: Option<(u32, bool)>,
    /// In the order of [`SYSCALL_NUMBERS`].
    pub numbers: [Option<u32>; 13],
    pub exe: Option<String>,
    pub uring_op: Option<u32>,
}

/// The inode of which a PATH record tells.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    pub inode: u32,
    pub device: (u32, u32),
    pub rdev: (u32, u32),
    pub mode: u32,
    pub owner: (u32, u32),
}

/// A PATH record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PathRecord {
    pub name: Option<String>,
    pub role: String,
    pub file: Option<File>,
}

/// The records of one event.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Logged {
    /// Sorted, with repeats.
    pub types: Vec<u32>,
    pub syscall: Option<SyscallRecord>,
    pub uring: Option<SyscallRecord>,
    pub paths: Vec<PathRecord>,
    pub address_family: Option<u32>,
}

fn syscall(fields: Fields<'_>) -> SyscallRecord {
    SyscallRecord {
        key: fields.text("key"),
        returned: fields.number("exit", 10).zip(fields.get("success").map(|word| word == "yes")),
        numbers: SYSCALL_NUMBERS.map(|(_, name, radix)| fields.number(name, radix)),
        exe: fields.text("exe"),
        uring_op: fields.number("uring_op", 10),
    }
}

fn file(fields: Fields<'_>) -> Option<File> {
    Some(File {
        inode: fields.number("inode", 10)?,
        device: fields.device("dev")?,
        rdev: fields.device("rdev")?,
        mode: fields.number("mode", 8)?,
        owner: fields.number("ouid", 10).zip(fields.number("ogid", 10))?,
    })
}

/// The call of which a SYSCALL record tells.
pub(crate) fn call_of(record: &str) -> Option<CallUnderTest> {
    let fields = Fields::raw(record);
    let [a0, a1, a2, a3] = Attr::ARGUMENTS.map(|attr| fields.number(attr.word(), 16));
    Some(CallUnderTest {
        arch: fields.number("arch", 16)?,
        nr: fields.number("syscall", 10)?,
        args: [a0?, a1?, a2?, a3?],
    })
}

pub fn read_event(records: &[(u32, &str)]) -> Logged {
    let mut logged = Logged { types: records.iter().map(|record| record.0).collect(), ..Logged::default() };
    logged.types.sort_unstable();
    for (kind, fields) in records.iter().map(|(kind, text)| (*kind, Fields::raw(text))) {
        match kind {
            record::SYSCALL => logged.syscall = Some(syscall(fields)),
            record::URINGOP => logged.uring = Some(syscall(fields)),
            record::PATH => {
                let role = fields.get("nametype").or(fields.get("objtype")).unwrap_or_default().to_owned();
                logged.paths.push(PathRecord { name: fields.text("name"), role, file: file(fields) });
            }
            record::SOCKADDR => logged.address_family = fields.address_family(),
            _ => {}
        }
    }
    logged
}

/// The type and the text of each record, as the kernel sent them.
pub type Records = [(u16, String)];

/// Each event's records without their stamp, and which of the processes `pids` caused it.
pub fn events<'a>(records: &'a Records, pids: &[u32]) -> impl Iterator<Item = (Option<usize>, Vec<(u32, &'a str)>)> {
    let mut events: BTreeMap<u64, Vec<(u32, &str)>> = BTreeMap::new();
    for (kind, text) in records {
        let stamped =
            split_stamp(text).and_then(|(stamp, fields)| Some((stamp.rsplit_once(':')?.1.parse().ok()?, fields)));
        stamped
            .into_iter()
            .for_each(|(serial, fields)| events.entry(serial).or_default().push(((*kind).into(), fields)));
    }
    let by_pid: BTreeMap<u32, usize> = pids.iter().copied().zip(0..).collect();
    events.into_values().map(move |event| {
        let owners = event.iter().flat_map(|(_, text)| ["pid", "ppid"].map(|name| Fields::raw(text).number(name, 10)));
        (owners.flatten().find_map(|pid| by_pid.get(&pid).copied()), event)
    })
}

//! Reading the kernel's audit records.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use systoll_formats::audit_log::hex;
use systoll_rules::event::record;
use systoll_rules::rule::Attr;

use crate::job::{Marked, Probe, Seen};

const SOCKADDR: u32 = 1306;

/// The attributes in a SYSCALL or URINGOP record, with the record's word for each and its radix.
#[rustfmt::skip]
pub const HEAD_NUMBERS: [(Attr, &str, u32); 13] = [
    (Attr::Uid, "uid", 10), (Attr::Euid, "euid", 10), (Attr::Suid, "suid", 10), (Attr::Fsuid, "fsuid", 10),
    (Attr::Auid, "auid", 10), (Attr::Gid, "gid", 10), (Attr::Egid, "egid", 10), (Attr::Sgid, "sgid", 10),
    (Attr::Fsgid, "fsgid", 10), (Attr::Pid, "pid", 10), (Attr::Ppid, "ppid", 10), (Attr::Session, "ses", 10),
    (Attr::Pers, "per", 16),
];

/// A SYSCALL or URINGOP record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Head {
    pub key: Option<String>,
    /// The result's low 32 bits, and whether it is a success.
    pub returned: Option<(u32, bool)>,
    /// In the order of [`HEAD_NUMBERS`].
    pub numbers: [Option<u32>; 13],
    pub exe: Option<String>,
    pub uring_op: Option<u32>,
}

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
    pub syscall: Option<Head>,
    pub uring: Option<Head>,
    pub paths: Vec<PathRecord>,
    pub address_family: Option<u32>,
}

struct Fields<'a>(&'a str);

impl Fields<'_> {
    fn raw(&self, name: &str) -> Option<&str> {
        self.0.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    fn number(&self, name: &str, radix: u32) -> Option<u32> {
        i128::from_str_radix(self.raw(name)?, radix).ok().map(|value| value as u32)
    }

    /// The kernel quotes a string, or writes it in hex if it has anything unusual in it.
    fn text(&self, name: &str) -> Option<String> {
        let raw = self.raw(name)?;
        match raw.strip_prefix('"') {
            Some(quoted) => Some(quoted.trim_end_matches('"').to_owned()),
            None => hex(raw).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
        }
    }

    fn device(&self, name: &str) -> Option<(u32, u32)> {
        let (major, minor) = self.raw(name)?.split_once(':')?;
        u32::from_str_radix(major, 16).ok().zip(u32::from_str_radix(minor, 16).ok())
    }

    fn head(&self) -> Head {
        Head {
            key: self.text("key"),
            returned: self.number("exit", 10).zip(self.raw("success").map(|word| word == "yes")),
            numbers: HEAD_NUMBERS.map(|(_, name, radix)| self.number(name, radix)),
            exe: self.text("exe"),
            uring_op: self.number("uring_op", 10),
        }
    }

    fn file(&self) -> Option<File> {
        let owner = self.number("ouid", 10).zip(self.number("ogid", 10))?;
        Some(File {
            inode: self.number("inode", 10)?,
            device: self.device("dev")?,
            rdev: self.device("rdev")?,
            mode: self.number("mode", 8)?,
            owner,
        })
    }

    fn marked(&self) -> Option<Marked> {
        let args = [self.number("a0", 16)?, self.number("a1", 16)?, self.number("a2", 16)?, self.number("a3", 16)?];
        Some(Marked { arch: self.number("arch", 16)?, nr: self.number("syscall", 10)?, args })
    }
}

pub fn read_event(records: &[(u32, &str)]) -> Logged {
    let mut logged = Logged { types: records.iter().map(|record| record.0).collect(), ..Logged::default() };
    logged.types.sort_unstable();
    for (kind, fields) in records.iter().map(|(kind, text)| (*kind, Fields(text))) {
        match kind {
            record::SYSCALL => logged.syscall = Some(fields.head()),
            record::URINGOP => logged.uring = Some(fields.head()),
            record::PATH => {
                let role = fields.raw("nametype").or(fields.raw("objtype")).unwrap_or_default().to_owned();
                logged.paths.push(PathRecord { name: fields.text("name"), role, file: fields.file() });
            }
            SOCKADDR => {
                logged.address_family = fields
                    .raw("saddr")
                    .and_then(hex)
                    .and_then(|bytes| Some(u16::from_le_bytes(*bytes.first_chunk()?).into()))
            }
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
            text.split_once("): ").and_then(|(stamp, fields)| Some((stamp.rsplit_once(':')?.1.parse().ok()?, fields)));
        stamped
            .into_iter()
            .for_each(|(serial, fields)| events.entry(serial).or_default().push(((*kind).into(), fields)));
    }
    let by_pid: BTreeMap<u32, usize> = pids.iter().copied().zip(0..).collect();
    events.into_values().map(move |event| {
        let owners = event.iter().flat_map(|(_, text)| ["pid", "ppid"].map(|name| Fields(text).number(name, 10)));
        (owners.flatten().find_map(|pid| by_pid.get(&pid).copied()), event)
    })
}

/// Sorts a round's records by the probe that caused them. `pids` are those of the probes' processes.
pub fn attribute(records: &Records, probes: &[Probe], pids: &[u32], seen: &mut [Seen]) {
    for (index, event) in events(records, pids) {
        let (Some(index), event) = (index, &event) else { continue };
        let (probe, seen) = (&probes[index], &mut seen[index]);
        let of_type = |wanted: u32| event.iter().find(|record| record.0 == wanted);
        seen.events += 1;
        seen.has_loose_record |= probe.loose_type.is_some_and(|kind| of_type(kind).is_some());
        match of_type(record::SYSCALL) {
            Some((_, text)) if Fields(text).marked() == probe.call => seen.call = Some(read_event(event)),
            None if of_type(record::URINGOP).is_some() => seen.worker = Some(read_event(event)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_marked_call_of_a_probe_is_kept() {
        let syscall = |serial, a0| {
            (
                1300,
                format!(
                    "audit(1.000:{serial}): arch=c000003e syscall=87 success=no exit=-13 a0={a0} a1=0 a2=0 a3=0 ppid=1 pid=50 uid=7 key=610162"
                ),
            )
        };
        let path = (1302, r#"audit(1.000:8): item=0 name="/a/" inode=5 dev=00:1a mode=040755 ouid=0 ogid=0 rdev=00:00 nametype=PARENT"#.to_owned());
        let probe = Probe { call: Some(Marked { arch: 0xc000003e, nr: 87, args: [16, 0, 0, 0] }), ..Probe::default() };
        let mut seen = [Seen::default()];
        attribute(&[syscall(8, "10"), path, syscall(9, "11")], &[probe], &[50], &mut seen);
        let logged = seen[0].call.as_ref().unwrap();
        let head = logged.syscall.as_ref().unwrap();
        assert_eq!((seen[0].events, &logged.types[..]), (2, &[1300, 1302][..]));
        assert_eq!((head.key.as_deref(), head.returned), (Some("a\u{1}b"), Some((13u32.wrapping_neg(), false))));
        assert_eq!(logged.paths[0].file.as_ref().unwrap().device, (0, 26));
    }
}

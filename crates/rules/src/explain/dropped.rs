//! The records of an event that the exclude list drops, while others stay.

use super::partial::{EventType, PartialEvent};
use crate::event::record;
use crate::rule::Field;

/// The calls that leave a companion record of their own, and its type.
#[rustfmt::skip]
const OWN_COMPANIONS: [(&str, u32); 9] = [
    ("execve execveat", 1309), ("connect bind accept accept4 sendto sendmsg", record::SOCKADDR), ("openat2", 1337),
    ("init_module finit_module delete_module", 1330), ("kill tkill tgkill ptrace", record::OBJ_PID), ("capset", 1322),
    ("pipe pipe2 socketpair", 1317), ("mmap mmap2", 1323), ("socketcall", 1304),
];

/// A type of record that an exclude rule drops from an event, or may.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dropped {
    pub kind: u32,
    /// What must hold for that.
    pub conditions: Vec<Field>,
    pub entry: usize,
}

/// The types of record that come with the event's own, if it is logged. auditd never writes EOE to its log.
pub fn companions(partial: &PartialEvent) -> Vec<u32> {
    let EventType::Call(..) = partial.event_type else { return Vec::new() };
    let is_of_call = |calls: &str| calls.split(' ').any(|call| Some(call) == partial.event_type.call_name());
    let own = OWN_COMPANIONS.iter().filter(|row| is_of_call(row.0)).map(|row| row.1);
    let has_names = partial.files.as_ref().is_some_and(|files| !files.is_empty());
    own.chain([record::CWD, record::PATH].into_iter().filter(|_| has_names)).chain([record::PROCTITLE]).collect()
}

//! One record, and the types of record that come with a call.

use super::fields::Fields;

/// In the order of `audit_log_exit`, each with its number.
const COMPANIONS: [&str; 5] = [
    "BPRM_FCAPS 1321 SOCKETCALL 1304 IPC 1303 IPC_SET_PERM 1311 MQ_OPEN 1312 MQ_SENDRECV 1313 MQ_NOTIFY 1314 \
     MQ_GETSETATTR 1315 CAPSET 1322 MMAP 1323 OPENAT2 1337 EXECVE 1309 KERN_MODULE 1330 TIME_INJOFFSET 1332 \
     TIME_ADJNTPVAL 1333 FD_PAIR 1317 SOCKADDR 1306 OBJ_PID 1318",
    "CWD 1307",
    "PATH 1302",
    "PROCTITLE 1327",
    "EOE 1320",
];
pub const CWD: usize = 1;
pub const PATH: usize = 2;

/// One audit record: its type and its fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// A name such as `SYSCALL`, or a number.
    pub kind: &'a str,
    /// Of its line, as UTF-8 with the line end.
    pub bytes: usize,
    /// Without the stamp, and without what auditd has added.
    pub(super) body: &'a str,
    pub(super) is_interpreted: bool,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn fields(self) -> Fields<'a> {
        if self.is_interpreted { Fields::interpreted(self.body) } else { Fields::raw(self.body) }
    }

    pub fn get(self, name: &str) -> Option<&'a str> {
        self.fields().get(name)
    }

    /// Whatever stood around the two in their lines.
    #[inline]
    pub fn is_copy_of(self, other: Record<'_>) -> bool {
        self.kind == other.kind && self.body == other.body
    }
}

/// Where a companion record comes among those of its call.
pub fn rank_of(kind: &str) -> Option<usize> {
    COMPANIONS.iter().position(|kinds| kinds.split_whitespace().any(|known| known == kind))
}

pub fn is_companion(kind: &str) -> bool {
    rank_of(kind).is_some()
}

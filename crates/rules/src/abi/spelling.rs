//! What each release of auditctl calls a syscall. Its tables lag the kernel's and spell some names differently.

use super::Abi;
use crate::version::Version;

pub(crate) const OLDEST: Version = Version(2, 8, 0);
const V2_8_5: Version = Version(2, 8, 5);
const V3_0: Version = Version(3, 0, 0);
const V4_0_3: Version = Version(4, 0, 3);

/// The last of the numbers that all ABIs share (424 and up) which each release knows.
const SHARED_NUMBERS: [(u32, Version); 13] = [
    (435, V3_0),
    (441, Version(3, 0, 1)),
    (442, Version(3, 0, 2)),
    (447, Version(3, 0, 4)),
    (449, Version(3, 0, 7)),
    (450, Version(3, 0, 9)),
    (451, Version(3, 1, 2)),
    (461, Version(4, 0, 0)),
    (462, Version(4, 0, 2)),
    (467, Version(4, 0, 4)),
    (469, Version(4, 1, 1)),
    (470, Version(4, 1, 3)),
    (471, Version(4, 1, 4)),
];

/// auditctl's name for a number, where it is not the kernel's. An empty name means that it has none.
#[rustfmt::skip]
fn respelled(abi: Abi) -> &'static [(u32, &'static str)] {
    match abi {
        Abi::X86_64 => &[(17, "pread"), (18, "pwrite"), (335, ""), (336, "")],
        Abi::I386 => &[(283, "sys_kexec_load"), (423, "sched_rr_get_interval64")],
        Abi::Aarch64 => &[(61, "getdents"), (67, "pread"), (68, "pwrite"), (80, "newfstat")],
        Abi::Arm => &[
            (13, "time"), (22, "umount"), (25, "stime"), (27, "alarm"), (30, "utime"), (76, "getrlimit"),
            (82, "select"), (89, "readdir"), (90, "mmap"), (102, "socketcall"), (113, "syscall"), (117, "ipc"),
            (140, "llseek"), (142, "newselect"), (149, "sysctl"), (270, "fadvise64_64"), (341, "sync_file_range"),
            (423, "sched_rr_get_interval64"),
        ],
        Abi::Ppc | Abi::Ppc64 | Abi::Ppc64le => {
            &[(179, "pread"), (180, "pwrite"), (306, "timerfd"), (319, "perf_counter_open"), (392, "semtimedop")]
        }
        Abi::S390 | Abi::S390x => &[(180, "pread"), (181, "pwrite")],
    }
}

/// auditctl has one table for all of PowerPC, with the 32-bit names.
fn table_abi(abi: Abi) -> Abi {
    if matches!(abi, Abi::Ppc64 | Abi::Ppc64le) { Abi::Ppc } else { abi }
}

/// The first release that has today's name for this number.
fn known_since(abi: Abi, nr: u32) -> Version {
    let shared = SHARED_NUMBERS.iter().find(|(last, _)| nr <= *last).map_or(Version(u16::MAX, 0, 0), |entry| entry.1);
    match (table_abi(abi), nr) {
        (Abi::Aarch64, 447) => Version(3, 0, 7),
        (Abi::S390 | Abi::S390x, 447) => V4_0_3,
        (Abi::Ppc, 388..=442) => Version(3, 0, 2),
        (_, 424..) => shared,
        (Abi::Arm, 397) => Version(2, 8, 2),
        (Abi::X86_64, 333..) | (Abi::I386, 384..=386) | (Abi::Aarch64, 291 | 292) | (Abi::Arm, 398) => V2_8_5,
        (Abi::Ppc, 384..) | (Abi::S390 | Abi::S390x, 380 | 381) => V2_8_5,
        (Abi::Arm, 403..) => Version(3, 0, 1),
        (Abi::X86_64, 283) | (Abi::I386, 322 | 387..) | (Abi::Aarch64, 293..) | (Abi::Arm, 399..) => V3_0,
        (Abi::S390 | Abi::S390x, 382..=386) => V3_0,
        (Abi::Arm, 335 | 336 | 346) | (Abi::Ppc, 0 | 256 | 258..=261) | (Abi::S390x, 220) => V4_0_3,
        (Abi::S390 | Abi::S390x, 7 | 110 | 268..=270 | 287 | 310 | 378 | 387..) => V4_0_3,
        _ => OLDEST,
    }
}

/// No proof is made for a release before the oldest whose source was read.
pub fn check_is_modelled(auditctl: Option<Version>) -> Result<(), String> {
    match auditctl.filter(|version| *version < OLDEST) {
        Some(version) => Err(format!("auditctl {version} is older than the model, which starts at {OLDEST}")),
        None => Ok(()),
    }
}

/// The newest auditctl's name for a number.
pub fn name(abi: Abi, nr: u32) -> Option<&'static str> {
    match respelled(abi).iter().find(|entry| entry.0 == nr) {
        Some((_, name)) => Some(*name).filter(|name| !name.is_empty()),
        None => table_abi(abi).call_name(nr),
    }
}

/// A name that this release and every later one reads as this number; without a release, every one from 2.8 on.
pub(crate) fn portable_name(abi: Abi, nr: u32, since: Option<Version>) -> Option<&'static str> {
    name(abi, nr).filter(|_| known_since(abi, nr) <= since.unwrap_or(OLDEST).max(OLDEST))
}

/// The name by which this release knows a call, or else its number.
pub(crate) fn name_or_number(abi: Abi, nr: u32, auditctl: Option<Version>) -> String {
    portable_name(abi, nr, auditctl).map_or_else(|| nr.to_string(), str::to_owned)
}

/// The number that this release gives a name, in any case of letters.
pub fn number(abi: Abi, text: &str, auditctl: Version) -> Option<u32> {
    if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        return number(abi, &text.to_ascii_lowercase(), auditctl);
    }
    match (abi, text) {
        (Abi::X86_64, "timerfd") if auditctl < V3_0 => return Some(283),
        (Abi::I386, "timerfd") if auditctl < V3_0 => return Some(322),
        (Abi::I386, "madvise1") => return Some(219),
        _ => {}
    }
    let respelling = respelled(abi).iter().find(|entry| entry.1 == text).map(|entry| entry.0);
    let nr = respelling.or_else(|| table_abi(abi).call_number(text))?;
    (name(abi, nr) == Some(text) && known_since(abi, nr) <= auditctl.max(OLDEST)).then_some(nr)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_release() {
        let at = |name, version| number(Abi::X86_64, name, version);
        assert_eq!(at("pread", OLDEST), Some(17));
        assert_eq!(at("pread64", Version(4, 2, 0)), None);
        assert_eq!(at("MOUNT", OLDEST), Some(165));
        assert_eq!((at("fchmodat2", Version(3, 1, 5)), at("fchmodat2", Version(4, 0, 0))), (None, Some(452)));
        assert_eq!((at("timerfd", OLDEST), at("timerfd", V3_0)), (Some(283), None));
    }

    #[test]
    fn portable_names_mean_the_same_to_every_release() {
        for &abi in Abi::ALL {
            for (nr, name) in (0..500).filter_map(|nr| Some((nr, portable_name(abi, nr, None)?))) {
                for version in [OLDEST, V3_0, Version(4, 2, 1)] {
                    assert_eq!(number(abi, name, version), Some(nr), "{abi} {name} {version}");
                }
            }
        }
    }
}

//! Syscall tables: those of the `syscalls` crate, mended where the kernel differs.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::{Abi, LAST_KNOWN_CALL};
use crate::mask::Mask;

struct Table {
    names: Vec<Option<&'static str>>,
    numbers: FxHashMap<&'static str, u32>,
}

/// The 64-bit time calls, which only 32-bit ABIs have.
const TIME64: std::ops::RangeInclusive<usize> = 403..=423;

const NEWER_THAN_CRATE: &[(usize, &str)] = &[(470, "listns"), (471, "rseq_slice_yield"), (472, "fchroot")];

/// Where 31-bit s390 differs from s390x; the crate has no table for it.
#[rustfmt::skip]
const S390: &[(usize, &str)] = &[
    (13, "time"), (16, "lchown"), (23, "setuid"), (24, "getuid"), (25, "stime"), (46, "setgid"), (47, "getgid"),
    (49, "geteuid"), (50, "getegid"), (70, "setreuid"), (71, "setregid"), (76, "getrlimit"), (80, "getgroups"),
    (81, "setgroups"), (95, "fchown"), (101, "ioperm"), (138, "setfsuid"), (139, "setfsgid"), (140, "_llseek"),
    (142, "_newselect"), (164, "setresuid"), (165, "getresuid"), (170, "setresgid"), (171, "getresgid"),
    (182, "chown"), (191, "ugetrlimit"), (192, "mmap2"), (193, "truncate64"), (194, "ftruncate64"), (195, "stat64"),
    (196, "lstat64"), (197, "fstat64"), (198, "lchown32"), (199, "getuid32"), (200, "getgid32"), (201, "geteuid32"),
    (202, "getegid32"), (203, "setreuid32"), (204, "setregid32"), (205, "getgroups32"), (206, "setgroups32"),
    (207, "fchown32"), (208, "setresuid32"), (209, "getresuid32"), (210, "setresgid32"), (211, "getresgid32"),
    (212, "chown32"), (213, "setuid32"), (214, "setgid32"), (215, "setfsuid32"), (216, "setfsgid32"),
    (221, "fcntl64"), (223, "sendfile64"), (264, "fadvise64_64"), (293, "fstatat64"),
];

macro_rules! from_crate {
    ($arch:ident) => {
        (0..=LAST_KNOWN_CALL as usize)
            .map(|nr| syscalls::$arch::Sysno::new(nr).map(|call| call.name().trim_start_matches("r#")))
            .collect::<Vec<_>>()
    };
}

impl Abi {
    /// The kernel's name for a call.
    pub fn call_name(self, nr: u32) -> Option<&'static str> {
        table_of(self).names.get(nr as usize).copied().flatten()
    }

    /// The number of the call that the kernel names so.
    pub fn call_number(self, name: &str) -> Option<u32> {
        table_of(self).numbers.get(name).copied()
    }

    pub fn call_names(self) -> impl Iterator<Item = &'static str> {
        table_of(self).names.iter().flatten().copied()
    }

    /// The calls of a space-separated list that this ABI has.
    pub fn mask_of(self, names: &str) -> Mask {
        names.split_ascii_whitespace().filter_map(|name| self.call_number(name)).collect()
    }

    pub fn assigned_calls(self) -> Mask {
        table_of(self).numbers.values().copied().collect()
    }

    /// The call's name, or its number if it has none.
    pub fn show_call(self, nr: u32) -> String {
        self.call_name(nr).map_or_else(|| format!("syscall {nr}"), str::to_owned)
    }
}

fn table_of(abi: Abi) -> &'static Table {
    static TABLES: [OnceLock<Table>; Abi::ALL.len()] = [const { OnceLock::new() }; Abi::ALL.len()];
    TABLES[abi as usize].get_or_init(|| build(abi))
}

fn build(abi: Abi) -> Table {
    let (mut names, mended): (_, &[(usize, &str)]) = match abi {
        Abi::X86_64 => (from_crate!(x86_64), &[]),
        Abi::I386 => (from_crate!(x86), &[]),
        Abi::Aarch64 => (from_crate!(aarch64), &[(79, "newfstatat")]),
        Abi::Arm => (from_crate!(arm), &[]),
        Abi::Ppc64le | Abi::Ppc64 => (from_crate!(powerpc64), &[]),
        Abi::Ppc => (from_crate!(powerpc), &[]),
        Abi::S390x => (from_crate!(s390x), &[]),
        Abi::S390 => (from_crate!(s390x), S390),
    };
    for &(nr, name) in mended.iter().chain(NEWER_THAN_CRATE) {
        names[nr] = Some(name);
    }
    for nr in TIME64 {
        names[nr] = if abi.is_32_bit() { syscalls::x86::Sysno::new(nr).map(|call| call.name()) } else { None };
    }
    if abi == Abi::S390 {
        names[392] = None;
    }
    let numbers = (0..).zip(&names).filter_map(|(nr, name)| Some(((*name)?, nr))).collect();
    Table { names, numbers }
}

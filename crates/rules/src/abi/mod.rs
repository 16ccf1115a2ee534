//! Machines, their ABIs, and the kernel's syscall numbers on each.

pub mod spelling;
mod tables;

use std::fmt;
use std::str::FromStr;

use systoll_text::worded;

/// The highest syscall number that any kernel we know assigns, on every ABI here.
pub(crate) const LAST_KNOWN_CALL: u32 = 472;

/// The architecture of a target, which runs a native ABI and a 32-bit one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Machine {
    #[default]
    X86_64,
    Aarch64,
    Ppc64le,
    S390x,
}

impl Machine {
    /// The native ABI, then the 32-bit one. The second counts even where a kernel was built without it.
    pub fn abis(self) -> [Abi; 2] {
        match self {
            Machine::X86_64 => [Abi::X86_64, Abi::I386],
            Machine::Aarch64 => [Abi::Aarch64, Abi::Arm],
            Machine::Ppc64le => [Abi::Ppc64le, Abi::Ppc],
            Machine::S390x => [Abi::S390x, Abi::S390],
        }
    }

    /// The one that this program is built for.
    pub fn of_this_program() -> Option<Machine> {
        std::env::consts::ARCH.parse().ok()
    }

    pub fn native(self) -> Abi {
        self.abis()[0]
    }
}

/// The error for an architecture that systoll has no tables for.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not supported; the architectures are x86_64, aarch64, ppc64le and s390x")]
pub struct UnknownMachine(String);

impl FromStr for Machine {
    type Err = UnknownMachine;

    fn from_str(text: &str) -> Result<Self, UnknownMachine> {
        match text {
            "x86_64" | "amd64" => Ok(Machine::X86_64),
            "aarch64" | "arm64" => Ok(Machine::Aarch64),
            "ppc64le" | "ppc64el" | "powerpc64" => Ok(Machine::Ppc64le),
            "s390x" => Ok(Machine::S390x),
            _ => Err(UnknownMachine(text.to_owned())),
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.native().fmt(f)
    }
}

worded!(
    /// A syscall convention, with its own call numbers and `arch` value.
    Abi {
        X86_64 = "x86_64", I386 = "i386", Aarch64 = "aarch64", Arm = "arm",
        Ppc64le = "ppc64le", Ppc = "ppc", S390x = "s390x", S390 = "s390",
        /// Big-endian: no supported machine runs it, but auditctl accepts it in a rule.
        Ppc64 = "ppc64",
    }
);

impl Abi {
    /// The `AUDIT_ARCH_*` value that an `arch` field is compared with.
    pub fn audit_arch(self) -> u32 {
        match self {
            Abi::X86_64 => 0xc000_003e,
            Abi::I386 => 0x4000_0003,
            Abi::Aarch64 => 0xc000_00b7,
            Abi::Arm => 0x4000_0028,
            Abi::Ppc64le => 0xc000_0015,
            Abi::Ppc => 0x0000_0014,
            Abi::S390x => 0x8000_0016,
            Abi::S390 => 0x0000_0016,
            Abi::Ppc64 => 0x8000_0015,
        }
    }

    pub fn from_audit_arch(value: u32) -> Option<Abi> {
        Abi::ALL.iter().copied().find(|abi| abi.audit_arch() == value)
    }

    pub fn is_32_bit(self) -> bool {
        matches!(self, Abi::I386 | Abi::Arm | Abi::Ppc | Abi::S390)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_abi_has_its_own_numbers() {
        let getpid = [39, 20, 172, 20, 20, 20, 20, 20, 20];
        for (abi, nr) in Abi::ALL.iter().copied().zip(getpid) {
            assert_eq!(abi.call_number("getpid"), Some(nr), "{abi}");
            assert_eq!(abi.call_number("openat2"), Some(437), "{abi}");
            assert_eq!(abi.assigned_calls().iter().max(), Some(LAST_KNOWN_CALL), "{abi}");
        }
        assert_eq!(Abi::Aarch64.call_number("open"), None);
        assert_eq!(Abi::Aarch64.call_name(79), Some("newfstatat"));
        assert_eq!(Abi::I386.call_name(17), Some("break"));
        assert_eq!((Abi::S390.call_number("chown"), Abi::S390x.call_number("chown")), (Some(182), Some(212)));
        assert_eq!(Abi::S390.call_name(212), Some("chown32"));
    }
}

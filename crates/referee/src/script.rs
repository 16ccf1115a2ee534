//! What the scripts of all probes share.

use std::ops::{Deref, DerefMut};

use systoll_linux::script::Script;
use systoll_rules::abi::{Abi, Machine};

pub const AT_FDCWD: u32 = 100u32.wrapping_neg();
/// The first descriptor that a probe opens.
pub const FD: u64 = 3;

/// A script, with the ABI of the stub that will run it.
pub struct Calls {
    pub abi: Abi,
    pub script: Script,
}

impl Calls {
    pub fn native(machine: Machine) -> Calls {
        Calls { abi: machine.native(), script: Script::default() }
    }

    /// For a script that makes a call of this ABI. The stub for x86_64 makes both kinds.
    pub fn making(abi: Abi) -> Calls {
        Calls { abi: if abi == Abi::I386 { Abi::X86_64 } else { abi }, script: Script::default() }
    }

    /// For steps that are put elsewhere in the same script.
    pub fn more(&self) -> Calls {
        Calls { abi: self.abi, script: Script::default() }
    }

    /// The number of a call by x86_64's name for it, or of the one that takes the same first arguments here.
    pub fn number(&self, name: &str) -> u32 {
        let heir = match name {
            "dup2" => "dup3",
            "pipe" => "pipe2",
            "epoll_wait" => "epoll_pwait",
            _ => name,
        };
        let names = [&format!("{name}32"), name, heir];
        names
            .iter()
            .find_map(|name| self.abi.call_number(name))
            .expect("every ABI of a guest has the calls of a preparation")
    }

    /// Adds a call that only prepares another.
    pub fn prepare(&mut self, name: &str, args: &[u64]) {
        if name == "open" && self.abi.call_number(name).is_none() {
            return self.prepare("openat", &[&[AT_FDCWD.into()], args].concat());
        }
        let nr = self.number(name);
        self.script.prepare(nr, args);
    }
}

impl Deref for Calls {
    type Target = Script;
    fn deref(&self) -> &Script {
        &self.script
    }
}

impl DerefMut for Calls {
    fn deref_mut(&mut self) -> &mut Script {
        &mut self.script
    }
}

//! What the scripts of all probes share.

use systoll_linux::script::Script;
use systoll_rules::abi::Abi;

pub const AT_FDCWD: u32 = 100u32.wrapping_neg();
/// The first descriptor that a probe opens.
pub const FD: u64 = 3;

/// Adds a 64-bit call, by name, that only prepares another.
pub fn prepare(script: &mut Script, name: &str, args: &[u64]) {
    script.prepare(Abi::X86_64.call_number(name).expect("preparations use x86_64's own calls"), args);
}

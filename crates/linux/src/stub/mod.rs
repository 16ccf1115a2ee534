//! A tiny program that runs the [script](crate::script) on its standard input.
//!
//! It has no library and no loader, so it makes no call but those of the script, and it can be copied to any
//! path that an `exe` field or a watch names. Without an argument it exits at once.
#![allow(unsafe_code)]

// Their code is assembled into read-only data. It is never run in this process, only copied out.
#[cfg(target_arch = "aarch64")]
mod aarch64;
pub mod arm;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
const CODE_BYTES: usize = 384;
const LOAD_ADDRESS: u64 = 0x40_0000;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn code() -> Option<&'static [u8]> {
    // SAFETY: the symbol is defined by this machine's module as read-only data, which `.org` pads to exactly this length.
    unsafe extern "C" {
        safe static systoll_stub_code: [u8; CODE_BYTES];
    }
    Some(&systoll_stub_code)
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn code() -> Option<&'static [u8]> {
    None
}

/// The program as an ELF file, or `None` in a build for another machine.
pub fn program() -> Option<Vec<u8>> {
    const MACHINE: u16 = if cfg!(target_arch = "aarch64") { 183 } else { 62 };
    const HEADERS: u64 = 64 + 56;
    let code = code()?;
    let length = HEADERS + code.len() as u64;
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    // An executable for this machine; its entry; one program header, right after this one.
    file.extend([2u16, MACHINE, 1, 0].map(u16::to_le_bytes).concat());
    file.extend([LOAD_ADDRESS + HEADERS, 64, 0].map(u64::to_le_bytes).concat());
    file.extend([0u16, 0, 64, 56, 1, 0, 0, 0].map(u16::to_le_bytes).concat());
    // One segment, readable and executable, that maps the whole file.
    file.extend([1u32, 5].map(u32::to_le_bytes).concat());
    file.extend([0, LOAD_ADDRESS, LOAD_ADDRESS, length, length, 0x1000].map(u64::to_le_bytes).concat());
    file.extend(code);
    Some(file)
}

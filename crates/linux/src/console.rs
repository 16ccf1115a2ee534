//! The kernel's console.
#![allow(unsafe_code)]

use std::io;

/// Keeps all of the kernel's messages off it but a panic's.
pub fn silence() -> io::Result<()> {
    const SYSLOG_ACTION_CONSOLE_OFF: i32 = 6;
    // SAFETY: this action uses no buffer.
    let result = unsafe { libc::klogctl(SYSLOG_ACTION_CONSOLE_OFF, std::ptr::null_mut(), 0) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

//! Child processes that cannot outlive us.
#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// A child process that cannot outlive its parent.
/// Killed when dropped, and by the kernel if the thread that started it ends first, even by SIGKILL.
pub struct TiedChild(pub Child);

impl TiedChild {
    pub fn spawn(command: &mut Command) -> io::Result<TiedChild> {
        let parent = getpid();
        let tie = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            // The parent may have died before the signal was asked for.
            if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
        };
        // SAFETY: between fork and exec the closure makes two plain syscalls; it neither allocates nor locks.
        unsafe { command.pre_exec(tie) }.spawn().map(TiedChild)
    }
}

impl Drop for TiedChild {
    fn drop(&mut self) {
        // Both fail only if the child is already gone.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

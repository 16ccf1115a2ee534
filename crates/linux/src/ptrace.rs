//! A child that is stopped, by ptrace, before its program's first instruction.
#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::process::{Pid, WaitOptions, waitpid};

/// A child that is stopped at its `exec`, and is killed if it is dropped before its release.
/// Only the thread that made it can release it.
pub struct Tracee(Option<Child>);

fn ptrace(request: i64, pid: i32, signal: i32) -> io::Result<()> {
    // SAFETY: the requests made here take numbers, and touch no memory of ours.
    match unsafe {
        libc::syscall(libc::SYS_ptrace, request as libc::c_long, pid as libc::c_long, 0usize, signal as usize)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// `None` if it has ended.
fn next_stop(pid: i32) -> io::Result<Option<i32>> {
    let status = rustix::io::retry_on_intr(|| waitpid(Pid::from_raw(pid), WaitOptions::empty()))?;
    Ok(status.and_then(|(_, status)| status.stopping_signal()))
}

impl Tracee {
    pub fn spawn(command: &mut Command) -> io::Result<Tracee> {
        // SAFETY: between fork and exec the closure makes one plain syscall; it neither allocates nor locks.
        let child = unsafe { command.pre_exec(|| ptrace(libc::PTRACE_TRACEME.into(), 0, 0)) }.spawn()?;
        let mut tracee = Tracee(Some(child));
        loop {
            match next_stop(tracee.pid())? {
                Some(libc::SIGTRAP) => return Ok(tracee),
                Some(signal) => ptrace(libc::PTRACE_CONT.into(), tracee.pid(), signal)?,
                None => tracee.0 = None,
            }
            if tracee.0.is_none() {
                return Err(io::Error::other("it ended before it could start"));
            }
        }
    }

    pub fn pid(&self) -> i32 {
        self.0.as_ref().map_or(0, |child| child.id() as i32)
    }

    /// From here on it is an ordinary child.
    pub fn release(mut self) -> io::Result<Child> {
        ptrace(libc::PTRACE_DETACH.into(), self.pid(), 0)?;
        self.0.take().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    /// Runs it to its end, stopping it before and after each syscall, as strace does.
    pub fn run_stopping_at_syscalls(mut self) -> io::Result<()> {
        let mut signal = 0;
        loop {
            ptrace(libc::PTRACE_SYSCALL.into(), self.pid(), signal)?;
            match next_stop(self.pid())? {
                Some(stop) => signal = if stop == libc::SIGTRAP { 0 } else { stop },
                None => break,
            }
        }
        // It has been waited for, so its number may be another's by now.
        self.0 = None;
        Ok(())
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            // Both fail only if the child is already gone.
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

//! This thread's own state: its CPU, ids, signals and mounts.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CpuSet, UnshareFlags};

pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let allowed = thread::sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect())
}

/// From a list such as `0-7,16`.
pub fn listed_cpus(list: &str) -> Vec<usize> {
    /// Far more than a kernel can be built for.
    const MOST_CPUS: usize = 1 << 16;
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().take(MOST_CPUS).collect()
}

/// Never none. Without sysfs, those that this thread may use.
pub fn online_cpus() -> io::Result<Vec<usize>> {
    let listed = listed_cpus(&std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default());
    if listed.is_empty() { allowed_cpus() } else { Ok(listed) }
}

/// From now on, the first interrupt or request to end only sets the flag. A second one ends the process.
pub fn catch_interrupt() -> &'static AtomicBool {
    static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);
    extern "C" fn note(signal: libc::c_int) {
        IS_INTERRUPTED.store(true, Ordering::Relaxed);
        // SAFETY: `signal` may be called in a handler, and the default action is no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler only stores to an atomic and calls `signal`.
        unsafe { libc::signal(signal, note as extern "C" fn(libc::c_int) as libc::sighandler_t) };
    }
    &IS_INTERRUPTED
}

/// The CPU must be one of [`allowed_cpus`].
pub fn pin_to(cpu: usize) -> io::Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    Ok(thread::sched_setaffinity(None, &only)?)
}

/// Puts this thread in the FIFO class.
pub fn become_realtime(priority: i32) -> io::Result<()> {
    // SAFETY: the kernel's `sched_param` is one int, which outlives the call. musl has no working wrapper.
    match unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_FIFO, &raw const priority) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// For a helper that ends when its parent does, and must live to tidy up: no key at the terminal, hang-up or polite
/// request to stop reaches it. It shows under `name` in process lists.
pub fn become_helper(name: &str) -> io::Result<()> {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGTSTP, libc::SIGTTOU] {
        // SAFETY: ignoring a signal installs no code.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    // This fails only for a process that leads its group already.
    let _ = rustix::process::setsid();
    Ok(thread::set_name(&CString::new(name)?)?)
}

/// Of this thread alone, and of the processes that it starts.
pub fn set_group(id: u32) -> io::Result<()> {
    let id = Gid::from_raw(id);
    Ok(thread::set_thread_res_gid(id, id, id)?)
}

/// Gives up root for good, in this thread, for a user and a group of this number.
pub fn become_account(id: u32) -> io::Result<()> {
    thread::set_thread_groups(&[])?;
    set_group(id)?;
    let id = Uid::from_raw(id);
    Ok(thread::set_thread_res_uid(id, id, id)?)
}

/// Covers a folder with an empty tmpfs that only this thread and its children see. It goes away with the last of them.
pub fn cover_privately(folder: &Path) -> io::Result<()> {
    // SAFETY: the descriptor table stays shared, so no other thread's descriptors change their meaning.
    unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    Ok(mount("systoll", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")?)
}

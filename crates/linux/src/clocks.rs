//! Reading the clocks as programs do, through the C library.
#![allow(unsafe_code)]
#![allow(clippy::unnecessary_cast, reason = "the fields of a time are narrower on 32-bit machines")]

use std::io;

/// A way in which a program reads the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clock {
    /// Of `clock_gettime`.
    Id(i32),
    Gettimeofday,
}

fn nanoseconds(call: impl FnOnce(*mut libc::timespec) -> libc::c_int) -> Option<i64> {
    let mut time = libc::timespec::default();
    (call(&raw mut time) == 0).then(|| (time.tv_sec as i64).wrapping_mul(1_000_000_000) + time.tv_nsec as i64)
}

impl Clock {
    pub const MONOTONIC: Clock = Clock::Id(libc::CLOCK_MONOTONIC);

    /// That of a process's CPU time, over all its threads. Anyone may read it.
    pub fn of_process(pid: i32) -> Clock {
        Clock::Id(!pid << 3 | 2)
    }

    /// `None` if the kernel has no such clock, or refuses it.
    #[inline]
    pub fn read_ns(self) -> Option<i64> {
        let Clock::Id(id) = self else {
            let mut time = libc::timeval { tv_sec: 0, tv_usec: 0 };
            // SAFETY: it writes one `timeval`, which outlives the call, and the time zone may be null.
            let is_read = unsafe { libc::gettimeofday(&raw mut time, std::ptr::null_mut()) } == 0;
            return is_read.then(|| (time.tv_sec as i64 * 1_000_000 + time.tv_usec as i64) * 1000);
        };
        // SAFETY: it writes one `timespec`, which outlives the call.
        nanoseconds(|time| unsafe { libc::clock_gettime(id, time) })
    }

    pub fn resolution_ns(self) -> Option<i64> {
        let Clock::Id(id) = self else { return Some(1000) };
        // SAFETY: it writes one `timespec`, which outlives the call.
        nanoseconds(|time| unsafe { libc::clock_getres(id, time) })
    }

    /// Of so many readings of a clock that works, how many entered the kernel. A thread of its own finds out, under a seccomp filter that
    /// fails the clocks' syscalls. That needs no privilege, and ends with the thread.
    pub fn syscalls_in(self, readings: usize) -> io::Result<usize> {
        let count = move || {
            fail_clock_syscalls()?;
            // The vDSO may be called directly, and then sets no errno.
            Ok((0..readings).filter(|_| self.read_ns().is_none()).count())
        };
        std::thread::spawn(count).join().map_err(|_| io::Error::other("the thread failed"))?
    }
}

fn fail_clock_syscalls() -> io::Result<()> {
    /// `clock_gettime64`, on the 32-bit machines; elsewhere the number is not in use.
    const WIDE_GETTIME: u32 = 403;
    let step = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let if_equal = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(if_equal, 3, libc::SYS_clock_gettime as u32),
        step(if_equal, 2, libc::SYS_gettimeofday as u32),
        step(if_equal, 1, WIDE_GETTIME),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the kernel copies the program, which outlives the call.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as libc::c_ulong, &raw const program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

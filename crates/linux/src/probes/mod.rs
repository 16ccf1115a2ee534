//! The probes: loops of one call, or of a few that belong together.

mod calls;
mod timing;

use serde::{Deserialize, Serialize};
pub use timing::{Loop, control_ns};

/// Declares each probe's name, the syscalls that its loop may make, and what it does.
macro_rules! probes {
    ($($variant:ident $name:literal $calls:literal $about:literal;)*) => {
        /// A loop of one call, or of a few that belong together, for a benchmark to time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
        pub enum Probe { $(#[serde(rename = $name)] $variant),* }

        impl Probe {
            pub const ALL: &[Probe] = &[$(Probe::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Probe::$variant => $name),* }
            }

            /// By name, with those that stand in for them on other architectures.
            pub fn calls(self) -> impl Iterator<Item = &'static str> {
                match self { $(Probe::$variant => $calls),* }.split_whitespace()
            }

            pub fn about(self) -> &'static str {
                match self { $(Probe::$variant => $about),* }
            }
        }
    };
}

probes! {
    Getpid "getpid" "getpid" "the raw syscall, which does next to no work";
    Invalid "invalid" "" "a syscall number that the kernel does not have";
    Read "read" "read" "1 byte of /dev/zero";
    Write "write" "write" "1 byte to /dev/null";
    Pread "pread" "pread64" "4 KiB of a cached file";
    Pwrite "pwrite" "pwrite64" "4 KiB into a cached file";
    Fdatasync "fdatasync" "pwrite64 fdatasync" "a pwrite of 4 KiB, then fdatasync";
    IoSubmit "io_submit" "io_submit io_getevents" "a read of 4 KiB of a cached file, then io_getevents";
    Futex "futex" "futex" "a wake with nobody waiting";
    EpollWait "epoll_wait" "epoll_wait epoll_pwait" "one descriptor, which is ready";
    Poll "poll" "poll ppoll" "one descriptor, which is ready";
    Stat "stat" "newfstatat" "a file in the working directory, by name";
    Fstat "fstat" "fstat" "an open file";
    OpenClose "open+close" "openat close" "a file in the working directory, for reading";
    MmapMunmap "mmap+munmap" "mmap munmap" "one anonymous page, never touched";
    PageFault "page-fault" "madvise" "the first write to an anonymous page";
    SchedYield "sched_yield" "sched_yield" "with nothing else to run";
    Getrusage "getrusage" "getrusage" "of the process itself";
    Times "times" "times" "of the process itself";
    Semop "semop" "semop" "a System V semaphore, up and down in turn";
    Semtimedop "semtimedop" "semtimedop" "the same with a timeout";
    ClockGettime "clock_gettime" "clock_gettime" "the monotonic clock, through the vDSO";
    ClockGettimeSyscall "clock_gettime-syscall" "clock_gettime" "the same as a real syscall";
    Pipe "pipe" "read write" "1 byte to another process on the same CPU, and back";
    Loopback "loopback" "sendto recvfrom" "1 byte sent and received over TCP on 127.0.0.1";
    Fork "fork" "clone set_robust_list rt_sigprocmask exit_group wait4" "fork, exit and wait";
    Exec "exec" "clone clone3 execve openat mmap mprotect munmap brk read pread64 close access faccessat fstat newfstatat
        arch_prctl set_tid_address set_robust_list rseq prlimit64 getrandom rt_sigaction rt_sigprocmask exit_group wait4"
        "start /bin/true and wait for it";
}

impl Probe {
    /// The number that [`Probe::Invalid`] calls. No architecture has it, but an audit rule for all calls covers it.
    pub const INVALID_NUMBER: u32 = 1000;
    /// How the name of a file of its own starts.
    pub const FILE_PREFIX: &str = ".systoll-probe-";

    pub fn named(name: &str) -> Option<Probe> {
        Probe::ALL.iter().copied().find(|probe| probe.name() == name)
    }
}

impl std::fmt::Display for Probe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}

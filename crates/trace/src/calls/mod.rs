//! Counting and timing a workload's syscalls: in the kernel where BPF is allowed, and else through perf events.
//!
//! A call counts when it returns, as under `strace -c`.

mod asm;
mod histogram;
mod in_kernel;
mod in_rings;
mod programs;

use std::time::Duration;

use rustc_hash::FxHashMap;
use systoll_formats::tracepoint::{self, Field};
use systoll_linux::perf::Record;
use systoll_rules::mask::Mask;

pub use histogram::Histogram;
pub use in_kernel::KernelCounter;
pub use in_rings::RingCounter;

const MOST_ERRNO: u64 = 4095;
/// Of the calls that get a histogram. No ABI has more than 512, though a program may ask for any number.
const SLOTS: usize = 1024;
/// Sums are handed over so often.
const PERIOD: Duration = Duration::from_millis(500);

/// One syscall of one ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call {
    pub is_32_bit: bool,
    pub number: u32,
}

impl Call {
    fn in_slot(slot: u64) -> Call {
        Call { is_32_bit: slot & 1 == 1, number: (slot >> 1) as u32 }
    }
}

/// What is kept apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub pid: u32,
    /// 0 unless threads are kept apart.
    pub thread: u32,
    pub call: Call,
    /// 0 for success.
    pub errno: u16,
}

/// Some calls together. Their times are 0 unless they are timed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sums {
    pub count: u64,
    pub total_ns: u64,
    pub off_cpu_ns: u64,
}

impl Sums {
    pub fn add(&mut self, more: Sums) {
        self.count += more.count;
        self.total_ns += more.total_ns;
        self.off_cpu_ns += more.off_cpu_ns;
    }
}

/// What to find out of the calls, and where.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub tracepoints: Tracepoints,
    pub times: bool,
    pub threads: bool,
    /// For the native ABI and the 32-bit one: the calls after which a thread is announced again.
    pub renewing: [Mask; 2],
    /// Those of them that run a program.
    pub execs: [Mask; 2],
}

/// The tracepoints `sys_enter` and `sys_exit`.
#[derive(Clone, Copy)]
pub struct Tracepoints {
    pub ids: [u64; 2],
    numbers: [Field; 2],
    result: Field,
}

impl Tracepoints {
    /// From the id and the format of each.
    pub fn of([entry, exit]: [(u64, String); 2]) -> Option<Tracepoints> {
        let numbers = [tracepoint::field(&entry.1, "id")?, tracepoint::field(&exit.1, "id")?];
        Some(Tracepoints { ids: [entry.0, exit.0], numbers, result: tracepoint::field(&exit.1, "ret")? })
    }
}

/// What is told of the calls, as they come.
pub trait Listener {
    /// A thread has made its first call, or a renewing one. This comes within milliseconds, and before its sums.
    fn announce(&mut self, pid: u32, thread: u32);
    fn forked(&mut self, parent: u32, child: u32);
    fn ended(&mut self, pid: u32);
    /// Every few milliseconds.
    fn tick(&mut self);
    /// The calls of one period. They come up to two periods late.
    fn take(&mut self, sums: Vec<(Key, Sums)>);
}

/// What is left to tell when a recording has ended.
#[derive(Default)]
pub struct Counted {
    pub histograms: FxHashMap<Call, Histogram>,
    pub lost_calls: u64,
    /// Their calls are in no count.
    pub lost_threads: u64,
}

fn tell_of_tasks(record: &Record<'_>, listener: &mut dyn Listener) {
    match *record {
        Record::Forked { parent, child, .. } if parent != child => listener.forked(parent, child),
        Record::Exited { pid, thread, .. } if pid == thread => listener.ended(pid),
        _ => {}
    }
}

//! What can be recorded, and how the kernel is asked for it.

use std::ffi::CString;
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use perf_event::events::{Breakpoint, Event, EventData, Hardware, Software, Tracepoint};
use perf_event::{Builder, Clock, ReadFormat, SampleFlag};
use perf_event_open_sys::bindings::perf_event_attr;

/// On x86_64, rcx and rip. Elsewhere any one will do, since it only brings the ABI along.
const ABI_REGISTERS: u64 = if cfg!(target_arch = "x86_64") { 1 << 2 | 1 << 8 } else { 1 };
/// The first argument, and the frame, stack and instruction pointers, where it is known which they are.
pub const CALL_REGISTERS: Option<u64> = match () {
    () if cfg!(target_arch = "x86_64") => Some(0b1111 << 5),
    () if cfg!(target_arch = "aarch64") => Some(1 | 1 << 29 | 0b11 << 31),
    () => None,
};

/// A perf event to record, with what its samples hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Every hit, with its data and its time.
    Tracepoint { id: u64 },
    /// Likewise, and with what tells the caller's ABI.
    SyscallTracepoint { id: u64 },
    /// A tracepoint whose hits a filter makes few.
    FilteredTracepoint { id: u64 },
    /// No samples, but every switch to or from a thread.
    Switches,
    /// Likewise, and the kernel's stack each time that a thread leaves a CPU.
    SwitchStacks,
    /// Every hit of a probe that tracefs knows, with its time and the user's registers.
    Probe { id: u64 },
    /// Likewise for an offset in an open file, with no trace in tracefs. It cannot be inherited: the kernel would look
    /// for the file's name in the memory of the thread that forks, and fail the fork.
    Uprobe { file: RawFd, offset: u64, is_return: bool },
    /// Likewise for an address, by one of the CPU's few debug registers. Ending it at `exec` takes Linux 5.13.
    Breakpoint { address: u64, ends_at_exec: bool },
    /// No samples, but every thread's start and end, and the CPU time between.
    Tasks,
    /// No samples, but every `exec`. It needs no privilege.
    Programs,
    /// So many stacks a second, by the CPU's own counter.
    Cycles { hertz: u64, stacks: Stacks },
    /// Likewise by a timer, which cannot fire while interrupts are off.
    Timer { hertz: u64, stacks: Stacks },
}

/// How much of the call stack a sample holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stacks {
    Kernel,
    /// With times, mappings, and a copy of so many bytes of the user's stack. Seeing the kernel takes privilege.
    Whole {
        copied_bytes: u32,
        sees_kernel: bool,
    },
}

/// The crate's own type for this cannot be built into an event.
struct Uprobe {
    kind: u32,
    path: CString,
    offset: u64,
    is_return: bool,
}

impl Event for Uprobe {
    fn update_attrs(self, attr: &mut perf_event_attr) {
        (attr.type_, attr.config, attr.probe_offset) = (self.kind, self.is_return.into(), self.offset);
    }

    /// The builder keeps the path alive.
    fn update_attrs_with_data(mut self, attr: &mut perf_event_attr) -> Option<Arc<dyn EventData>> {
        let path = Arc::new(std::mem::take(&mut self.path));
        attr.uprobe_path = path.as_ptr() as u64;
        self.update_attrs(attr);
        Some(path)
    }
}

impl Source {
    pub fn stacks(self) -> Option<Stacks> {
        match self {
            Source::Cycles { stacks, .. } | Source::Timer { stacks, .. } => Some(stacks),
            _ => None,
        }
    }

    pub(super) fn fields(self) -> SampleFlag {
        let (calls, stacks) = (SampleFlag::TIME | SampleFlag::REGS_USER, SampleFlag::PERIOD | SampleFlag::CALLCHAIN);
        SampleFlag::TID
            | match (self, self.stacks()) {
                (_, Some(Stacks::Kernel | Stacks::Whole { copied_bytes: 0, .. })) => stacks | SampleFlag::TIME,
                (_, Some(Stacks::Whole { .. })) => stacks | calls | SampleFlag::STACK_USER,
                (Source::Tracepoint { .. } | Source::FilteredTracepoint { .. }, _) => {
                    SampleFlag::TIME | SampleFlag::RAW
                }
                (Source::SyscallTracepoint { .. }, _) => SampleFlag::RAW | calls,
                (Source::SwitchStacks, _) => SampleFlag::TIME | SampleFlag::CALLCHAIN,
                _ => calls,
            }
    }

    pub(super) fn ring_bytes(self) -> usize {
        match (self, self.stacks()) {
            (_, Some(Stacks::Kernel)) | (Source::Tasks, _) => 1 << 20,
            // A hit takes microseconds.
            (Source::Breakpoint { .. } | Source::Uprobe { .. } | Source::FilteredTracepoint { .. }, _) => 4 << 20,
            _ => 32 << 20,
        }
    }

    /// Of the sources that share a ring, the first also tells of threads and mappings.
    pub(super) fn builder<'a>(self, is_first: bool) -> io::Result<Builder<'a>> {
        let mut builder = match self {
            Source::Tracepoint { id }
            | Source::SyscallTracepoint { id }
            | Source::FilteredTracepoint { id }
            | Source::Probe { id } => Builder::new(Tracepoint::with_id(id)),
            Source::Uprobe { file, offset, is_return } => {
                let kind = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?;
                let (kind, path) =
                    (kind.trim().parse().map_err(io::Error::other)?, CString::new(format!("/proc/self/fd/{file}"))?);
                Builder::new(Uprobe { kind, path, offset, is_return })
            }
            Source::Breakpoint { address, .. } => Builder::new(Breakpoint::execute(address)),
            Source::Tasks | Source::Programs | Source::Switches => Builder::new(Software::DUMMY),
            Source::SwitchStacks => Builder::new(Software::CONTEXT_SWITCHES),
            Source::Cycles { .. } => Builder::new(Hardware::CPU_CYCLES),
            Source::Timer { .. } => Builder::new(Software::CPU_CLOCK),
        };
        match self {
            Source::Cycles { hertz, .. } | Source::Timer { hertz, .. } => builder.sample_frequency(hertz),
            _ => builder.sample_period(1),
        };
        builder.sample(self.fields()).include_kernel().include_hv().read_format(ReadFormat::TOTAL_TIME_RUNNING);
        builder.task(is_first && !matches!(self, Source::FilteredTracepoint { .. })).exclude_callchain_user(true);
        if self.fields().contains(SampleFlag::TIME) {
            // The default clock may differ between CPUs, and threads move.
            builder.clockid(Clock::MONOTONIC).sample_id_all(true);
        }
        if self.fields().contains(SampleFlag::REGS_USER) {
            let wanted = CALL_REGISTERS.filter(|_| !matches!(self, Source::SyscallTracepoint { .. }));
            builder.sample_regs_user(wanted.unwrap_or(ABI_REGISTERS));
        }
        match (self, self.stacks()) {
            (_, Some(Stacks::Whole { copied_bytes, sees_kernel })) => {
                builder.exclude_callchain_user(false).sample_stack_user(copied_bytes);
                // Recent kernels want privilege for the kernel's callers, even if no sample is taken there.
                builder.exclude_kernel(!sees_kernel).exclude_hv(!sees_kernel).exclude_callchain_kernel(!sees_kernel);
                builder.mmap(is_first).mmap2(is_first).comm(is_first).comm_exec(is_first)
            }
            (Source::Switches | Source::SwitchStacks, _) => builder.context_switch(true),
            (Source::Breakpoint { ends_at_exec, .. }, _) => {
                builder.exclude_kernel(true).exclude_hv(true).remove_on_exec(ends_at_exec)
            }
            (Source::Programs, _) => builder.exclude_kernel(true).exclude_hv(true).comm(true).comm_exec(true),
            _ => &mut builder,
        };
        Ok(builder)
    }
}

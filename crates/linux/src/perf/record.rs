//! What comes out of a ring.

use std::sync::LazyLock;

use perf_event::SampleFlag;

use super::source::{CALL_REGISTERS, Source};

/// From here up, an entry of a stack is a mark and not an address.
const FIRST_MARK: u64 = 4095u64.wrapping_neg();
const USER_MARK: u64 = 512u64.wrapping_neg();
const ABI_32: u64 = 1;
const ABI_64: u64 = 2;

/// On x86_64 `syscall` copies rip to rcx, unless the kernel has switched FRED on.
static SYSCALL_COPIES_RIP: LazyLock<bool> = LazyLock::new(|| {
    let has_fred = |info: String| info.split_ascii_whitespace().any(|word| word == "fred");
    cfg!(target_arch = "x86_64") && !std::fs::read_to_string("/proc/cpuinfo").is_ok_and(has_fred)
});

/// One record of a perf ring buffer, decoded.
pub enum Record<'a> {
    Sample(Sample<'a>),
    /// So many records did not fit. The time means something only if the source has times.
    Lost {
        count: u64,
        time_ns: u64,
    },
    /// The kernel found sampling too dear, and paused it.
    Throttled,
    /// Of processes: for a new thread, both are the same.
    Forked {
        parent: u32,
        child: u32,
        /// The new one.
        thread: u32,
        time_ns: u64,
    },
    /// A thread has ended, or the kernel has taken its events away.
    Exited {
        pid: u32,
        thread: u32,
        time_ns: u64,
    },
    Named {
        pid: u32,
        name: &'a [u8],
        is_exec: bool,
        time_ns: u64,
    },
    /// Code, from this offset in its file on.
    Mapped {
        pid: u32,
        start: u64,
        bytes: u64,
        offset: u64,
        inode: u64,
        path: &'a [u8],
        time_ns: u64,
    },
    Switched {
        pid: u32,
        thread: u32,
        switch: Switch,
        time_ns: u64,
    },
}

/// Whether a thread came onto a CPU, or why it left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    In,
    Blocked,
    Preempted,
}

/// The user-mode registers that a sample holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    pub argument: u64,
    pub frame: u64,
    pub stack: u64,
    pub instruction: u64,
}

/// A `PERF_RECORD_SAMPLE`. What its source did not ask for has its default.
#[derive(Default)]
pub struct Sample<'a> {
    /// Its place among the recorder's sources.
    pub source: usize,
    pub pid: u32,
    pub thread: u32,
    /// What it stands for, in the source's unit.
    pub weight: u64,
    /// On the monotonic clock, if the source has times.
    pub time_ns: u64,
    /// A tracepoint's fields.
    pub data: &'a [u8],
    pub is_32_bit: bool,
    /// In user space.
    pub registers: Option<Registers>,
    /// From the user's stack pointer up.
    pub stack_copy: &'a [u8],
    stack: &'a [[u8; 8]],
}

impl Sample<'_> {
    fn entries(&self) -> impl Iterator<Item = u64> {
        self.stack.iter().map(|entry| u64::from_ne_bytes(*entry))
    }

    /// Innermost first, and empty in user space.
    pub fn kernel_stack(&self) -> impl Iterator<Item = u64> {
        self.entries().take_while(|entry| *entry != USER_MARK).filter(|entry| *entry < FIRST_MARK)
    }

    /// Innermost first, by frame pointers.
    pub fn user_stack(&self) -> impl Iterator<Item = u64> {
        self.entries().skip_while(|entry| *entry != USER_MARK).filter(|entry| *entry < FIRST_MARK)
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn u32(&mut self) -> Option<u32> {
        self.bytes(4)?.try_into().ok().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.bytes(8)?.try_into().ok().map(u64::from_ne_bytes)
    }

    fn text(&self) -> Option<&'a [u8]> {
        self.0.split(|byte| *byte == 0).next()
    }

    fn registers(&mut self, source: Source, sample: &mut Sample<'_>) -> Option<()> {
        let abi = self.u64()?;
        sample.is_32_bit = abi == ABI_32;
        if let Source::SyscallTracepoint { .. } = source {
            // A 64-bit program can make 32-bit calls by `int 0x80`. That leaves rcx alone.
            sample.is_32_bit |= *SYSCALL_COPIES_RIP && abi == ABI_64 && self.u64()? != self.u64()?;
        } else if abi != 0 && CALL_REGISTERS.is_some() {
            let (argument, frame, stack, instruction) = (self.u64()?, self.u64()?, self.u64()?, self.u64()?);
            sample.registers = Some(Registers { argument, frame, stack, instruction });
        } else if abi != 0 {
            self.u64()?;
        }
        Some(())
    }

    fn sample(&mut self, place: usize, source: Source) -> Option<Sample<'a>> {
        let mut sample = Sample { source: place, pid: self.u32()?, thread: self.u32()?, ..Sample::default() };
        let fields = source.fields();
        sample.time_ns = if fields.contains(SampleFlag::TIME) { self.u64()? } else { 0 };
        sample.weight = if fields.contains(SampleFlag::PERIOD) { self.u64()? } else { 1 };
        if fields.contains(SampleFlag::CALLCHAIN) {
            let depth = self.u64()? as usize;
            sample.stack = self.bytes(depth.checked_mul(8)?)?.as_chunks().0;
        }
        if fields.contains(SampleFlag::RAW) {
            let length = self.u32()? as usize;
            sample.data = self.bytes(length)?;
        }
        if fields.contains(SampleFlag::REGS_USER) {
            self.registers(source, &mut sample)?;
        }
        if fields.contains(SampleFlag::STACK_USER)
            && let room @ 1.. = self.u64()?
        {
            sample.stack_copy = self.bytes(room as usize)?.get(..self.u64()? as usize)?;
        }
        Some(sample)
    }
}

/// How the records of one recorder are laid out.
pub struct Layout {
    pub sources: Vec<Source>,
    /// The kernel's number for each event, in rising order, with its source's place.
    pub events: Vec<(u64, usize)>,
}

impl Layout {
    /// Each record then says which event it comes from.
    pub fn is_mixed(&self) -> bool {
        self.sources.len() > 1
    }

    pub fn place_of(&self, event: u64) -> Option<usize> {
        Some(self.events[self.events.binary_search_by_key(&event, |known| known.0).ok()?].1)
    }

    /// The process and its thread, and the time, with which every record but a sample ends.
    fn trailer(&self, bytes: &[u8]) -> Option<([u32; 2], u64)> {
        let mut reader = Reader(bytes.get(bytes.len().checked_sub(if self.is_mixed() { 24 } else { 16 })?..)?);
        Some(([reader.u32()?, reader.u32()?], reader.u64()?))
    }

    pub fn parse<'a>(&self, kind: u32, flags: u16, bytes: &'a [u8]) -> Option<Record<'a>> {
        const EXEC_OR_OUT: u16 = 1 << 13;
        const PREEMPTED: u16 = 1 << 14;
        let mut reader = Reader(bytes);
        Some(match kind {
            2 => Record::Lost { count: reader.u64().and_then(|_id| reader.u64())?, time_ns: self.trailer(bytes)?.1 },
            3 => {
                let (pid, _thread, time_ns) = (reader.u32()?, reader.u32()?, self.trailer(bytes)?.1);
                Record::Named { pid, name: reader.text()?, is_exec: flags & EXEC_OR_OUT != 0, time_ns }
            }
            4 | 7 => {
                let (pid, parent, thread) = (reader.u32()?, reader.u32()?, reader.u32()?);
                match reader.u32().and_then(|_parent_thread| reader.u64())? {
                    time_ns if kind == 4 => Record::Exited { pid, thread, time_ns },
                    time_ns => Record::Forked { parent, child: pid, thread, time_ns },
                }
            }
            5 => Record::Throttled,
            9 if self.is_mixed() => {
                let place = self.place_of(reader.u64()?)?;
                Record::Sample(reader.sample(place, self.sources[place])?)
            }
            9 => Record::Sample(reader.sample(0, self.sources[0])?),
            10 => {
                let (pid, _thread, time_ns) = (reader.u32()?, reader.u32()?, self.trailer(bytes)?.1);
                let (start, bytes, offset) = (reader.u64()?, reader.u64()?, reader.u64()?);
                let (_device, inode, _generation_and_modes) = (reader.u64()?, reader.u64()?, reader.bytes(16)?);
                Record::Mapped { pid, start, bytes, offset, inode, path: reader.text()?, time_ns }
            }
            // The second is for a cgroup or the machine.
            14 | 15 => {
                let ([pid, thread], time_ns) = self.trailer(bytes)?;
                let switch = match (flags & EXEC_OR_OUT, flags & PREEMPTED) {
                    (0, _) => Switch::In,
                    (_, 0) => Switch::Blocked,
                    _ => Switch::Preempted,
                };
                Record::Switched { pid, thread, switch, time_ns }
            }
            _ => return None,
        })
    }
}

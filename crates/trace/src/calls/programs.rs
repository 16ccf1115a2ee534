//! The BPF programs that count and time syscalls, and the maps that they share with systoll.
//!
//! They are assembled for each recording, with the kernel's own offsets and only the steps that it needs. So there is
//! no compiler to have, and no object file to trust.

use std::os::fd::OwnedFd;

use anyhow::{Context, bail};
use systoll_formats::btf;
use systoll_linux::bpf::{HashMap, SharedArray};

use super::asm::Register::{Frame, R0, R1, R2, R3, R4, R6, R7, R8, R9};
use super::asm::{Alu, Assembler, Helper, Register, Test};
use super::histogram::{BUCKETS, STEPS};
use super::{MOST_ERRNO, SLOTS};

/// The words that are kept for each thread.
pub mod thread {
    pub const STAGE: i16 = 0;
    /// Twice the slot of the call that it is in, plus one. Between calls it is 0.
    pub const CALL: i16 = 1;
    pub const ENTERED_NS: i16 = 2;
    pub const OFF_CPU_NS: i16 = 3;
    pub const LEFT_CPU_NS: i16 = 4;
    pub const WORDS: usize = 5;
}

/// How far a thread has come.
#[derive(Clone, Copy)]
pub enum Stage {
    /// systoll has yet to hear of it.
    New,
    /// It counts only once it has run a program, and so do its children.
    Dormant,
    Known,
}

/// The words of the array by which the programs are steered, and answer.
pub mod control {
    /// Which of the two maps of sums is being filled.
    pub const TURN: usize = 0;
    /// Taking a program off its hook is slow, so this ends the count.
    pub const IS_OVER: usize = 1;
    /// These are on a cache line of their own.
    pub const LOST_CALLS: usize = 8;
    pub const LOST_THREADS: usize = 9;
    /// For each slot, whether that call makes its thread new again.
    pub const RENEWS: usize = 16;
    /// The process and the thread of those that were new, each at a place that its number gives.
    pub const NOTICES: usize = RENEWS + super::SLOTS;
    pub const NOTICE_PLACES: usize = 4096;
    pub const WORDS: usize = NOTICES + NOTICE_PLACES;
}

const THREAD_KEY: (Register, i16) = (Frame, -1);
const OTHER_KEY: (Register, i16) = (Frame, -2);
const SUMS_KEY: (Register, i16) = (Frame, -4);
const SLOT: (Register, i16) = (Frame, -5);
const FRESH: (Register, i16) = (Frame, -5 - thread::WORDS as i16);
const ONLY_IF_ABSENT: i32 = 1;

/// Where this kernel's `task_struct` has what the programs read.
pub struct Offsets {
    thread: i32,
    /// A word of `thread_info`, with which the task starts, and the bit in it that marks a 32-bit call.
    is_32_bit: (i32, i32),
}

impl Offsets {
    pub fn of_this_kernel() -> anyhow::Result<Offsets> {
        let (flags, bit) = match std::env::consts::ARCH {
            "x86_64" => ("status", 1),
            "aarch64" if cfg!(target_endian = "little") => ("flags", 22),
            other => bail!("systoll has no BPF programs for {other}"),
        };
        let types = std::fs::read("/sys/kernel/btf/vmlinux").context("this kernel has no BTF")?;
        let offset = |of_struct, member| {
            let found = btf::member_offset(&types, of_struct, member).map(|offset| offset as i32);
            found.with_context(|| format!("the kernel's BTF has no {of_struct}.{member}"))
        };
        let flags = offset("task_struct", "thread_info")? + offset("thread_info", flags)?;
        Ok(Offsets { thread: offset("task_struct", "pid")?, is_32_bit: (flags, bit) })
    }
}

/// Which threads are counted.
pub enum Gate {
    /// Those that were put in the map, and all that they start.
    Listed,
    /// The map with the cgroup in it.
    Cgroup(OwnedFd),
    Everyone,
}

/// The maps of one recording, and all else that its programs are assembled from.
pub struct Maps {
    pub threads: HashMap<1, { thread::WORDS }>,
    /// From the process and thread, and the slot and errno, to the count, the time and the time off the CPU. systoll
    /// empties one while the other is filled.
    pub sums: [HashMap<2, 3>; 2],
    pub control: SharedArray,
    /// For each slot, if calls are timed.
    pub histograms: Option<SharedArray>,
    pub gate: Gate,
    pub is_by_thread: bool,
    pub offsets: Offsets,
    /// The words that have the call's number at its entry, and its result at its exit.
    pub fields: [i16; 2],
}

fn with_key<'a>(code: &'a mut Assembler, helper: Helper, map: &OwnedFd, key: (Register, i16)) -> &'a mut Assembler {
    code.map(R1, map).address(R2, key).call(helper)
}

/// Of the task in R3, four bytes go to a key.
fn read_task(code: &mut Assembler, offset: i32, key: (Register, i16)) -> &mut Assembler {
    code.store(key, 0).address(R1, key).set(R2, 4).alu(Alu::Add, R3, offset).call(Helper::ReadKernel)
}

fn clear_fresh(code: &mut Assembler) -> &mut Assembler {
    (0..thread::WORDS as i16).fold(code, |code, word| code.store((Frame, FRESH.1 + word), 0))
}

/// The context goes to R6, and the process and the thread to R8.
fn begin(code: &mut Assembler) -> &mut Assembler {
    code.set(R6, R1).call(Helper::PidAndThread).set(R8, R0).alu(Alu::Move32, R1, R0).store(THREAD_KEY, R1)
}

impl Maps {
    fn find_thread<'a>(&self, code: &'a mut Assembler, key: (Register, i16)) -> &'a mut Assembler {
        with_key(code, Helper::MapLookup, &self.threads.descriptor, key)
    }

    fn count_one<'a>(&self, code: &'a mut Assembler, word: usize) -> &'a mut Assembler {
        code.map_word(R1, &self.control.descriptor, word).set(R2, 1).add_atomically((R1, 0), R2)
    }

    /// The entry goes to R0. If there is no room for it, the call is lost.
    fn find_or_add<'a>(&self, code: &'a mut Assembler, map: &OwnedFd, key: (Register, i16)) -> &'a mut Assembler {
        with_key(code, Helper::MapLookup, map, key).unless((R0, Test::Differs, 0), |code| {
            clear_fresh(code).address(R3, FRESH).set(R4, ONLY_IF_ABSENT);
            with_key(code, Helper::MapUpdate, map, key);
            with_key(code, Helper::MapLookup, map, key)
                .unless((R0, Test::Differs, 0), |code| self.count_one(code, control::LOST_CALLS).exit())
        })
    }

    pub fn sys_enter(&self) -> Vec<u64> {
        let code = &mut Assembler::default();
        begin(code);
        if let Gate::Cgroup(map) = &self.gate {
            code.map(R1, map).set(R2, 0).call(Helper::IsUnderCgroup).require((R0, Test::Equal, 1));
        }
        match self.gate {
            Gate::Listed => self.find_thread(code, THREAD_KEY).require((R0, Test::Differs, 0)),
            _ => self.find_or_add(code, &self.threads.descriptor, THREAD_KEY),
        };
        code.set(R7, R0);
        // Both programs read the clock at this point, so a call's time holds the cost of exactly one hook.
        if self.histograms.is_some() {
            code.call(Helper::Now).store((R7, thread::ENTERED_NS), R0).store((R7, thread::OFF_CPU_NS), 0);
        }
        let (flags, bit) = self.offsets.is_32_bit;
        read_task(code.call(Helper::CurrentTask).set(R3, R0), flags, OTHER_KEY);
        code.load(R1, OTHER_KEY).alu(Alu::ShiftRight, R1, bit - 1).alu(Alu::And, R1, 2).alu(Alu::Or, R1, 1);
        code.load(R2, (R6, self.fields[0])).alu(Alu::Move32, R2, R2).alu(Alu::ShiftLeft, R2, 2).alu(Alu::Or, R1, R2);
        code.store((R7, thread::CALL), R1).finish()
    }

    /// With the thread in R7, its call's slot in R1 and the call's result in R2.
    fn make_sums_key<'a>(&self, code: &'a mut Assembler) -> &'a mut Assembler {
        code.set(R3, 0).alu(Alu::Sub, R3, R2).unless((R3, Test::Below, MOST_ERRNO as i32 + 1), |code| code.set(R3, 0));
        code.alu(Alu::ShiftLeft, R1, 16).alu(Alu::Or, R1, R3).store((Frame, SUMS_KEY.1 + 1), R1).set(R1, R8);
        if !self.is_by_thread {
            code.alu(Alu::ShiftRight, R1, 32).alu(Alu::ShiftLeft, R1, 32);
        }
        code.store(SUMS_KEY, R1)
    }

    fn notice_if_new<'a>(&self, code: &'a mut Assembler) -> &'a mut Assembler {
        let array = &self.control.descriptor;
        code.load(R1, SLOT).unless((R1, Test::Above, SLOTS as i32 - 1), |code| {
            code.alu(Alu::ShiftLeft, R1, 3)
                .map_word(R2, array, control::RENEWS)
                .alu(Alu::Add, R2, R1)
                .load(R2, (R2, 0));
            code.unless((R2, Test::Equal, 0), |code| code.store((R7, thread::STAGE), Stage::New as i32))
        });
        code.load(R1, (R7, thread::STAGE)).unless((R1, Test::Differs, Stage::New as i32), |code| {
            code.set(R1, R8).alu(Alu::And, R1, control::NOTICE_PLACES as i32 - 1).alu(Alu::ShiftLeft, R1, 3);
            code.map_word(R2, array, control::NOTICES).alu(Alu::Add, R2, R1).store((R2, 0), R8);
            code.store((R7, thread::STAGE), Stage::Known as i32)
        })
    }

    /// The time is in R9. This is `histogram::bucket`.
    fn add_to_histogram<'a>(code: &'a mut Assembler, histograms: &OwnedFd) -> &'a mut Assembler {
        code.load(R1, SLOT).require((R1, Test::Below, SLOTS as i32));
        with_key(code, Helper::MapLookup, histograms, SLOT).require((R0, Test::Differs, 0)).set(R1, 0);
        for shift in [32, 16, 8, 4, 2, 1] {
            code.set(R2, R9).alu(Alu::ShiftRight, R2, shift);
            code.unless((R2, Test::Below, STEPS as i32), |code| {
                code.set(R9, R2).alu(Alu::Add, R1, shift * STEPS as i32)
            });
        }
        code.alu(Alu::Add, R1, R9).unless((R1, Test::Below, BUCKETS as i32), |code| code.set(R1, BUCKETS as i32 - 1));
        code.alu(Alu::ShiftLeft, R1, 3).alu(Alu::Add, R0, R1).set(R1, 1).add_atomically((R0, 0), R1)
    }

    pub fn sys_exit(&self) -> Vec<u64> {
        let code = &mut Assembler::default();
        self.find_thread(begin(code), THREAD_KEY).require((R0, Test::Differs, 0)).set(R7, R0);
        if self.histograms.is_some() {
            code.call(Helper::Now).set(R9, R0).load(R1, (R7, thread::ENTERED_NS)).alu(Alu::Sub, R9, R1);
        }
        // A new thread returns from a call that it never entered, and so does one that seccomp has stopped.
        code.load(R1, (R7, thread::CALL)).require((R1, Test::Differs, 0)).store((R7, thread::CALL), 0);
        code.load(R2, (R7, thread::STAGE)).require((R2, Test::Differs, Stage::Dormant as i32));
        code.alu(Alu::ShiftRight, R1, 1).store(SLOT, R1).load(R2, (R6, self.fields[1]));
        self.notice_if_new(self.make_sums_key(code));
        code.map_word(R6, &self.control.descriptor, 0).load(R1, (R6, control::IS_OVER as i16));
        code.require((R1, Test::Equal, 0)).load(R6, (R6, control::TURN as i16));
        for (turn, sums) in (0..).zip(&self.sums) {
            code.unless((R6, Test::Differs, turn), |code| {
                self.find_or_add(code, &sums.descriptor, SUMS_KEY).set(R1, 1).add_atomically((R0, 0), R1);
                if self.histograms.is_some() {
                    code.add_atomically((R0, 1), R9).load(R1, (R7, thread::OFF_CPU_NS));
                    code.unless((R1, Test::Equal, 0), |code| code.add_atomically((R0, 2), R1));
                }
                code
            });
        }
        self.histograms.iter().fold(code, |code, array| Maps::add_to_histogram(code, &array.descriptor)).finish()
    }

    /// It runs in the thread that leaves. The third argument is the one that comes.
    pub fn sched_switch(&self) -> Vec<u64> {
        let code = &mut Assembler::default();
        self.find_thread(begin(code), THREAD_KEY);
        code.unless((R0, Test::Equal, 0), |code| {
            code.set(R7, R0).call(Helper::Now).store((R7, thread::LEFT_CPU_NS), R0)
        });
        read_task(code.load(R3, (R6, 2)), self.offsets.thread, OTHER_KEY);
        self.find_thread(code, OTHER_KEY).require((R0, Test::Differs, 0)).set(R7, R0);
        code.load(R9, (R7, thread::LEFT_CPU_NS)).require((R9, Test::Differs, 0)).call(Helper::Now).alu(
            Alu::Sub,
            R0,
            R9,
        );
        code.add_atomically((R7, thread::OFF_CPU_NS), R0).finish()
    }

    /// It runs in the parent. The second argument is the child.
    pub fn sched_process_fork(&self) -> Vec<u64> {
        let (code, threads) = (&mut Assembler::default(), &self.threads.descriptor);
        read_task(begin(code).load(R3, (R6, 1)), self.offsets.thread, OTHER_KEY);
        // The child's number may be that of a thread which ended just before it was listed.
        self.find_thread(code, THREAD_KEY)
            .unless((R0, Test::Differs, 0), |code| with_key(code, Helper::MapDelete, threads, OTHER_KEY).exit());
        clear_fresh(code).load(R1, (R0, thread::STAGE));
        code.unless((R1, Test::Differs, Stage::Dormant as i32), |code| {
            code.store((Frame, FRESH.1 + thread::STAGE), R1)
        });
        with_key(code.address(R3, FRESH).set(R4, 0), Helper::MapUpdate, threads, OTHER_KEY);
        self.count_one(code.require((R0, Test::Differs, 0)), control::LOST_THREADS).finish()
    }

    /// A thread that runs a program takes its process's number. The second argument is the one that it had.
    pub fn sched_process_exec(&self) -> Vec<u64> {
        let (code, threads) = (&mut Assembler::default(), &self.threads.descriptor);
        begin(code).load(R9, (R6, 1)).alu(Alu::Move32, R9, R9).store(OTHER_KEY, R9);
        self.find_thread(code, OTHER_KEY).require((R0, Test::Differs, 0)).store((R0, thread::STAGE), Stage::New as i32);
        code.load(R1, THREAD_KEY).require((R1, Test::Differs, R9));
        with_key(code.set(R3, R0).set(R4, 0), Helper::MapUpdate, threads, THREAD_KEY);
        with_key(code, Helper::MapDelete, threads, OTHER_KEY).finish()
    }

    pub fn sched_process_exit(&self) -> Vec<u64> {
        with_key(begin(&mut Assembler::default()), Helper::MapDelete, &self.threads.descriptor, THREAD_KEY).finish()
    }
}

//! Counting in BPF maps. No call leaves the kernel, so none is lost however fast they come.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use systoll_linux::bpf::{self, HashMap, Hook, Program, SharedArray};
use systoll_linux::perf::Record;

use super::histogram::BUCKETS;
use super::programs::{Gate, Maps, Offsets, Stage, control, thread};
use super::{Call, Counted, Histogram, Key, Listener, PERIOD, SLOTS, Sums, Wanted};
use crate::ordered_events::Round;
use crate::scope::Scope;
use crate::session::Consumer;
use crate::{overhead, procfs};

const MOST_THREADS: usize = 1 << 16;
/// In one period, for each process, call and errno.
const MOST_SUMS: usize = 1 << 15;
const MOST_LISTINGS: usize = 10;
/// By then, a program that had chosen a map has done with it.
const TIME_TO_LEAVE: Duration = Duration::from_millis(20);

/// Programs that count a scope's calls. The records that it is given tell it only of starts and ends.
pub struct KernelCounter<'a> {
    maps: Maps,
    /// For a call's entry, and its exit.
    hooks: [Program; 2],
    hook_links: Vec<OwnedFd>,
    /// These follow the threads as they start, end and sleep.
    followers: Vec<Program>,
    _follower_links: Vec<OwnedFd>,
    listener: &'a mut dyn Listener,
    last_turn: Instant,
    failure: Option<io::Error>,
}

impl<'a> KernelCounter<'a> {
    /// Nothing is counted yet. The error says why this machine does not allow it.
    pub fn load(scope: &Scope, wanted: Wanted, listener: &'a mut dyn Listener) -> anyhow::Result<KernelCounter<'a>> {
        ensure!(procfs::is_in_first_pid_namespace(), "BPF does not know the threads' numbers inside a PID namespace");
        let offsets = Offsets::of_this_kernel()?;
        let maps = KernelCounter::make_maps(scope, wanted, offsets).context("the kernel refuses BPF's maps")?;
        let load = |hook, code: Vec<u64>| Program::load(hook, &code).context("the kernel refuses the BPF programs");
        // On a raw tracepoint, Linux 7 may preempt a program, and then passes it over until it has finished.
        let [entry, exit] = wanted.tracepoints.ids.map(Hook::Event);
        let hooks = [load(entry, maps.sys_enter())?, load(exit, maps.sys_exit())?];
        let mut followers = vec![
            load(Hook::Raw(c"sched_process_exit"), maps.sched_process_exit())?,
            load(Hook::Raw(c"sched_process_exec"), maps.sched_process_exec())?,
            load(Hook::Raw(c"sched_process_fork"), maps.sched_process_fork())?,
        ];
        followers.extend(wanted.times.then(|| load(Hook::Raw(c"sched_switch"), maps.sched_switch())).transpose()?);
        let links: io::Result<_> = followers.iter().map(Program::attach).collect();
        let counter = KernelCounter {
            maps,
            hooks,
            hook_links: Vec::new(),
            followers,
            _follower_links: links.context("the kernel refuses BPF on its tracepoints")?,
            listener,
            last_turn: Instant::now(),
            failure: None,
        };
        counter.list_threads(scope).context("cannot list the threads for BPF")?;
        Ok(counter)
    }

    fn make_maps(scope: &Scope, wanted: Wanted, offsets: Offsets) -> io::Result<Maps> {
        let control = SharedArray::new(1, control::WORDS)?;
        for slot in 0..SLOTS {
            let Call { is_32_bit, number } = Call::in_slot(slot as u64);
            let renews = wanted.renewing[usize::from(is_32_bit)].contains(number);
            control.words()[control::RENEWS + slot].store(renews.into(), Relaxed);
        }
        let sums = [HashMap::new(MOST_SUMS)?, HashMap::new(MOST_SUMS)?];
        // Linux 5.5 has all but this.
        sums[0].take_all()?;
        Ok(Maps {
            threads: HashMap::new(MOST_THREADS)?,
            sums,
            control,
            histograms: wanted.times.then(|| SharedArray::new(SLOTS, BUCKETS)).transpose()?,
            gate: match scope {
                Scope::Machine => Gate::Everyone,
                Scope::Cgroup(cgroup) if cgroup.is_v2() => Gate::Cgroup(bpf::cgroup_map(&File::open(&cgroup.folder)?)?),
                _ => Gate::Listed,
            },
            is_by_thread: wanted.threads,
            offsets,
            fields: [wanted.tracepoints.numbers[0], wanted.tracepoints.result].map(|field| field.offset as i16 / 8),
        })
    }

    fn list_threads(&self, scope: &Scope) -> io::Result<()> {
        let list = |threads: &[i32], stage: Stage| {
            let mut state = [0; thread::WORDS];
            state[thread::STAGE as usize] = stage as u64;
            self.maps.threads.insert_all(&Vec::from_iter(threads.iter().map(|thread| [*thread as u64])), state)
        };
        if scope.is_command() {
            return list(&[overhead::this_thread()], Stage::Dormant);
        }
        // The children of a listed thread list themselves, so only those born before their parent was listed are left.
        let mut listed = BTreeSet::new();
        for _ in (0..MOST_LISTINGS).filter(|_| matches!(self.maps.gate, Gate::Listed)) {
            let new = Vec::from_iter(scope.threads().into_iter().filter(|thread| listed.insert(*thread)));
            if new.is_empty() {
                break;
            }
            list(&new, Stage::New)?;
        }
        Ok(())
    }

    /// Hook it before the entry, so that no call is entered and then overlooked.
    pub fn hook_exit(&mut self) -> io::Result<()> {
        self.hooks[1].attach().map(|link| self.hook_links.push(link))
    }

    pub fn hook_entry(&mut self) -> io::Result<()> {
        self.hooks[0].attach().map(|link| self.hook_links.push(link))
    }

    /// Hands over the map that has been at rest, and has the programs fill it next.
    fn turn(&mut self) {
        let turn = &self.maps.control.words()[control::TURN];
        let resting = 1 - turn.load(Relaxed);
        let entries = self.maps.sums[resting as usize].take_all().unwrap_or_else(|error| {
            self.failure = Some(error);
            Vec::new()
        });
        turn.store(resting, Relaxed);
        self.last_turn = Instant::now();
        let decoded = |([task, result], [count, total_ns, off_cpu_ns]): ([u64; 2], [u64; 3])| {
            let (pid, thread, call) = ((task >> 32) as u32, task as u32, Call::in_slot(result >> 16));
            (Key { pid, thread, call, errno: result as u16 }, Sums { count, total_ns, off_cpu_ns })
        };
        self.listener.take(entries.into_iter().map(decoded).collect());
    }

    pub fn finish(self) -> anyhow::Result<Counted> {
        self.failure.map_or(Ok(()), Err).context("cannot read the counts from BPF")?;
        let words = self.maps.histograms.iter().flat_map(|array| array.words().chunks(BUCKETS));
        let histograms = words.map(|words| Histogram(words.iter().map(|word| word.load(Relaxed)).collect()));
        let used = (0..).map(Call::in_slot).zip(histograms).filter(|(_, it)| it.0.iter().any(|count| *count > 0));
        let [lost_calls, lost_threads] =
            [control::LOST_CALLS, control::LOST_THREADS].map(|word| self.maps.control.words()[word].load(Relaxed));
        let lost_calls = lost_calls + self.hooks.iter().map(Program::misses).max().unwrap_or(0);
        let lost_threads = lost_threads + self.followers[1..3].iter().map(Program::misses).sum::<u64>();
        Ok(Counted { histograms: used.collect(), lost_calls, lost_threads })
    }
}

impl Consumer for KernelCounter<'_> {
    fn consume(&mut self, record: Record<'_>) {
        super::tell_of_tasks(&record, self.listener);
    }

    fn tick(&mut self) {
        for notice in self.maps.control.words()[control::NOTICES..].iter().filter(|word| word.load(Relaxed) != 0) {
            let task = notice.swap(0, Relaxed);
            self.listener.announce((task >> 32) as u32, task as u32);
        }
        self.listener.tick();
        if self.last_turn.elapsed() >= PERIOD {
            self.turn();
        }
    }

    fn drained(&mut self, round: Round) {
        if round == Round::Last {
            self.maps.control.words()[control::IS_OVER].store(1, Relaxed);
            std::thread::sleep(TIME_TO_LEAVE);
            self.tick();
            self.turn();
            self.turn();
        }
    }
}

//! Counting from perf events, of which each call sends two.

use std::time::Instant;

use rustc_hash::FxHashMap;
use systoll_linux::perf::{Record, Source, Switch, Totals};

use super::{Call, Counted, Key, Listener, MOST_ERRNO, PERIOD, SLOTS, Sums, Tracepoints, Wanted};
use crate::ordered_events::{OrderedEvents, Round};
use crate::session::Consumer;

#[derive(Clone, Copy)]
enum Event {
    Entered(Call),
    Returned(Call, i64),
    Switched(Switch),
    Ended,
    Lost,
}

#[derive(Default)]
struct Thread {
    is_known: bool,
    /// With when it was entered.
    call: Option<(Call, u64)>,
    left_cpu_ns: Option<u64>,
    off_cpu_ns: u64,
}

/// What pairs each call's entry with its return.
pub struct RingCounter<'a> {
    /// The entry's tracepoint, the exit's, and for times the switches.
    pub sources: Vec<Source>,
    wanted: Wanted,
    listener: &'a mut dyn Listener,
    ordered: OrderedEvents<([u32; 2], Event)>,
    threads: FxHashMap<u32, Thread>,
    sums: FxHashMap<Key, Sums>,
    last_turn: Instant,
    returns: u64,
    counted: Counted,
}

impl<'a> RingCounter<'a> {
    pub fn new(wanted: Wanted, listener: &'a mut dyn Listener) -> RingCounter<'a> {
        let hooks = wanted.tracepoints.ids.map(|id| Source::SyscallTracepoint { id });
        let sources = hooks.into_iter().chain(wanted.times.then_some(Source::Switches)).collect();
        let (ordered, threads, sums, counted) = Default::default();
        RingCounter {
            sources,
            wanted,
            listener,
            ordered,
            threads,
            sums,
            last_turn: Instant::now(),
            returns: 0,
            counted,
        }
    }

    fn count(&mut self, now_ns: u64, [pid, id]: [u32; 2], returning: Call, result: i64) {
        let renews = |call: Call| self.wanted.renewing[usize::from(call.is_32_bit)].contains(call.number);
        let thread = self.threads.entry(id).or_default();
        // The events start within a command's execve, and a thread that runs a program may change its number.
        // By then its registers are the new program's, and say nothing of the ABI.
        let is_exec = |call: &Call| self.wanted.execs[usize::from(call.is_32_bit)].contains(call.number);
        let exec = [false, true].map(|is_32_bit| Call { is_32_bit, ..returning }).into_iter().find(is_exec);
        let exec = exec.filter(|_| !thread.is_known && result == 0).map(|call| (call, now_ns));
        let Some((call, entered_ns)) = thread.call.take().or(exec) else { return };
        if !std::mem::replace(&mut thread.is_known, true) || renews(call) {
            self.listener.announce(pid, id);
        }
        let mut sums = Sums { count: 1, ..Sums::default() };
        if self.wanted.times {
            (sums.total_ns, sums.off_cpu_ns) = (now_ns.saturating_sub(entered_ns), thread.off_cpu_ns);
            if (call.number as usize) < SLOTS / 2 {
                self.counted.histograms.entry(call).or_default().add(sums.total_ns);
            }
        }
        let errno = Some(result.wrapping_neg() as u64).filter(|errno| *errno <= MOST_ERRNO).unwrap_or(0) as u16;
        let thread = if self.wanted.threads { id } else { 0 };
        self.sums.entry(Key { pid, thread, call, errno }).or_default().add(sums);
    }

    fn take(&mut self, now_ns: u64, task @ [_, id]: [u32; 2], event: Event) {
        match event {
            Event::Entered(call) => {
                let thread = self.threads.entry(id).or_default();
                (thread.call, thread.off_cpu_ns) = (Some((call, now_ns)), 0);
            }
            Event::Returned(call, result) => self.count(now_ns, task, call, result),
            Event::Switched(switch) => {
                let Some(thread) = self.threads.get_mut(&id) else { return };
                let left_ns = std::mem::replace(&mut thread.left_cpu_ns, (switch != Switch::In).then_some(now_ns));
                thread.off_cpu_ns += left_ns.filter(|_| switch == Switch::In).map_or(0, |ns| now_ns.saturating_sub(ns));
            }
            Event::Ended => drop(self.threads.remove(&id)),
            // A later call's return would pass for that of an open one.
            Event::Lost => self.threads.values_mut().for_each(|thread| thread.call = None),
        }
    }

    fn turn(&mut self) {
        self.listener.take(self.sums.drain().collect());
        self.last_turn = Instant::now();
    }

    /// The tracepoint's own count says how many returns found no room.
    pub fn finish(self, totals: &Totals) -> Counted {
        Counted { lost_calls: totals.counts[1].saturating_sub(self.returns), ..self.counted }
    }
}

impl Consumer for RingCounter<'_> {
    fn consume(&mut self, record: Record<'_>) {
        super::tell_of_tasks(&record, self.listener);
        let (time_ns, task, event) = match record {
            Record::Sample(sample) => {
                let Tracepoints { numbers, result, .. } = self.wanted.tracepoints;
                let Some(number) = numbers.get(sample.source).and_then(|it| it.read(sample.data)) else { return };
                let call = Call { is_32_bit: sample.is_32_bit, number: number as u32 };
                let result = result.read(sample.data).filter(|_| sample.source == 1);
                self.returns += u64::from(result.is_some());
                let event = result.map_or(Event::Entered(call), |result| Event::Returned(call, result as i64));
                (sample.time_ns, [sample.pid, sample.thread], event)
            }
            Record::Switched { pid, thread, switch, time_ns } => (time_ns, [pid, thread], Event::Switched(switch)),
            Record::Exited { pid, thread, time_ns } => (time_ns, [pid, thread], Event::Ended),
            Record::Lost { time_ns, .. } => (time_ns, [0; 2], Event::Lost),
            _ => return,
        };
        self.ordered.push(time_ns, (task, event));
    }

    fn tick(&mut self) {
        self.listener.tick();
        if self.last_turn.elapsed() >= PERIOD {
            self.turn();
        }
    }

    fn drained(&mut self, round: Round) {
        for (time_ns, (task, event)) in self.ordered.take(round) {
            self.take(time_ns, task, event);
        }
        if round == Round::Last {
            self.listener.tick();
            self.turn();
        }
    }
}

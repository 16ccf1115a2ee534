//! Pairing entries with returns, thread by thread. In user space the stack pointer says which belong together, so
//! recursion, tail calls, exceptions and `longjmp` cannot mix them up.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use systoll_linux::perf::Record;
use systoll_stats::Latencies;
use systoll_trace::ordered_events::{OrderedEvents, Round};
use systoll_trace::probes::{ProbeRole, ProbedFunction, ReturnMethod, roles};
use systoll_trace::session::Consumer;
use systoll_trace::split::{By, Split};

use crate::call_times::CallTimes;

/// A return probe fires after the return address has left the stack.
const RETURN_ADDRESS_BYTES: u64 = 8;
const MOST_OPEN_CALLS: usize = 1 << 16;

/// What probes of one kind cost, timed on a function that does nothing.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Overhead {
    /// The median time that an empty function seems to take.
    pub floor_ns: u64,
    /// From the 10th to the 90th percentile of that.
    pub spread_ns: u64,
    /// How much longer the caller waits.
    pub call_ns: u64,
}

/// The calls of one function so far.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub calls: u64,
    /// Made while another call of the same function was open in the thread.
    pub recursive_calls: u64,
    pub raw: Latencies,
    pub corrected: Latencies,
    pub tasks: Split<CallTimes>,
}

#[derive(Clone, Copy)]
enum Event {
    Hit { task: [u32; 2], probe: usize, stack: Option<u64> },
    Ended { thread: u32 },
    Lost,
}

struct Call {
    function: usize,
    stack: Option<u64>,
    entered_ns: u64,
    /// The thread's, just after the entry.
    probes_ns: u64,
}

#[derive(Default)]
struct Thread {
    open: Vec<Call>,
    /// What all its hits have cost.
    probes_ns: u64,
}

/// What pairs the hits of probes into calls.
#[derive(Default)]
pub struct Calls<'a> {
    roles: Vec<ProbeRole>,
    pub functions: &'a [ProbedFunction],
    pub overheads: &'a [Overhead],
    ordered: OrderedEvents<Event>,
    threads: FxHashMap<u32, Thread>,
    pub tallies: Vec<Tally>,
    pub probes_ns: u64,
    pub hits: u64,
    /// How many threads and processes were started.
    pub forks: u64,
    /// The processes that were there from the start.
    pub first_processes: Vec<i32>,
    /// Whether any other process has started a thread or a process.
    pub has_nested_forks: bool,
}

impl<'a> Calls<'a> {
    /// There is an overhead for each function.
    pub fn new(functions: &'a [ProbedFunction], overheads: &'a [Overhead], by: Option<By>) -> Calls<'a> {
        let tally = Tally { tasks: Split::new(by), ..Tally::default() };
        let roles = roles(functions).into_iter().map(|probe| probe.1).collect();
        Calls { roles, functions, overheads, tallies: vec![tally; functions.len()], ..Calls::default() }
    }

    fn hit(&mut self, now_ns: u64, [pid, id]: [u32; 2], probe: usize, stack: Option<u64>) {
        let (thread, role) = (self.threads.entry(id).or_default(), &self.roles[probe]);
        let (owners, popped_bytes) = match role {
            ProbeRole::Entry(function) => (std::slice::from_ref(function), 0),
            ProbeRole::ReturnProbe(function) => (std::slice::from_ref(function), RETURN_ADDRESS_BYTES),
            ProbeRole::Return(functions) => (&functions[..], 0),
        };
        let probed = &self.functions[owners[0]];
        let is_timed = probed.return_method != ReturnMethod::NotTimed;
        let stack = stack.filter(|_| probed.first_instruction.is_some());
        if let Some(stack) = stack {
            // Whatever lies deeper was left without a return.
            while thread.open.pop_if(|call| call.stack.is_none_or(|at| at + popped_bytes < stack)).is_some() {}
        }
        let level =
            thread.open.iter().rev().take_while(|call| stack.is_none_or(|stack| call.stack <= Some(stack))).count();
        let level = thread.open.len() - level;
        let find = |open: &[Call], function| {
            open[level..].iter().rposition(|call| call.function == function).map(|at| level + at)
        };
        let cost_ns = self.overheads[owners[0]].call_ns / if is_timed { 2 } else { 1 };
        if let ProbeRole::Entry(function) = *role {
            let same = find(&thread.open, function).filter(|_| stack.is_some());
            if same.is_none() || !probed.loops_to_start {
                thread.open.truncate(same.unwrap_or(usize::MAX));
                self.tallies[function].calls += 1;
                self.tallies[function].tasks.of(pid, id).calls += 1;
                self.tallies[function].recursive_calls +=
                    u64::from(thread.open.iter().rev().any(|call| call.function == function));
                if is_timed && thread.open.len() < MOST_OPEN_CALLS {
                    let probes_ns = thread.probes_ns + cost_ns;
                    thread.open.push(Call { function, stack, entered_ns: now_ns, probes_ns });
                }
            }
        } else {
            for function in owners {
                let Some(call) = find(&thread.open, *function).map(|at| thread.open.remove(at)) else { continue };
                let raw_ns = now_ns.saturating_sub(call.entered_ns);
                let overhead_ns = self.overheads[*function].floor_ns + (thread.probes_ns - call.probes_ns);
                self.tallies[*function].raw.add(raw_ns);
                self.tallies[*function].corrected.add(raw_ns.saturating_sub(overhead_ns));
                self.tallies[*function].tasks.of(pid, id).add_time(raw_ns.saturating_sub(overhead_ns));
            }
        }
        thread.probes_ns += cost_ns;
        self.probes_ns += cost_ns;
    }
}

impl Consumer for Calls<'_> {
    fn consume(&mut self, record: Record<'_>) {
        match record {
            Record::Sample(sample) => {
                let stack = sample.registers.map(|registers| registers.stack);
                self.ordered.push(
                    sample.time_ns,
                    Event::Hit { task: [sample.pid, sample.thread], probe: sample.source, stack },
                );
                self.hits += 1;
            }
            Record::Exited { thread, time_ns, .. } => self.ordered.push(time_ns, Event::Ended { thread }),
            Record::Lost { time_ns, .. } => self.ordered.push(time_ns, Event::Lost),
            Record::Forked { parent, .. } => {
                self.forks += 1;
                self.has_nested_forks |= !self.first_processes.contains(&(parent as i32));
            }
            _ => {}
        }
    }

    fn drained(&mut self, round: Round) {
        for (time_ns, event) in self.ordered.take(round) {
            match event {
                Event::Hit { task, probe, stack } => self.hit(time_ns, task, probe, stack),
                Event::Ended { thread } => drop(self.threads.remove(&thread)),
                // An open call's return may be gone, and a later call's would pass for it.
                Event::Lost => self.threads.clear(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use systoll_trace::probes::ProbePoint;

    /// Probe 0 is the entry, and probe 1 the return. An empty call reads 10 ns, and costs 40.
    fn tally(hits: &[(u64, u32, usize, u64)]) -> Tally {
        let first_instruction = Some(systoll_linux::empty_functions::FirstInstruction::Stepped);
        let returns = vec![ProbePoint::Kernel(String::new())];
        let function = ProbedFunction {
            return_method: ReturnMethod::ReturnInstructions,
            returns,
            first_instruction,
            ..ProbedFunction::in_kernel("f", false)
        };
        let (functions, overheads) = ([function], [Overhead { floor_ns: 10, call_ns: 40, spread_ns: 0 }]);
        let mut calls = Calls::new(&functions, &overheads, None);
        hits.iter().for_each(|(ns, thread, probe, stack)| calls.hit(*ns, [1, *thread], *probe, Some(*stack)));
        calls.tallies.remove(0)
    }

    fn times(tally: &Tally) -> (u64, u64, u64, u64) {
        (tally.calls, tally.corrected.count(), tally.corrected.quantile_ns(0.0), tally.corrected.quantile_ns(1.0))
    }

    #[test]
    fn an_inner_calls_probes_are_taken_out_of_the_outer_one() {
        let nested = tally(&[(0, 1, 0, 900), (100, 1, 0, 800), (130, 1, 1, 800), (500, 1, 1, 900)]);
        assert_eq!((times(&nested), nested.recursive_calls), ((2, 2, 20, 450), 1));
    }

    #[test]
    fn threads_and_calls_that_never_return_do_not_mix() {
        assert_eq!(times(&tally(&[(0, 1, 0, 900), (5, 2, 0, 900), (30, 1, 1, 900), (105, 2, 1, 900)])), (2, 2, 20, 90));
        assert_eq!(times(&tally(&[(0, 1, 0, 900), (1000, 1, 0, 900), (1030, 1, 1, 900)])), (2, 1, 20, 20));
        assert_eq!(times(&tally(&[(0, 1, 0, 900), (10, 1, 0, 800), (130, 1, 1, 900)])), (2, 1, 100, 100));
        assert_eq!(times(&tally(&[(0, 1, 0, 900), (10, 1, 1, 700), (130, 1, 1, 900)])), (1, 1, 100, 100));
    }
}

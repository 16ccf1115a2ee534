//! Taking stacks, and turning them into shares.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use systoll_formats::kallsyms::{Symbols, plain_name};
use systoll_linux::perf::{Record, Source, Stacks};
use systoll_trace::procfs;
use systoll_trace::sampling::{self, SampleLoss, Tally};
use systoll_trace::scope::Scope;
use systoll_trace::session::Consumer;

use super::parts::{Part, classify};
use super::{Function, PartTime, SampledBy, Why};

/// A prime, to stay out of step with the tick.
const HERTZ: u64 = 3989;
const MOST_FUNCTIONS: usize = 200;
/// Whether threads wait for the backlog is polled so often, and for so many at a time.
const POLL_EVERY: Duration = Duration::from_millis(50);
const THREADS_PER_POLL: usize = 32;
const POLLS_PER_LISTING: usize = 20;

/// The better source first.
pub fn sources() -> [Source; 2] {
    sampling::sources(HERTZ, Stacks::Kernel)
}

/// The kernel's stacks as they are sampled, each with its count.
pub struct Sampler {
    source: Source,
    stacks: HashMap<Vec<u64>, Tally>,
    loss: SampleLoss,
    waits: Option<BacklogWaits>,
}

/// A thread that waits for the backlog gives no samples, so this asks where the threads sleep.
struct BacklogWaits {
    scope: Scope,
    threads: Vec<i32>,
    last_poll: Instant,
    /// For each poll, how many of all the threads it suggests were waiting.
    polls: Vec<f64>,
}

impl BacklogWaits {
    fn poll(&mut self) {
        if self.polls.len().is_multiple_of(POLLS_PER_LISTING) {
            self.threads = match self.scope {
                // It is among our own descendants.
                Scope::Command(_) => {
                    let processes = procfs::processes_under(std::process::id() as i32);
                    processes.into_iter().skip(1).flat_map(procfs::threads_of).collect()
                }
                _ => self.scope.threads(),
            };
        }
        let asked = self.threads.len().min(THREADS_PER_POLL);
        self.threads.rotate_left(asked);
        let places = self.threads[..asked].iter().filter_map(|thread| procfs::text(*thread, "wchan"));
        let waiting = places.filter(|place| place.starts_with("audit_log_start")).count();
        self.polls.push((waiting * self.threads.len()) as f64 / asked.max(1) as f64);
        self.last_poll = Instant::now();
    }
}

impl Consumer for Sampler {
    fn consume(&mut self, record: Record<'_>) {
        match record {
            Record::Sample(sample) => {
                let tally = self.stacks.entry(sample.kernel_stack().collect()).or_default();
                tally.add(Tally { samples: 1.0, weight: sample.weight as f64 });
            }
            other => self.loss.consume(&other),
        }
    }

    fn tick(&mut self) {
        self.waits.iter_mut().filter(|waits| waits.last_poll.elapsed() >= POLL_EVERY).for_each(BacklogWaits::poll);
    }
}

impl Sampler {
    /// With a scope, it also looks for waits.
    pub fn new(source: Source, scope: Option<Scope>) -> Sampler {
        let waits = scope.map(|scope| BacklogWaits {
            scope,
            threads: Vec::new(),
            last_poll: Instant::now(),
            polls: Vec::new(),
        });
        Sampler { source, stacks: HashMap::new(), loss: SampleLoss::default(), waits }
    }

    /// How many threads wait for the backlog, on average.
    pub fn waiting_threads(&self) -> f64 {
        self.waits.as_ref().map_or(0.0, |waits| waits.polls.iter().sum::<f64>() / waits.polls.len().max(1) as f64)
    }

    fn by_function<'a>(&self, symbols: Option<&'a Symbols>) -> BTreeMap<(Part, Option<&'a str>), Tally> {
        let mut functions: BTreeMap<_, Tally> = BTreeMap::new();
        for (stack, tally) in &self.stacks {
            // A return address may lie just past its function's end.
            let name =
                |(depth, address): (usize, &u64)| symbols?.name_at(address - u64::from(depth > 0)).map(plain_name);
            let names: Vec<&str> = stack.iter().enumerate().filter_map(name).collect();
            let part = if names.is_empty() && !stack.is_empty() { Part::UnknownKernel } else { classify(&names) };
            functions.entry((part, names.first().copied())).or_default().add(*tally);
        }
        // A compiled filter has no symbol, and the kernel cannot always unwind out of it.
        if functions.keys().any(|key| key.0 == Part::Seccomp)
            && let Some(unnamed) = functions.remove(&(Part::UnknownKernel, None))
        {
            functions.insert((Part::Seccomp, None), unnamed);
        }
        functions
    }

    /// Shares out the running time, and adds the waiting time. `user_part` is what samples in user space stand for.
    pub fn fill_in(&self, why: &mut Why, symbols: Option<&Symbols>, times_ns: [f64; 2], user_part: Part) {
        let [running_ns, waiting_ns] = times_ns;
        let mut all = Tally::default();
        self.stacks.values().for_each(|tally| all.add(*tally));
        let ns = |tally: Tally| running_ns * tally.weight / all.weight;
        let mut parts: BTreeMap<Part, Tally> = BTreeMap::new();
        for ((part, name), tally) in self.by_function(symbols) {
            parts.entry(if part == Part::User { user_part } else { part }).or_default().add(tally);
            let (samples, ns) = (tally.samples as u64, ns(tally));
            why.functions.extend(name.map(|name| Function { name: name.to_owned(), part, samples, ns }));
        }
        why.functions.sort_by(|a, b| b.ns.total_cmp(&a.ns));
        why.functions.truncate(MOST_FUNCTIONS);

        let total_ns = running_ns + waiting_ns;
        let times = parts.into_iter().map(|(part, tally)| (part, tally.samples as u64, ns(tally)));
        let times = times.chain((waiting_ns > 0.0).then_some((Part::AuditBacklog, 0, waiting_ns)));
        why.parts = times.map(|(name, samples, ns)| PartTime { name, samples, ns, share: ns / total_ns }).collect();
        why.parts.sort_by_key(|part| part.name);
        (why.total_ns, why.samples) = (total_ns, all.samples as u64);
        why.sampled_by =
            Some(if matches!(self.source, Source::Timer { .. }) { SampledBy::Timer } else { SampledBy::Cycles });
        why.conclude();
        why.notes.extend(self.notes(all.samples as u64));
    }

    fn notes(&self, samples: u64) -> impl Iterator<Item = String> {
        let notes = [
            (matches!(self.source, Source::Timer { .. }), "There is no cycle counter here, so a timer took the samples. It cannot fire while interrupts are off, \
                 which blurs the split: time in entry, exit and spinlocks shows up just after them, some of it in user space.".to_owned()),
            (samples < 1000, format!("Only {samples} samples were taken, so the split is rough. Watch for longer, or under more load.")),
        ];
        notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).chain(self.loss.notes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_little_code_without_a_symbol_does_not_spoil_the_split() {
        for (function, unnamed) in [("__seccomp_filter", Part::Seccomp), ("do_syscall_64", Part::UnknownKernel)] {
            let symbols = Symbols::parse(format!("00001000 t {function}\n")).unwrap();
            let mut sampler = Sampler::new(Source::Timer { hertz: 1, stacks: Stacks::Kernel }, None);
            sampler
                .stacks
                .extend([0x1004, 0x900_0000].map(|address| (vec![address], Tally { samples: 1.0, weight: 1.0 })));
            let mut why = Why::default();
            sampler.fill_in(&mut why, Some(&symbols), [100.0, 0.0], Part::User);
            assert!(why.has_split() && why.ns_of(&[unnamed]) >= 50.0, "{why:?}");
        }
    }
}

//! Taking stacks, and turning them into shares.

use std::collections::{BTreeMap, HashMap};

use systoll_formats::kallsyms::{Symbols, plain_name};
use systoll_linux::perf::{Record, Recorder, Sample, Source, Stacks};
use systoll_trace::sampling::{self, SampleLoss, Tally};
use systoll_trace::session::{Consumer, Session};

use super::parts::{Part, classify};
use super::{Function, PartTime, SampledBy, Why};

/// A prime, to stay out of step with the tick.
pub const HERTZ: u64 = 3989;
/// Of the CPU time. Less is lost in the noise of the samples.
const LEAST_UNSAMPLED: f64 = 0.1;
const MOST_FUNCTIONS: usize = 200;

/// The better source first.
pub fn sources(hertz: u64) -> [Source; 2] {
    sampling::sources(hertz, Stacks::Kernel)
}

/// By the better source that the machine has. `first` goes ahead of it in the recorder.
pub fn attach(session: &mut Session<'_>, hertz: u64, first: Option<Source>) -> anyhow::Result<(Source, Recorder)> {
    let [best, other] = sources(hertz);
    let mut attach = |source| Ok((source, session.attach(&Vec::from_iter(first.into_iter().chain([source])))?));
    attach(best).or_else(|_| attach(other))
}

/// Innermost first, as the addresses are. One without a symbol is left out.
pub fn names_of<'a>(stack: &[u64], symbols: Option<&'a Symbols>) -> Vec<&'a str> {
    // A return address may lie just past its function's end.
    let name = |(depth, address): (usize, &u64)| symbols?.name_at(address - u64::from(depth > 0)).map(plain_name);
    stack.iter().enumerate().filter_map(name).collect()
}

/// The kernel's stacks as they are sampled, each with its count.
pub struct Sampler {
    source: Source,
    /// With the key of their task.
    stacks: HashMap<(u32, Vec<u64>), Tally>,
    loss: SampleLoss,
    pub ended_tasks: u64,
}

/// The samples of one stack in one task.
pub struct Found<'a> {
    pub key: u32,
    pub part: Part,
    function: Option<&'a str>,
    pub tally: Tally,
}

impl Consumer for Sampler {
    fn consume(&mut self, record: Record<'_>) {
        match record {
            Record::Sample(sample) => self.take(0, &sample),
            Record::Exited { .. } => self.ended_tasks += 1,
            other => self.loss.consume(&other),
        }
    }
}

impl Sampler {
    pub fn new(source: Source) -> Sampler {
        Sampler { source, stacks: HashMap::new(), loss: SampleLoss::default(), ended_tasks: 0 }
    }

    pub fn take(&mut self, key: u32, sample: &Sample<'_>) {
        let tally = self.stacks.entry((key, sample.kernel_stack().collect())).or_default();
        tally.add(Tally { samples: 1.0, weight: sample.weight as f64 });
    }

    pub fn all(&self) -> Tally {
        let mut all = Tally::default();
        self.stacks.values().for_each(|tally| all.add(*tally));
        all
    }

    pub fn is_timer(&self) -> bool {
        matches!(self.source, Source::Timer { .. })
    }

    /// The part of `cpu_ns` that the samples stand for. A task that ends loses what it ran of a timer's last period.
    /// A busy host costs samples too, but of all tasks alike.
    pub fn covered_ns(&self, cpu_ns: f64) -> f64 {
        let Source::Timer { hertz, .. } = self.source else { return cpu_ns };
        let unsampled_ns = (cpu_ns - self.all().weight).min(self.ended_tasks as f64 * 1e9 / hertz as f64);
        if unsampled_ns > LEAST_UNSAMPLED * cpu_ns { cpu_ns - unsampled_ns } else { cpu_ns }
    }

    pub fn classified<'a>(&self, symbols: Option<&'a Symbols>) -> Vec<Found<'a>> {
        let found = |((key, stack), tally): (&(u32, Vec<u64>), &Tally)| {
            let names = names_of(stack, symbols);
            let part = if names.is_empty() && !stack.is_empty() { Part::UnknownKernel } else { classify(&names) };
            Found { key: *key, part, function: names.first().copied(), tally: *tally }
        };
        let mut all = Vec::from_iter(self.stacks.iter().map(found));
        // A compiled filter has no symbol, and the kernel cannot always unwind out of it.
        if all.iter().any(|found| found.part == Part::Seccomp) {
            all.iter_mut().filter(|found| found.part == Part::UnknownKernel).for_each(|it| it.part = Part::Seccomp);
        }
        all
    }

    /// Shares out the running time, beside any waits that are there. `user_part` is what samples in user space stand for.
    pub fn fill_in(&self, why: &mut Why, symbols: Option<&Symbols>, running_ns: f64, user_part: Part) {
        let (all, mut parts, mut functions) = (self.all(), BTreeMap::<_, Tally>::new(), BTreeMap::<_, Tally>::new());
        for Found { part, function, tally, .. } in self.classified(symbols) {
            parts.entry(if part == Part::User { user_part } else { part }).or_default().add(tally);
            function.into_iter().for_each(|name| functions.entry((part, name)).or_default().add(tally));
        }
        let ns = |tally: Tally| running_ns * tally.weight / all.weight;
        for ((part, name), tally) in functions {
            why.functions.push(Function { name: name.to_owned(), part, samples: tally.samples as u64, ns: ns(tally) });
        }
        why.functions.sort_by(|a, b| b.ns.total_cmp(&a.ns));
        why.functions.truncate(MOST_FUNCTIONS);

        (why.total_ns, why.samples) =
            (running_ns + why.ns_of(&[Part::Unsampled]) + why.waiting_ns(), all.samples as u64);
        let part =
            |(name, tally): (Part, Tally)| PartTime { name, samples: tally.samples as u64, ns: ns(tally), share: 0.0 };
        why.parts.extend(parts.into_iter().map(part));
        why.parts.sort_by_key(|part| (part.name.is_wait(), part.name));
        why.sampled_by = Some(if self.is_timer() { SampledBy::Timer } else { SampledBy::Cycles });
        why.conclude();
        why.notes.extend(self.notes(all.samples as u64));
    }

    fn notes(&self, samples: u64) -> impl Iterator<Item = String> {
        let notes = [
            (self.is_timer(), "There is no cycle counter here, so a timer took the samples. It cannot fire while interrupts are off, \
                 which blurs the split: time in entry, exit and spinlocks shows up just after them, some of it in user space.".to_owned()),
            (samples < 1000, format!("Only {samples} samples were taken, so the split of the CPU time is rough. Watch for longer, or under more load.")),
        ];
        notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).chain(self.loss.notes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tasks_that_end_leave_time_unsampled() {
        let mut sampler = Sampler::new(Source::Timer { hertz: 1000, stacks: Stacks::Kernel });
        sampler.stacks.insert((0, Vec::new()), Tally { samples: 500.0, weight: 5e8 });
        for (ended_tasks, covered_ns) in [(1, 1e9), (200, 8e8), (9000, 5e8)] {
            sampler.ended_tasks = ended_tasks;
            assert_eq!(sampler.covered_ns(1e9), covered_ns);
        }
    }

    #[test]
    fn a_little_code_without_a_symbol_does_not_spoil_the_split() {
        for (function, unnamed) in [("__seccomp_filter", Part::Seccomp), ("do_syscall_64", Part::UnknownKernel)] {
            let symbols = Symbols::parse(format!("00001000 t {function}\n")).unwrap();
            let mut sampler = Sampler::new(Source::Timer { hertz: 1, stacks: Stacks::Kernel });
            sampler
                .stacks
                .extend([0x1004, 0x900_0000].map(|address| ((0, vec![address]), Tally { samples: 1.0, weight: 1.0 })));
            let mut why = Why::default();
            sampler.fill_in(&mut why, Some(&symbols), 100.0, Part::User);
            assert!(why.has_split() && why.ns_of(&[unnamed]) >= 50.0, "{why:?}");
        }
    }
}

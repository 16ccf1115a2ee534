//! What being counted costs a call, timed on a loop of getpid.

use systoll_linux::perf::{Recorder, Subject};
use systoll_measure::flood_guard::FloodGuard;
use systoll_measure::worker::Worker;
use systoll_measure::{Probe, bench, trial};
use systoll_stats::median;
use systoll_trace::calls::{KernelCounter, RingCounter, Wanted};
use systoll_trace::scope::Scope;

use super::CountedBy;
use super::tally::Tally;
use crate::identity::Identity;

const BATCHES: usize = 40;
/// The machine's speed changes from moment to moment, and only ever for the worse.
const ROUNDS: usize = 3;

/// The two costs of a call.
pub struct Overhead {
    /// It lowers a busy workload's rates.
    pub whole_ns: f64,
    /// The hook at the call's entry, which lies inside the time that is read for the call.
    pub hook_ns: f64,
}

impl Overhead {
    /// Where it is most of `cpu_ns_per_call`, its noise would swamp the rest, so it is the best of several timings.
    pub fn time(counted_by: CountedBy, wanted: Wanted, cpu_ns_per_call: Option<f64>) -> anyhow::Result<Overhead> {
        (1..ROUNDS).try_fold(Overhead::time_once(counted_by, wanted)?, |best, _| {
            if cpu_ns_per_call.is_none_or(|ns| best.whole_ns < ns / 3.0) {
                return Ok(best);
            }
            Overhead::time_once(counted_by, wanted).map(|next| if next.whole_ns < best.whole_ns { next } else { best })
        })
    }

    fn time_once(counted_by: CountedBy, wanted: Wanted) -> anyhow::Result<Overhead> {
        let mut worker = Worker::start(bench::choose_cpu(None)?, "/".as_ref(), None)?;
        FloodGuard::new(false).risk_of(Probe::Getpid, &mut worker, "/".as_ref())?.map_or(Ok(()), Err)?;
        let (batch, pid) = (worker.size(Probe::Getpid, trial::BATCH_NS)?.0, worker.pid());
        let mut time = || {
            (0..ROUNDS).try_fold(f64::MAX, |least, _| {
                let samples = worker.time(batch, BATCHES)?;
                anyhow::Ok(least.min(median(&Vec::from_iter(samples.iter().map(|sample| sample.call_ns)))))
            })
        };
        let (plain_ns, mut tally) = (time()?, Tally::new(Identity::unknown(), None));
        let hooked_ns = if counted_by == CountedBy::Bpf {
            let mut counter = KernelCounter::load(&Scope::Processes(vec![pid]), wanted, &mut tally)?;
            counter.hook_entry()?;
            let hook_ns = time()?;
            counter.hook_exit()?;
            [time()?, hook_ns]
        } else {
            let sources = RingCounter::new(wanted, &mut tally).sources;
            let mut under = |sources| {
                let mut recorder = Recorder::open(sources, &Subject::Threads(vec![pid]))?;
                recorder.enable()?;
                time()
            };
            [under(&sources[..])?, under(&sources[..1])?]
        };
        let plain_ns = plain_ns.min(time()?);
        let [whole_ns, hook_ns] = hooked_ns.map(|ns| (ns - plain_ns).max(0.0).round());
        Ok(Overhead { whole_ns, hook_ns: hook_ns.min(whole_ns) })
    }
}

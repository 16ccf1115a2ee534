//! The worker's side.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;

use anyhow::Context;
use systoll_linux::counters::{Counters, Group};
use systoll_linux::helper::Channel;
use systoll_linux::probes::{Loop, control_ns};
use systoll_linux::process;
use systoll_stats::{median, quantile};

use super::protocol::{Batch, CounterValues, NAME, Request, Sample, Start};
use crate::Probe;

/// A figure that only sizes or corrects others is the least, or the median, of so many.
const TRIES: usize = 5;
/// A busy neighbour pauses often enough that the two short controls next to a batch may both miss it.
const CONTROLS_AROUND: usize = 8;

pub fn serve() -> anyhow::Result<()> {
    let Some(mut parent) = Channel::to_parent()? else { return Ok(()) };
    let Some(Start { cpu, account }) = parent.receive()? else { return Ok(()) };
    process::become_helper(NAME)?;
    let pinned = process::pin_to(cpu).with_context(|| format!("cannot run on CPU {cpu}"));
    parent.reply(pinned.and_then(|()| account.map_or(Ok(()), process::become_account).context("cannot give up root")));

    let mut loops = Loops(BTreeMap::new());
    while let Some(request) = parent.receive()? {
        match request {
            Request::Size { probe, batch_ns } => parent.reply(loops.with(probe, |calls| size(calls, probe, batch_ns))),
            Request::Time { batch, batches } => {
                parent.reply(loops.with(batch.probe, |calls| time(calls, batch.calls, batches)))
            }
            Request::Count { batch, batches } => {
                parent.reply(loops.with(batch.probe, |calls| count(calls, batch.calls, batches, cpu)))
            }
            Request::Tails { probe, calls: count } => {
                parent.reply(loops.with(probe, |calls| single_calls(calls, count)))
            }
        }
    }
    Ok(())
}

/// Each is set up when it is first asked for.
struct Loops(BTreeMap<Probe, Loop>);

impl Loops {
    fn with<T>(&mut self, probe: Probe, work: impl FnOnce(&mut Loop) -> io::Result<T>) -> anyhow::Result<T> {
        let calls = match self.0.entry(probe) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(probe.set_up().context("its set-up failed")?),
        };
        work(calls).context("the call failed")
    }
}

fn repeated(tries: usize, calls: &mut Loop, count: u64) -> io::Result<Vec<f64>> {
    (0..tries).map(|_| calls.time_ns(count)).collect()
}

fn size(calls: &mut Loop, probe: Probe, batch_ns: f64) -> io::Result<(Batch, f64)> {
    let mut count = 1;
    loop {
        let took_ns = quantile(&repeated(TRIES, calls, count)?, 0.0).max(1.0);
        if took_ns >= batch_ns / 2.0 || count >= calls.max_calls {
            let sized = ((count as f64 * batch_ns / took_ns) as u64).clamp(1, calls.max_calls);
            return Ok((Batch { probe, calls: sized }, took_ns * sized as f64 / count as f64));
        }
        count *= 2;
    }
}

fn time(calls: &mut Loop, count: u64, batches: usize) -> io::Result<Vec<Sample>> {
    let empty_ns = quantile(&repeated(TRIES, &mut Loop::empty(), count)?, 0.0);
    calls.time_ns((count * batches as u64).div_ceil(10))?;
    let (mut batches_ns, mut controls_ns) = (Vec::with_capacity(batches), Vec::with_capacity(batches + 1));
    controls_ns.push(control_ns());
    for _ in 0..batches {
        batches_ns.push(calls.time_ns(count)?);
        controls_ns.push(control_ns());
    }
    let sample = |(batch, batch_ns): (usize, f64)| Sample {
        call_ns: (batch_ns - empty_ns).max(0.0) / count as f64,
        control_ns: slowest_around(&controls_ns, batch),
    };
    Ok(batches_ns.into_iter().enumerate().map(sample).collect())
}

/// Batch `n` ran between controls `n` and `n + 1`. The first and last batches look further the other way.
fn slowest_around(controls_ns: &[f64], batch: usize) -> f64 {
    let start = (batch + 1).saturating_sub(CONTROLS_AROUND / 2).min(controls_ns.len().saturating_sub(CONTROLS_AROUND));
    controls_ns[start..].iter().take(CONTROLS_AROUND).copied().fold(0.0, f64::max)
}

/// The empty loop is counted too and taken off, and with it the calls that start and stop the counters.
fn count(calls: &mut Loop, count: u64, batches: usize, cpu: usize) -> io::Result<CounterValues> {
    let Counters { groups, missing } = Counters::open(cpu);
    let mut counted = CounterValues { per_call: BTreeMap::new(), running_share: 1.0, missing };
    let readings = |group: &mut Group, calls: &mut Loop, batches: usize| {
        group.count(|group| (0..batches).try_for_each(|_| calls.run_within(count, |run| group.around(run))))
    };
    for mut group in groups {
        readings(&mut group, calls, 1)?;
        let (empty, full) = (readings(&mut group, &mut Loop::empty(), batches)?, readings(&mut group, calls, batches)?);
        for reading in full {
            let Some(empty) = empty.iter().find(|empty| empty.name == reading.name) else { continue };
            let per_call = (reading.count - empty.count).max(0.0) / (count * batches as u64) as f64;
            counted.per_call.insert(reading.name.to_owned(), per_call);
            counted.running_share = counted.running_share.min(reading.running_share);
        }
    }
    Ok(counted)
}

fn single_calls(calls: &mut Loop, count: usize) -> io::Result<Vec<f64>> {
    let clock_ns = median(&repeated(100 * TRIES, &mut Loop::empty(), 1)?);
    Ok(repeated(count, calls, 1)?.into_iter().map(|call_ns| (call_ns - clock_ns).max(0.0)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_pause_of_the_neighbour_is_not_taken_for_quiet() {
        let controls_ns = [[1.0; 2].as_slice(), &[9.0], &[1.0; 7], &[9.0], &[1.0; 8]].concat();
        let quiet: Vec<usize> = (0..18).filter(|batch| slowest_around(&controls_ns, *batch) == 1.0).collect();
        assert_eq!(quiet, [14, 15, 16, 17]);
        assert_eq!(slowest_around(&[1.0, 2.0], 0), 2.0);
    }
}

//! Counting syscalls at the kernel's `sys_enter` tracepoint.

use std::time::Duration;

use anyhow::Context;
use systoll_formats::tracepoint;
use systoll_host::loaded;
use systoll_linux::perf::{Recorder, Source, Subject};
use systoll_measure::flood_guard::FloodGuard;
use systoll_measure::worker::Worker;
use systoll_measure::{Probe, addresses, bench, trial};
use systoll_stats::median;
use systoll_trace::scope::Scope;
use systoll_trace::session::Session;

use super::Bill;
use super::tally::{Sums, Tally};
use crate::identity::Identity;

/// Being counted slows a workload, which lowers its rates.
fn own_cost_ns(source: Source) -> anyhow::Result<f64> {
    const BATCHES: usize = 50;
    let mut worker = Worker::start(bench::choose_cpu(None)?, "/".as_ref(), None)?;
    FloodGuard::new(false).risk_of(Probe::Getpid, &mut worker, "/".as_ref())?.map_or(Ok(()), Err)?;
    let (batch, subject) = (worker.size(Probe::Getpid, trial::BATCH_NS)?.0, Subject::Threads(vec![worker.pid()]));
    let mut time =
        || anyhow::Ok(median(&worker.time(batch, BATCHES)?.iter().map(|sample| sample.call_ns).collect::<Vec<_>>()));
    let plain_ns = time()?;
    let mut recorder = Recorder::open(&[source], &subject)?;
    recorder.enable()?;
    Ok((time()? - plain_ns).max(0.0).round())
}

impl Bill {
    /// It has no prices yet. Without a duration it lasts as long as the command.
    pub fn count(scope: &Scope, duration: Option<Duration>) -> anyhow::Result<Bill> {
        let machine = loaded::running_target().context("this architecture is not supported")?.machine;
        let (id, format) = addresses::tracepoint("raw_syscalls/sys_enter")?;
        let number = tracepoint::field(&format, "id").context("the sys_enter tracepoint has changed its fields")?;
        let fallback = match scope {
            Scope::Process(pid) => Identity::of(*pid),
            Scope::Command(_) => Identity::of(std::process::id() as i32).map(|own| Identity { program: None, ..own }),
            _ => None,
        };
        let (subject, mut tally) =
            (scope.to_string(), Tally::new(number, machine.abis(), fallback.unwrap_or_else(Identity::unknown)));
        let mut session = Session::of(scope).with_remedy("--cgroup misses none");
        let recorder = session.attach(&[Source::SyscallTracepoint { id }])?;
        let stats = session.record(recorder, duration, &mut tally)?;

        let Sums { callers, syscalls, unread_calls: unread } = tally.sum_up(stats.seconds);
        let counted: u64 = syscalls.iter().map(|syscall| syscall.count).sum();
        let lost = stats.totals.count.saturating_sub(counted);
        let mut notes = stats.notes;
        notes.extend((lost > 0).then(|| {
            format!("{lost} calls came faster than they could be taken. They are in the total, but have no name and no price.")
        }));
        notes.extend((unread * 100 > counted).then(|| {
            format!("{unread} calls came from processes that ended before they could be read, and go by a parent's credentials or a guess.")
        }));
        Ok(Bill {
            subject,
            arch: machine.to_string(),
            duration_s: stats.seconds,
            total_calls: counted + lost,
            lost_calls: lost,
            counting_ns_per_call: own_cost_ns(Source::SyscallTracepoint { id }).ok(),
            callers,
            syscalls,
            price: None,
            notes,
        })
    }
}

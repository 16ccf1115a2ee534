//! One recording of a workload's syscalls.

use anyhow::Context;
use systoll_host::loaded;
use systoll_linux::perf::{Recorder, Source};
use systoll_measure::addresses;
use systoll_rules::abi::Machine;
use systoll_trace::calls::{Counted, KernelCounter, RingCounter, Tracepoints, Wanted};
use systoll_trace::procfs;
use systoll_trace::scope::{Scope, Watch};
use systoll_trace::session::{Consumer, Feed, Session, SessionStats};
use systoll_trace::split::By;

use super::meter::Meter;
use super::overhead::Overhead;
use super::tally::{RENEWING_CALLS, Reading, Tally};
use super::{Bill, CountedBy};
use crate::identity::Identity;

/// What to find out beside the counts, and by which means.
pub struct Request {
    pub times_calls: bool,
    pub avoids_bpf: bool,
    /// It takes loaded rules.
    pub measures_audit: bool,
}

/// For processes that are gone before they can be read.
fn likely_identity(scope: &Scope) -> Identity {
    let known = match scope {
        Scope::Command(_) => Identity::of(std::process::id() as i32).map(|own| Identity { program: None, ..own }),
        Scope::Machine => None,
        _ => scope.processes().first().and_then(|pid| Identity::of(*pid)),
    };
    known.unwrap_or_else(Identity::unknown)
}

fn wanted(watch: &Watch, request: &Request, machine: Machine) -> anyhow::Result<Wanted> {
    let [entry, exit] = ["raw_syscalls/sys_enter", "raw_syscalls/sys_exit"].map(addresses::tracepoint);
    Ok(Wanted {
        tracepoints: Tracepoints::of([entry?, exit?]).context("the syscall tracepoints have changed their fields")?,
        times: request.times_calls,
        threads: watch.by == Some(By::Thread),
        renewing: machine.abis().map(|abi| abi.mask_of(RENEWING_CALLS)),
        execs: machine.abis().map(|abi| abi.mask_of("execve execveat")),
    })
}

/// The counter's feed comes first, and any meter's second.
fn record(
    session: Session<'_>,
    (consumer, recorder): (&mut dyn Consumer, Recorder),
    meter: Option<(&mut Meter<'_>, Recorder)>,
) -> anyhow::Result<SessionStats> {
    let metering = meter.map(|(consumer, recorder)| Feed { recorder, consumer });
    session.record_all([Feed { recorder, consumer }].into_iter().chain(metering).collect())
}

fn count(
    mut session: Session<'_>,
    (scope, wanted, avoids_bpf): (&Scope, Wanted, bool),
    tally: &mut Tally,
    meter: Option<(&mut Meter<'_>, Recorder)>,
) -> anyhow::Result<(CountedBy, Counted, SessionStats)> {
    match (!avoids_bpf).then(|| KernelCounter::load(scope, wanted, tally)) {
        Some(Ok(mut counter)) => {
            let recorder = session.attach(&[Source::Tasks])?;
            counter.hook_exit().and_then(|()| counter.hook_entry()).context("cannot put BPF on the syscalls")?;
            let stats = record(session, (&mut counter, recorder), meter)?;
            return Ok((CountedBy::Bpf, counter.finish()?, stats));
        }
        Some(Err(error)) => session.notes.push(format!("Perf events did the counting, which costs more: {error:#}.")),
        None => {}
    }
    let mut counter = RingCounter::new(wanted, tally);
    let recorder = session.attach(&counter.sources)?;
    let stats = record(session, (&mut counter, recorder), meter)?;
    Ok((CountedBy::Perf, counter.finish(&stats.totals[0]), stats))
}

impl Bill {
    /// It has no prices yet.
    pub fn count(watch @ Watch { scope, .. }: &Watch, request: &Request) -> anyhow::Result<Bill> {
        let machine = loaded::running_target().context("this architecture is not supported")?.machine;
        let (wanted, subject) = (wanted(watch, request, machine)?, scope.to_string());
        let (mut session, mut tally) = (Session::of(watch), Tally::new(likely_identity(scope), watch.by));
        let unmeasured = |error: &anyhow::Error| format!("Audit's share was not measured: {error:#}.");
        let metering = request.measures_audit.then(|| Meter::attach(&mut session, scope));
        let metering = metering.and_then(|it| it.inspect_err(|error| session.notes.push(unmeasured(error))).ok());
        let (mut meter, sampling) = metering.unzip();
        let busy_before = procfs::busy_time();
        let (counted_by, counted, stats) =
            count(session, (scope, wanted, request.avoids_bpf), &mut tally, meter.as_mut().zip(sampling))?;
        let cpu_time = match scope {
            // Events on whole CPUs run while those idle.
            Scope::Machine => procfs::busy_time().zip(busy_before).map(|(now, before)| now.saturating_sub(before)),
            _ => Some(stats.totals[0].cpu_time),
        };
        let SessionStats { seconds, mut notes, .. } = stats;
        let measured = meter.map(|meter| meter.measured(cpu_time, seconds));
        let measured = measured.and_then(|it| it.inspect_err(|error| notes.push(unmeasured(error))).ok());

        let calls = tally.calls + counted.lost_calls;
        let cpu_ns = cpu_time.map(|time| time.as_nanos() as f64);
        let overhead = Overhead::time(counted_by, wanted, cpu_ns.map(|ns| ns / calls.max(1) as f64))
            .inspect_err(|error| {
                notes.extend(wanted.times.then(|| {
                    format!("The times include the tracing's own, which takes a loop of getpid to find: {error:#}.")
                }))
            })
            .ok();
        let hook_ns = wanted.times.then(|| overhead.as_ref().map_or(0, |overhead| overhead.hook_ns as u64));
        let reading = Reading { abis: machine.abis(), seconds, hook_ns };
        let syscalls = tally.syscalls(reading, &counted);
        let (Counted { lost_calls, lost_threads, .. }, unread) = (counted, tally.unread_calls);
        let counting_ns = overhead.as_ref().map_or(0.0, |overhead| overhead.whole_ns) * calls as f64;
        let cautions = [
            (
                cpu_ns.is_some_and(|ns| counting_ns > 0.9 * ns),
                "Counting took nearly all of the CPU time, so the shares of what is left are rough.".to_owned(),
            ),
            (
                lost_calls > 0,
                format!(
                    "{lost_calls} calls came faster than they could be taken. They are in the total, but have no name and no price."
                ),
            ),
            (
                lost_threads > 0,
                format!("Up to {lost_threads} new threads could not be followed, and their calls are in no count."),
            ),
            (
                unread * 100 > calls,
                format!(
                    "{unread} calls came from processes that ended before they could be read, and go by a parent's credentials or a guess."
                ),
            ),
        ];
        notes.extend(cautions.into_iter().filter_map(|(applies, note)| applies.then_some(note)));
        Ok(Bill {
            subject,
            arch: machine.to_string(),
            duration_s: seconds,
            total_calls: calls,
            lost_calls,
            counted_by: Some(counted_by),
            counting_ns_per_call: overhead.map(|overhead| overhead.whole_ns),
            subtracted_ns_per_call: hook_ns,
            cpu_ns_per_second: cpu_ns.map(|ns| ((ns - counting_ns).max(ns / 10.0) / seconds).round()),
            callers: tally.callers(),
            syscalls,
            tasks: tally.tasks(reading),
            measured,
            price: None,
            notes,
        })
    }
}

//! What is on this machine's syscall path, at a glance.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use systoll_host::fingerprint::Fingerprint;
use systoll_host::input;
use systoll_host::loaded::{self, Loaded};
use systoll_host::{Host, installed};
use systoll_linux::audit::Status;
use systoll_linux::livepatch::{self, FastPathState};
use systoll_log::result::Stop;
use systoll_measure::flood_guard::{FloodGuard, Risk};
use systoll_measure::results::rounded;
use systoll_measure::worker::{Batch, Worker};
use systoll_measure::{Probe, bench, trial};
use systoll_rules::calibration::Calibration;
use systoll_rules::calls::Kernels;
use systoll_rules::cost::Model;
use systoll_rules::load::load;
use systoll_rules::workload::{Price, Usage};
use systoll_stats::median;
use systoll_store::Printed;
use systoll_text::units::size;
use systoll_text::{counted, worded};
use systoll_trace::procfs;

use crate::mitigations;
use crate::why::{Part, Subsystem, Why};

const SAMPLED_FOR: Duration = Duration::from_millis(900);
/// These cannot be read from user space, so every look at the clock is a syscall and a slow device.
const SLOW_CLOCKS: [&str; 4] = ["hpet", "acpi_pm", "jiffies", "refined-jiffies"];
/// A clock that takes this long is not being read in the vDSO.
const SLOW_CLOCK_NS: f64 = 200.0;
/// At this rate the log takes 5 GiB a day. It is well above what a look at the machine writes by itself.
const FLOOD_BYTES_PER_SECOND: f64 = 65_536.0;

worded! {
    /// How a price was found.
    PricedBy { Sampled = "sampled", Modelled = "modelled", Timed = "timed" }
}

/// One thing that may add to every syscall: audit, seccomp, mitigations, tracing, or a slow clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Toll {
    pub name: String,
    /// Null if it cannot be known.
    pub on_path: Option<bool>,
    pub state: String,
    /// For each getpid; for the clock, for each reading.
    pub price_ns: Option<f64>,
    pub priced_by: Option<PricedBy>,
}

/// What is on this machine's syscall path, and what each thing there costs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Overview {
    /// Timed. Null if audit would log the calls.
    pub getpid_ns: Option<f64>,
    pub tolls: Vec<Toll>,
    /// Since boot, or since the count was reset. Null without root.
    pub audit_lost_records: Option<u32>,
    pub next: NextStep,
    pub notes: Vec<String>,
    pub fingerprint: Fingerprint,
}

impl Printed for Overview {
    const KIND: &str = "overview";
}

/// The command that would tell the most next.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct NextStep {
    pub command: String,
    pub reason: String,
}

struct Machine {
    fingerprint: Fingerprint,
    loaded: Option<Loaded>,
    /// Only if it has a split.
    why: Option<Why>,
}

impl Machine {
    /// It is priced by the samples of its parts, if there are any.
    fn toll(&self, name: &str, on_path: Option<bool>, state: String, parts: &[Part]) -> Toll {
        let price_ns = self.why.as_ref().filter(|_| !parts.is_empty()).map(|why| why.ns_of(parts));
        Toll { name: name.to_owned(), on_path, state, price_ns, priced_by: price_ns.map(|_| PricedBy::Sampled) }
    }

    fn shows(&self, parts: &[Part]) -> Option<bool> {
        self.why.as_ref().map(|why| why.ns_of(parts) > 0.0)
    }

    fn has_fast_path(&self) -> bool {
        self.fingerprint.fastpath == Some(FastPathState::On)
    }

    fn modelled_audit_ns(&self) -> Option<f64> {
        let (set, target) = self.loaded.as_ref()?.set().zip(loaded::running_target())?;
        let (tables, calibration) = (target.call_tables(Kernels::Target), Calibration::default());
        let nr = tables[0].abi.call_number("getpid")?;
        let usage = Usage { is_32_bit: false, nr, process: loaded::own_process(), errno: 0, per_second: 1.0 };
        let model = Model::new(&set, &target, &tables, &calibration).with_fast_path(self.has_fast_path());
        Some(Price::of(&[usage], &set, &model).total().ns())
    }

    fn audit(&self) -> Toll {
        let is_seen = self.shows(&Part::AUDIT);
        let Some(loaded) = &self.loaded else {
            let has_daemon =
                procfs::processes().iter().any(|pid| procfs::text(*pid, "comm").as_deref() == Some("auditd"));
            let state = if has_daemon { "auditd is running" } else { "no auditd is to be seen" };
            return self.toll("audit", is_seen, format!("{state}; the rules are only shown to root"), &Part::AUDIT);
        };
        let entries = self.fingerprint.exit_list_entries();
        let cliff = self.fingerprint.l1d_geometry().map(|geometry| geometry.capacity());
        let is_filtering = loaded.status.enabled != 0 && !loaded.raw_rules.is_empty();
        let state = match (entries, cliff) {
            _ if loaded.status.enabled == 0 && is_seen == Some(true) => {
                "off, but it was on, so until reboot each process keeps a context".to_owned()
            }
            _ if loaded.status.enabled == 0 => "off".to_owned(),
            _ if !is_filtering => "on, with no rules".to_owned(),
            (Some(entries), _) if self.has_fast_path() => {
                format!("on, with the fast path and {}", counted(entries as usize, "rule"))
            }
            (Some(entries), Some(cliff)) => {
                let rules = counted(entries as usize, "rule");
                match entries > cliff {
                    true => format!("on; calls walk {rules}, MORE than the {cliff} that this CPU's cache holds"),
                    false => format!("on; calls walk {rules}"),
                }
            }
            _ => format!("on, with {}", counted(loaded.raw_rules.len(), "rule")),
        };
        let toll = self.toll("audit", Some(loaded.status.enabled != 0 || is_seen == Some(true)), state, &Part::AUDIT);
        match self.modelled_audit_ns().filter(|_| toll.price_ns.is_none() && is_filtering) {
            Some(ns) => Toll { price_ns: Some(ns), priced_by: Some(PricedBy::Modelled), ..toll },
            None => toll,
        }
    }

    fn seccomp(&self) -> Toll {
        let is_filtered = |pid: &&i32| procfs::status(**pid, "Seccomp").as_deref() == Some("2");
        let others = procfs::processes().iter().filter(is_filtered).count();
        let is_own = self.fingerprint.seccomp.mode == Some(2);
        let own = self.fingerprint.seccomp.filters.unwrap_or(is_own.into());
        let state = format!("{} on this process; {others} processes have one", counted(own as usize, "filter"));
        self.toll("seccomp", Some(is_own), state, &[Part::Seccomp])
    }

    /// Samples cannot tell them from the rest of entry and exit, so that is priced only where there are some.
    fn mitigations(&self) -> Toll {
        let unpriced = |on_path, state: &str| self.toll("mitigations", on_path, state.to_owned(), &[]);
        match mitigations::at_every_call(&self.fingerprint) {
            None => unpriced(None, "the kernel does not say"),
            Some(names) if names.is_empty() => unpriced(Some(false), "none that adds to every call"),
            Some(names) => {
                let with_entry = if self.why.is_some() { "; priced with entry and exit" } else { "" };
                self.toll("mitigations", Some(true), names.join(", ") + with_entry, &[Part::EntryExit])
            }
        }
    }

    /// Perf and BPF attach without showing in tracefs, but they show in the samples.
    fn tracing(&self) -> Toll {
        let switches = ["raw_syscalls", "syscalls"]
            .map(|group| systoll_linux::tracefs::read(&format!("events/{group}/enable")).ok());
        let is_enabled = switches.iter().flatten().any(|switch| switch.trim() != "0");
        let (on_path, state) = match self.shows(&[Part::Tracing]) {
            _ if is_enabled => (Some(true), "syscall tracepoints are on in tracefs"),
            Some(true) => (Some(true), "something traces syscalls, through perf, BPF or ptrace"),
            Some(false) => (Some(false), "nothing traces syscalls"),
            None => (None, "only shown to root"),
        };
        self.toll("tracing", on_path, state.to_owned(), &[Part::Tracing])
    }

    fn clock(&self, flood_guard: &mut FloodGuard) -> Toll {
        let name = self.fingerprint.clock_source.as_deref().unwrap_or("unknown");
        let price_ns = time_clock(flood_guard).ok().flatten();
        let is_slow = SLOW_CLOCKS.contains(&name) || price_ns.is_some_and(|ns| ns > SLOW_CLOCK_NS);
        let state = format!("{name}{}", if is_slow { ", which is SLOW to read" } else { "" });
        Toll { price_ns, priced_by: price_ns.map(|_| PricedBy::Timed), ..self.toll("clock", Some(is_slow), state, &[]) }
    }
}

/// A worker for the probe, and why it must not run at length.
fn start_worker(probe: Probe, flood_guard: &mut FloodGuard) -> anyhow::Result<(Worker, Option<Risk>)> {
    let mut worker = Worker::start(bench::choose_cpu(None)?, "/".as_ref(), None)?;
    let risk = flood_guard.risk_of(probe, &mut worker, "/".as_ref())?;
    Ok((worker, risk))
}

/// By seven calls, whose records would do no harm.
fn time_roughly(probe: Probe, worker: &mut Worker) -> Option<f64> {
    worker.time(Batch { probe, calls: 2 }, 3).ok()?.iter().map(|sample| sample.call_ns).reduce(f64::min)
}

fn time_clock(flood_guard: &mut FloodGuard) -> anyhow::Result<Option<f64>> {
    let (mut worker, None) = start_worker(Probe::ClockGettime, flood_guard)? else { return Ok(None) };
    let batch = worker.size(Probe::ClockGettime, trial::BATCH_NS)?.0;
    Ok(Some(median(&worker.time(batch, 200)?.iter().map(|sample| sample.call_ns).collect::<Vec<_>>())))
}

fn note_on_losses(status: &Status) -> Option<String> {
    let cause = match status {
        Status { lost: 0, .. } => return None,
        Status { daemon_pid: 0, .. } => "no audit daemon is taking them".to_owned(),
        Status { rate_limit: rate @ 1.., .. } => format!("the rate limit (-r) lets only {rate} pass in a second"),
        Status { backlog_limit, .. } => format!("the backlog (-b) holds {backlog_limit}, and may have been full"),
    };
    Some(format!("Audit has LOST {}: {cause}.", counted(status.lost as usize, "record")))
}

fn note_on_stop() -> Option<String> {
    let host = Host::this_machine();
    let mut target = host.target().ok()?;
    let source = input::read_at_boot(&host, &mut target).ok()??;
    let load = load(&source, &target, false);
    let stop = load.stop()?;
    let (place, lost) = (stop.diagnostic.line.place(), counted(source.lines.len() - stop.order - 1, "line"));
    Some(format!("A load of the rule files STOPS at {place}, and loses the {lost} after it."))
}

fn log_bytes() -> Option<u64> {
    Some(std::fs::metadata(installed::log_file(&Host::this_machine().root()).ok()?).ok()?.len())
}

/// In bytes a second. A slower growth may be of this very look at the machine.
fn flood_rate(start: Instant, bytes_at_start: Option<u64>) -> Option<u64> {
    let rate = log_bytes()?.checked_sub(bytes_at_start?)? as f64 / start.elapsed().as_secs_f64().max(1.0);
    (rate >= FLOOD_BYTES_PER_SECOND).then_some(rate as u64)
}

fn note_on_log(flood_rate: Option<u64>, log_stop: Option<&Stop>) -> Option<String> {
    let growth = flood_rate.map(|rate| format!("The audit log is growing by {} a second.", size(rate)));
    let bytes_per_day = flood_rate.map(|rate| rate.saturating_mul(86_400));
    let ending = log_stop.filter(|stop| stop.is_near(bytes_per_day)).map(|stop| stop.sentence(bytes_per_day));
    growth.into_iter().chain(ending).reduce(|growth, ending| format!("{growth} {ending}"))
}

fn next(machine: &Machine, clock: &Toll, is_flooded: bool, load_stops: bool) -> NextStep {
    let overflows = machine.loaded.iter().any(|loaded| loaded.status.lost > 0 && loaded.status.daemon_pid != 0);
    let has_rules =
        machine.fingerprint.is_audit_enabled() == Some(true) && machine.fingerprint.exit_list_entries() > Some(1);
    let (command, reason) = match machine.why.as_ref().map(|why| why.blamed.first()) {
        _ if is_flooded || overflows => {
            ("systoll audit log", "shows which rule fills the log, and what the backlog needs")
        }
        _ if load_stops => ("systoll audit lint", "says why the load stops"),
        _ if machine.fingerprint.fastpath.is_some() && !machine.has_fast_path() => {
            ("systoll fastpath", "says why its module is loaded and not in use")
        }
        _ if has_rules && machine.has_fast_path() => ("systoll bill --all", "prices what audit still takes"),
        _ if has_rules => (
            "systoll bill -p PID",
            "says what a slow process pays for audit, and ranks the remedies, such as `systoll audit tune`",
        ),
        None if machine.loaded.is_none() => ("sudo systoll", "prices each of these"),
        _ if clock.on_path == Some(true) => ("systoll bench clock_gettime", "times the clock closely"),
        Some(Some(first)) if *first != Subsystem::Audit => ("systoll why", "names the kernel functions"),
        _ => ("systoll why -p PID", "does the same for a running workload"),
    };
    NextStep { command: command.to_owned(), reason: reason.to_owned() }
}

impl Overview {
    /// `log_stop` is where the room for the audit log ends.
    pub fn take(log_stop: Option<&Stop>) -> anyhow::Result<Overview> {
        let (loaded, mut notes) = (Loaded::read().ok(), Vec::new());
        let (start, bytes_at_start, mut is_logged) = (Instant::now(), log_bytes(), false);
        let fingerprint = Fingerprint::take("/".as_ref(), bench::choose_cpu(None)?, loaded.as_ref());
        let mut flood_guard = FloodGuard::new(false);
        let (why, rough_ns) = match start_worker(Probe::Getpid, &mut flood_guard) {
            Ok((_, None)) => (Why::of_probe(Probe::Getpid, SAMPLED_FOR, "/".as_ref(), &mut flood_guard).ok(), None),
            Ok((mut worker, Some(risk @ (Risk::Hidden | Risk::Busy)))) => {
                notes.push(format!(
                    "Only a few calls of getpid were timed: {risk}. `systoll why --allow-logged` times more."
                ));
                (None, time_roughly(Probe::Getpid, &mut worker).map(rounded))
            }
            Ok((_, Some(Risk::Logged))) => {
                is_logged = true;
                (None, None)
            }
            Err(_) => (None, None),
        };
        if why.is_none() && notes.is_empty() {
            notes.push("getpid was not timed: `systoll why` says why.".to_owned());
        }
        notes.extend(why.iter().filter(|why| !why.has_split()).flat_map(|why| why.notes.first().cloned()));
        notes.extend(loaded.iter().filter_map(|loaded| note_on_losses(&loaded.status)));
        let stop = loaded.as_ref().and_then(|_| note_on_stop());
        let audit_lost_records = loaded.as_ref().map(|loaded| loaded.status.lost);
        let getpid_ns = why.as_ref().map(|why| why.total_ns).or(rough_ns);
        let machine = Machine { fingerprint, loaded, why: why.filter(Why::has_split) };
        let clock = machine.clock(&mut flood_guard);
        let log = note_on_log(flood_rate(start, bytes_at_start), log_stop);
        let next = next(&machine, &clock, is_logged || log.is_some(), stop.is_some());
        notes.extend(stop.into_iter().chain(log));
        let may_gain = machine.fingerprint.exit_list_entries() > Some(0) && livepatch::is_supported("/".as_ref());
        notes.extend(match machine.fingerprint.fastpath {
            None => may_gain
                .then(|| "This kernel takes live patches: `systoll fastpath` says what one would save.".to_owned()),
            Some(state) => {
                (state != FastPathState::On || machine.loaded.is_none()).then(|| format!("The fast path is {state}."))
            }
        });
        let mut tolls = vec![machine.audit(), machine.seccomp(), machine.mitigations(), machine.tracing(), clock];
        tolls.iter_mut().for_each(|toll| toll.price_ns = toll.price_ns.map(rounded));
        Ok(Overview { getpid_ns, tolls, audit_lost_records, next, notes, fingerprint: machine.fingerprint })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_told_with_the_halt_that_it_soon_leads_to() {
        let note = |flood_rate, room_bytes| {
            let stop = Stop { setting: "disk_full_action".to_owned(), action: "halt".to_owned(), room_bytes };
            note_on_log(flood_rate, Some(&stop)).unwrap_or_default()
        };
        let growth = "The audit log is growing by 1 MiB a second.";
        assert_eq!(
            note(Some(1 << 20), 1 << 30),
            format!("{growth} After another 1 GiB (about 17 minutes), the host halts (`disk_full_action = halt`).")
        );
        assert_eq!(note(Some(1 << 20), 1 << 50), growth);
        assert_eq!(note(None, 1 << 30), "");
        assert!(note(None, 0).contains("NO ROOM"));
    }
}

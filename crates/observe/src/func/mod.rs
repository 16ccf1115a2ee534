//! `func`: the latency of functions, by probes.

mod calibrate;
mod calls;

use anyhow::{Context, ensure};
use calls::Calls;
use serde::{Deserialize, Serialize};
use systoll_linux::perf::UnclonedContexts;
use systoll_measure::flood_guard::FloodGuard;
use systoll_stats::Summary;
use systoll_store::Printed;
use systoll_trace::journal::{self, Journal};
use systoll_trace::probes::{Installer, Plan, ProbeSpec, ProbedFunction, ReturnMethod, open_tracefs, roles};
use systoll_trace::scope::{Watch, refusal};
use systoll_trace::session::Session;
use systoll_trace::split::Task;
use systoll_trace::symbols::wrappers;

use crate::call_times::CallTimes;

pub use calls::Overhead;

/// Without tracefs each thread has its own probes, and each of those is asked at every hit.
const MOST_PRIVATE_PROBES: usize = 256;

/// What to probe, and by which means.
pub struct Request {
    pub probes: ProbeSpec,
    pub avoids_tracefs: bool,
    pub is_dry_run: bool,
    /// Whether to calibrate by calls that audit may log.
    pub allow_logged: bool,
}

/// The calls of one probed function, and how long they took.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Function {
    pub name: String,
    /// A path, or `kernel`.
    pub binary: String,
    pub timed_by: ReturnMethod,
    /// How many points were probed for it.
    pub probes: usize,
    pub calls: u64,
    /// Made while another call of it was open in the thread.
    pub recursive_calls: u64,
    /// Less the overhead, its own and that of probes that fired inside it. Its count is of the calls that returned.
    pub corrected: Summary,
    pub raw: Summary,
    pub overhead: Overhead,
    /// It takes less than the overhead that was taken off.
    pub too_short: bool,
    /// With `--by`, the longest in all first. Their times are corrected.
    #[serde(default)]
    pub tasks: Vec<Task<CallTimes>>,
}

/// How often functions were called and how long each call took, by probes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct FunctionLatencies {
    pub subject: String,
    pub duration_s: f64,
    pub dry_run: bool,
    pub uses_tracefs: bool,
    pub functions: Vec<Function>,
    /// All that the probes cost the program.
    pub probes_ns: u64,
    pub lost_hits: u64,
    pub notes: Vec<String>,
}

impl Printed for FunctionLatencies {
    const KIND: &str = "func";
}

fn overheads(
    functions: &[ProbedFunction],
    installer: &mut Installer<'_>,
    flood_guard: &mut FloodGuard,
    notes: &mut Vec<String>,
) -> anyhow::Result<Vec<Overhead>> {
    let mut overheads: Vec<Overhead> = Vec::new();
    for function in functions {
        let is_alike = |done: &ProbedFunction| {
            (done.first_instruction, done.return_method) == (function.first_instruction, function.return_method)
        };
        let overhead = if let Some((_, known)) = functions.iter().zip(&overheads).find(|done| is_alike(done.0)) {
            Ok(*known)
        } else if let Some(remedy) = calibrate::risk(function, flood_guard).map(|risk| risk.with_remedy()) {
            notes.push(format!(
                "The times include the probes' own cost, which takes a loop of calls to find: {remedy}."
            ));
            Ok(Overhead::default())
        } else {
            calibrate::calibrate(function, installer)
        };
        overheads.push(overhead.context("cannot try the probes, which take root or CAP_SYS_ADMIN")?);
    }
    Ok(overheads)
}

fn results(calls: &Calls<'_>) -> Vec<Function> {
    let result = |((function, overhead), tally): ((&ProbedFunction, &Overhead), &calls::Tally)| Function {
        name: function.name.clone(),
        binary: function.binary.clone(),
        timed_by: function.return_method,
        probes: roles(std::slice::from_ref(function)).len(),
        calls: tally.calls,
        recursive_calls: tally.recursive_calls,
        corrected: tally.corrected.summary(),
        raw: tally.raw.summary(),
        overhead: *overhead,
        too_short: 2 * tally.corrected.median_ns() < tally.raw.median_ns(),
        tasks: tally.tasks.clone().ranked(CallTimes::weight),
    };
    calls.functions.iter().zip(calls.overheads).zip(&calls.tallies).map(result).collect()
}

impl FunctionLatencies {
    pub fn record(watch: &Watch, request: &Request) -> anyhow::Result<FunctionLatencies> {
        let (subject, mut session) = (watch.scope.to_string(), Session::holding(watch)?);
        let Plan { functions, mut notes, .. } =
            Plan::of(&request.probes, session.processes(), !watch.scope.is_command())?;
        let tracefs = match (!request.avoids_tracefs).then(|| open_tracefs(&functions)) {
            Some(Err(error)) if functions.iter().any(|function| function.first_instruction.is_none()) => {
                return Err(error);
            }
            Some(tracefs) => {
                tracefs.inspect_err(|error| notes.push(format!("Perf events alone are used: {error:#}."))).ok()
            }
            None => None,
        };
        let (dry_run, uses_tracefs) = (request.is_dry_run, tracefs.is_some());
        let mut timed = FunctionLatencies { subject, dry_run, uses_tracefs, notes, ..FunctionLatencies::default() };
        if dry_run {
            timed.functions = results(&Calls::new(&functions, &vec![Overhead::default(); functions.len()], None));
            return Ok(timed);
        }
        let private_probes = session.threads().len() * roles(&functions).len();
        ensure!(
            tracefs.is_some() || private_probes <= MOST_PRIVATE_PROBES,
            "without tracefs that takes {private_probes} probes, one for each place and thread, and the limit is {MOST_PRIVATE_PROBES}"
        );
        timed.notes.extend(tracefs.iter().flat_map(journal::tidy));
        let mut installer = Installer { journal: tracefs.as_ref().map(Journal::open).transpose()?, installed: 0 };
        let overheads =
            overheads(&functions, &mut installer, &mut FloodGuard::new(request.allow_logged), &mut timed.notes)?;
        let mut calls = Calls::new(&functions, &overheads, watch.by);
        calls.first_processes = session.processes();
        let contexts = UnclonedContexts::open(&session.threads()).map_err(refusal)?;
        let recorder = session.attach(&installer.sources(&functions)?).context("cannot put the probes in place")?;
        let stats = session.record(recorder, &mut calls)?;
        timed.notes.extend(stats.notes);
        if let Some(Err(error)) = installer.journal.as_mut().map(Journal::undo) {
            timed.notes.push(format!("WARNING: {error:#}."));
        }

        timed.lost_hits = stats.totals[0].counts.iter().sum::<u64>().saturating_sub(calls.hits);
        let notes = [
            (timed.lost_hits > 0, format!("{} hits came faster than they could be taken, so the counts are too low.", timed.lost_hits)),
            (!uses_tracefs && calls.forks > 0, format!("{} threads or processes were started, and without tracefs their calls are not seen.", calls.forks)),
            (uses_tracefs && calls.has_nested_forks && !contexts.is_inherited,
             "A new process started others. Before Linux 6.12 it can lose its probes when they end, so its counts may be too low; -p on it is exact.".to_owned()),
        ];
        timed.notes.extend(notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)));
        let uncalled = functions
            .iter()
            .zip(&calls.tallies)
            .filter(|(one, tally)| one.first_instruction.is_none() && tally.calls == 0);
        timed.notes.extend(uncalled.filter_map(|(function, _)| wrappers::hint(&function.name)));
        Ok(FunctionLatencies {
            duration_s: stats.seconds,
            functions: results(&calls),
            probes_ns: calls.probes_ns,
            ..timed
        })
    }
}

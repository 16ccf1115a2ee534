//! `why`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::Resettable;
use systoll_measure::Probe;
use systoll_measure::flood_guard::FloodGuard;
use systoll_observe::why::{Part, Per, Subsystem, Why};
use systoll_text::units::{figure, percent, time};
use systoll_text::{abridged, aligned, listed, printable, table};

use crate::audit::consent::Consent;
use crate::following::tasks_text;
use crate::output::{Exit, Output, paragraphs};
use crate::watching::{SaveFlag, Workload};

const FUNCTIONS_SHOWN: usize = 10;
const WAITS_SHOWN: usize = 5;
const FRAMES_SHOWN: usize = 3;
const PROBE_TIME: Duration = Duration::from_secs(2);
const DURATION_HELP: &str = "How long to sample; a command that still runs then gets SIGTERM \
    [default: 2s for a probe, 5s for a workload, or until the command ends]";

/// Say where a call's time goes, or a running workload's: audit, seccomp, tracing, the call itself, or waits.
#[derive(clap::Args)]
#[command(after_help = "Exits 3 if the kernel's time could not be split.", mut_arg("duration", |flag| flag.requires(Resettable::Reset).help(DURATION_HELP)))]
pub struct Args {
    /// One of `systoll bench --list` [default: getpid]
    #[arg(value_name = "PROBE", group = "subject", value_parser = crate::probes::one)]
    probe: Option<Probe>,
    #[command(flatten)]
    workload: Workload,
    /// Only sample the time on a CPU. Timing the waits costs each context switch some microseconds.
    #[arg(long, requires = "workload")]
    no_waits: bool,
    #[command(flatten)]
    save: SaveFlag,
    /// Run the probe even if audit may log it, at a record a call, or if that cannot be told.
    #[arg(long, conflicts_with_all = ["workload", "rules"])]
    allow_logged: bool,
    /// Run the probe under these rules, in a confined trial where audit is unused, after asking.
    #[arg(long, value_name = "RULES", conflicts_with = "workload", group = "timing")]
    rules: Option<PathBuf>,
    /// Go on past lines that auditctl refuses, as its -i does.
    #[arg(long, requires = "rules")]
    keep_going: bool,
    #[command(flatten)]
    consent: Consent,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let (probe, duration) = (args.probe.unwrap_or(Probe::Getpid), args.workload.duration.unwrap_or(PROBE_TIME));
    let file = args.save.checked()?;
    let why = match (args.workload.watch()?, &args.rules) {
        (Some(watch), _) => Why::of_workload(&watch, !args.no_waits)?,
        (None, None) => Why::of_probe(probe, duration, &std::env::temp_dir(), &mut FloodGuard::new(args.allow_logged))?,
        (None, Some(path)) => {
            let consent = |what: &str, permit: &_| args.consent.is_given(what, permit, output);
            let tried = Why::in_trial(probe, duration, (path, args.keep_going), consent, output)?;
            let Some(why) = tried else { return Ok(Exit::Fine) };
            why
        }
    };
    output.deliver(&why, file, |why| text(why, output.verbose))?;
    Ok(if why.has_split() { Exit::Fine } else { Exit::Undecided })
}

/// Nanoseconds of a call, or CPU time of a second.
pub fn amount(ns: f64, per: Per) -> String {
    if per == Per::Call { format!("{} ns", figure(ns)) } else { time(ns) }
}

fn verdict(why: &Why) -> String {
    let (subject, running) = (printable(&why.subject), amount(why.running_ns(), why.per));
    let mut text = match why.per {
        Per::Call => format!("{subject} takes {running}, timed.\n"),
        Per::Second if why.sampled_by.is_none() => String::new(),
        Per::Second if !why.has_waits => format!("Each second, {subject} takes {running} of CPU time.\n"),
        Per::Second => {
            format!("Each second, {subject} takes {running} of CPU time, and waits for {}.\n", time(why.waiting_ns()))
        }
    };
    if why.has_split() {
        text += &match why.blamed.as_slice() {
            [] => "Nothing that could be switched off takes a tenth of the kernel's time.\n".to_owned(),
            tolls => {
                let with_share = |toll: &Subsystem| {
                    let parts = why.parts.iter().filter(|part| !part.name.is_wait() && part.name.toll() == Some(*toll));
                    let share = percent(parts.map(|part| part.ns).sum::<f64>() / why.running_ns());
                    let stalls = *toll == Subsystem::Audit && why.ns_of(&[Part::AuditBacklog]) > 0.0;
                    format!(
                        "{toll} ({share} of the CPU time{})",
                        if stalls { ", and waits for its backlog" } else { "" }
                    )
                };
                format!("To blame: {}.\n", listed(&Vec::from_iter(tolls.iter().map(with_share))))
            }
        };
    }
    text
}

fn row(why: &Why, name: &str, ns: f64, whole_ns: f64) -> Vec<String> {
    vec![format!("  {}", printable(name)), amount(ns, why.per), percent(ns / whole_ns)]
}

/// Those on the CPU, or those off it.
fn parts_text(why: &Why, are_waits: bool, title: &str) -> String {
    let whole_ns = if are_waits { why.waiting_ns() } else { why.running_ns() };
    let parts = why.parts.iter().filter(|part| part.name.is_wait() == are_waits);
    let rows = Vec::from_iter(parts.map(|part| row(why, why.title_of(part.name), part.ns, whole_ns)));
    String::from_iter(rows.first().map(|_| format!("{title}\n{}\n", table(&rows))))
}

fn functions_text(why: &Why) -> String {
    let rows =
        why.functions.iter().take(FUNCTIONS_SHOWN).map(|one| {
            [row(why, &one.name, one.ns, why.running_ns()), vec![why.title_of(one.part).to_owned()]].concat()
        });
    let rows = Vec::from_iter(rows);
    String::from_iter(
        rows.first().map(|_| format!("Top kernel functions, by their own time\n{}\n", aligned(&rows, 1..3))),
    )
}

/// By their syscalls, and under `--verbose` by their innermost functions too.
fn waits_text(why: &Why, is_verbose: bool) -> String {
    let mut sums = BTreeMap::<_, f64>::new();
    for wait in why.waits.iter().filter(|wait| !wait.stack.is_empty()) {
        let call = wait.stack.iter().find_map(|name| Some(name.strip_prefix("__")?.split_once("_sys_")?.1));
        let frames = is_verbose.then(|| wait.stack[..wait.stack.len().min(FRAMES_SHOWN)].join(" < "));
        // The parts already have what waits in no call.
        if is_verbose || call.is_some() {
            *sums.entry((wait.part, call, frames)).or_default() += wait.ns;
        }
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|a, b| b.1.total_cmp(&a.1));
    let rows = sums.into_iter().take(WAITS_SHOWN).flat_map(|((part, call, frames), ns)| {
        let what = format!("{}{}", part.title(), String::from_iter(call.map(|call| format!(", in {call}"))));
        let frames = frames.map(|frames| vec![String::new(), printable(&abridged(&frames, 68))]);
        [vec![format!("  {}", time(ns)), printable(&what)]].into_iter().chain(frames)
    });
    let rows = Vec::from_iter(rows);
    String::from_iter(rows.first().map(|_| format!("The longest waits\n{}\n", aligned(&rows, 0..1))))
}

fn text(why: &Why, is_verbose: bool) -> String {
    let sampled = why.sampled_by.map(|by| format!("On a CPU, by {} samples of the {by}", why.samples));
    let mut text = verdict(why) + "\n" + &parts_text(why, false, &sampled.unwrap_or_default());
    text.extend(is_verbose.then(|| functions_text(why)));
    text += &(parts_text(why, true, "Off the CPU, timed, over all threads")
        + &waits_text(why, is_verbose)
        + &tasks_text(&why.tasks));
    if let Some(paired) = why.paired_audit_share {
        let sampled = why.has_split().then(|| percent(why.ns_of(&Part::AUDIT) / why.total_ns));
        let sampled = String::from_iter(sampled.map(|share| format!(", and {share} by the samples")));
        text += &format!("Audit's share is {} by timing an unaudited twin{sampled}.\n", percent(paired));
    }
    text += &paragraphs(&why.notes);
    text.extend((!is_verbose && !why.functions.is_empty()).then_some("--verbose adds the top kernel functions.\n"));
    (text + &next_text(why)).trim().to_owned() + "\n"
}

fn next_text(why: &Why) -> String {
    let (command, does) = match (why.per, why.blamed.first()) {
        (Per::Second, Some(Subsystem::Audit)) => ("bill", "prices audit and ranks the remedies"),
        (Per::Second, None) if why.has_split() => match why.ns_of(&[Part::RunQueue]) > why.running_ns() / 10.0 {
            true => ("sleep", "shows who waits for a CPU"),
            false => ("profile", "shows its busiest functions"),
        },
        _ => return why.advice().iter().map(|advice| format!("Next: {advice}\n")).collect(),
    };
    format!("Next: `systoll {command}`, with the same workload, {does}.\n")
}

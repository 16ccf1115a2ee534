//! `why`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use systoll_measure::Probe;
use systoll_measure::flood_guard::FloodGuard;
use systoll_observe::why::{Part, Per, Why};
use systoll_text::units::{figure, time};
use systoll_text::{aligned, listed, printable, table};
use systoll_trace::scope::Scope;

use crate::audit::consent::Consent;
use crate::output::{Exit, Output, paragraphs};
use crate::watching::WatchFlags;

const FUNCTIONS_SHOWN: usize = 10;
const PROBE_TIME: Duration = Duration::from_secs(2);
const WORKLOAD_TIME: Duration = Duration::from_secs(5);

/// Say where a call's time goes, or a running workload's: audit, seccomp, tracing, mitigations, or the call itself.
#[derive(clap::Args)]
#[command(after_help = "Exits 3 if the kernel's time could not be split.")]
pub struct Args {
    /// One of `systoll bench --list` [default: getpid]
    #[arg(value_name = "PROBE", group = "subject", value_parser = crate::probes::one)]
    probe: Option<Probe>,
    #[command(flatten)]
    watch: WatchFlags,
    /// How long to sample. A command that runs longer gets SIGTERM [default: 2s for a probe, 5s for a process or a
    /// cgroup, or until the command ends]
    #[arg(long, value_name = "TIME", value_parser = crate::times::duration)]
    duration: Option<Duration>,
    /// Run the probe even if audit may log it, at a record a call, or if that cannot be told.
    #[arg(long, conflicts_with_all = ["pid", "cgroup", "command", "rules"])]
    allow_logged: bool,
    /// Run the probe under these rules, in a confined trial where audit is unused, after asking.
    #[arg(long, value_name = "RULES", conflicts_with_all = ["pid", "cgroup", "command"], group = "timing")]
    rules: Option<PathBuf>,
    /// Go on past lines that auditctl refuses, as its -i does.
    #[arg(long, requires = "rules")]
    keep_going: bool,
    #[command(flatten)]
    consent: Consent,
    /// Run this, and sample it and its children. Its output goes to standard error.
    #[arg(last = true, value_name = "COMMAND", group = "subject")]
    command: Vec<OsString>,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let (probe, duration) = (args.probe.unwrap_or(Probe::Getpid), args.duration.unwrap_or(PROBE_TIME));
    let why = match (args.watch.scope()?, &args.rules) {
        _ if !args.command.is_empty() => Why::of_workload(&Scope::Command(args.command.clone()), args.duration)?,
        (Some(scope), _) => Why::of_workload(&scope, args.duration.or(Some(WORKLOAD_TIME)))?,
        (None, None) => Why::of_probe(probe, duration, &std::env::temp_dir(), &mut FloodGuard::new(args.allow_logged))?,
        (None, Some(path)) => {
            let consent = |what: &str, permit: &_| args.consent.is_given(what, permit, output);
            let tried = Why::in_trial(probe, duration, (path, args.keep_going), consent, output)?;
            let Some(why) = tried else { return Ok(Exit::Fine) };
            why
        }
    };
    args.watch.deliver(&why, text, output)?;
    Ok(if why.has_split() { Exit::Fine } else { Exit::Undecided })
}

/// Nanoseconds of a call, or CPU time of a second.
pub fn amount(ns: f64, per: Per) -> String {
    if per == Per::Call { format!("{} ns", figure(ns)) } else { time(ns) }
}

fn text(why: &Why) -> String {
    let (subject, total) = (printable(&why.subject), amount(why.total_ns, why.per));
    let mut text = match (why.per, &why.sampled_by) {
        (Per::Call, None) => format!("{subject} takes {total}, timed.\n"),
        (Per::Call, Some(by)) => format!("{subject} takes {total}, timed. By {} samples of the {by}:\n", why.samples),
        (Per::Second, None) => String::new(),
        (Per::Second, Some(by)) => {
            format!("Each second, {subject} takes {total}. By {} samples of the {by}:\n", why.samples)
        }
    };
    let percent = |ns: f64| systoll_text::units::percent(ns / why.total_ns);
    let row = |name: &str, ns| vec![format!("  {}", printable(name)), amount(ns, why.per), percent(ns)];
    let parts: Vec<_> = why.parts.iter().map(|part| row(why.title_of(part.name), part.ns)).collect();
    text += &format!("\n{}", table(&parts));
    if !why.functions.is_empty() {
        let functions = why.functions.iter().take(FUNCTIONS_SHOWN);
        let rows = functions.map(|one| [row(&one.name, one.ns), vec![why.title_of(one.part).to_owned()]].concat());
        text += &format!("\nTop kernel functions, by their own time\n{}", aligned(&rows.collect::<Vec<_>>(), 1..3));
    }
    text.push('\n');
    if let Some(paired) = why.paired_audit_share {
        let sampled = why.has_split().then(|| format!(", and {} by the samples", percent(why.ns_of(&Part::AUDIT))));
        let (paired, sampled) = (100.0 * paired, sampled.unwrap_or_default());
        text += &format!("Audit's share is {paired:.1}% by timing an unaudited twin{sampled}.\n");
    }
    if why.has_split() {
        text += &match why.blamed.as_slice() {
            [] => "Nothing that could be switched off takes a tenth of the kernel's time.\n".to_owned(),
            tolls => format!("To blame: {}.\n", listed(&tolls.iter().map(ToString::to_string).collect::<Vec<_>>())),
        };
        text.extend(why.advice().iter().map(|advice| format!("  {advice}\n")));
    }
    (text + &paragraphs(&why.notes)).replace("\n\n\n", "\n\n").trim_start().to_owned()
}

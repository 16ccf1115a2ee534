//! `audit diff`.

use std::path::{Path, PathBuf};

use serde_json::json;
use systoll_rules::code::Code;
use systoll_rules::describe::listed;
use systoll_rules::load::names::show_record_type;
use systoll_rules::load::{When, load};
use systoll_rules::prove::{COVERS_ASSUMES, Horizon, Judge, Question, Verdict, companions_dropped};
use systoll_rules::set::Settings;
use systoll_rules::source::printable;
use systoll_rules::tune::{assumptions, unchecked_kernel_caution};

use super::differences::{self, SIDES};
use super::flags::{GuardFlags, ReadingFlags};
use super::input::{self, Tolerate};
use super::keep;
use super::show::LOADED;
use super::target::{self, TargetFlags};
use crate::output::{Exit, Output};

/// Prove that two rule sets log the same, or show an event that tells them apart.
#[derive(clap::Args)]
#[command(after_help = "Exits 0 if they are the same, 1 if different, 3 if undecided.")]
pub struct Args {
    /// A file, a folder, - for standard input, or loaded: for the kernel's.
    a: PathBuf,
    /// The set to compare it with.
    b: PathBuf,
    /// Ask only whether B logs every event that the baseline A does. Keys, and whatever B adds, do not count.
    #[arg(long)]
    covers: bool,
    /// Answer for both sets with any of these rules added, as an agent would add them.
    #[arg(long, value_name = "RULES", conflicts_with = "covers")]
    foreign: Vec<PathBuf>,
    #[command(flatten)]
    reading: ReadingFlags,
    #[command(flatten)]
    guard: GuardFlags,
    #[command(flatten)]
    target: TargetFlags,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let (sources, mut target) =
        input::read_sets_mending(args.covers.into(), &[args.a.clone(), args.b.clone()], &args.target)?;
    let foreign = keep::read_foreign(&args.foreign, args.reading.keep_going, &args.target, &mut target, output)?;
    let policy = args.guard.policy(target.machine)?;
    // A baseline says what is required, and is never loaded, so no line of it is lost to an earlier one.
    let keep_going = [args.reading.keep_going || args.covers, args.reading.keep_going];
    let loads = match args.covers {
        true => [
            vec![load(&sources[0], &target, true)],
            input::load_whole(&sources[1..], &target, keep_going[1], Tolerate::Absence)?,
        ]
        .concat(),
        false => input::load_whole(&sources, &target, keep_going[1], Tolerate::Absence)?,
    };
    loads.iter().for_each(|load| input::warn_of_refusals(load, output));

    let judge = Judge { target: &target, policy: &policy, horizon: Horizon::Today };
    let question = if args.covers { Question::Covers } else { Question::Same };
    let mut proof = judge.ask_of_sources(question, [&sources[0], &sources[1]], keep_going, foreign.as_ref());
    let mut assumptions = assumptions(&target, &policy, Horizon::Today, foreign.is_some());
    let has_loaded = [&args.a, &args.b].iter().any(|path| *path == Path::new(LOADED));
    let mut notes = other_settings(&loads[0].set.settings, &loads[1].set.settings, has_loaded);
    if args.covers {
        assumptions.push(COVERS_ASSUMES.to_owned());
        let dropped: Vec<String> =
            companions_dropped(&proof.sets, &judge.call_tables()).into_iter().map(show_record_type).collect();
        notes.extend(
            dropped.first().map(|_| format!("B excludes the {} records of the events that it logs.", listed(&dropped))),
        );
        let unread = loads[0]
            .refusals
            .iter()
            .filter(|refusal| refusal.when == When::Always && refusal.diagnostic.code != Code::Duplicate);
        let unread = unread.filter(|_| !args.reading.keep_going).map(|refusal| refusal.diagnostic.line.place());
        proof.doubts.extend(unread.map(|place| {
            format!("{place} does not load on this target, so it was not checked; --keep-going leaves it out")
        }));
    } else {
        notes.extend(policy.allowance());
    }
    let verdict = proof.verdict();
    let is_off = |side: usize| loads[side].set.settings.enabled == Some(0);
    notes.extend(
        (0..2)
            .filter(|side| is_off(*side) && !is_off(1 - side))
            .map(|side| format!("{} has auditing off (`-e 0`).", SIDES[side])),
    );
    notes.extend(unchecked_kernel_caution(&target));

    let json = || {
        json!({
            "verdict": verdict.word(),
            "covers": (args.covers && verdict != Verdict::Undecided).then_some(verdict == Verdict::Same),
            "target": target::to_json(&target),
            "guard": policy.level.word(),
            "differences": differences::json(&proof.differences, &proof.sets),
            "truncated": proof.truncated && verdict == Verdict::Different,
            "doubts": proof.doubts,
            "refused": { "a": input::refusals_json(&loads[0]), "b": input::refusals_json(&loads[1]) },
            "assumptions": assumptions,
            "notes": notes,
        })
    };
    let text = || {
        let mut text = match verdict {
            Verdict::Same => format!(
                "{} on {target}.\nThe proof assumes that {}.\n",
                if args.covers { "Covered: B logs every event that A does" } else { "Same: A and B log the same" },
                printable(&assumptions.join("; "))
            ),
            Verdict::Different => {
                let word = if args.covers { "Not covered" } else { "Different" };
                format!("{word}, on {target}.\n{}\n", differences::text(&proof.differences, &proof.sets))
            }
            Verdict::Undecided if args.covers => format!("Undecided, on {target}.\n"),
            Verdict::Undecided => {
                format!("Undecided, on {target}. `systoll audit verify` can put it to a real kernel.\n")
            }
        };
        match verdict {
            Verdict::Different if proof.truncated => text += "There may be more differences than these.\n",
            Verdict::Undecided => text.extend(proof.doubts.iter().map(|doubt| format!("  {}\n", printable(doubt)))),
            _ => {}
        }
        notes.iter().fold(text, |text, note| text + &printable(note) + "\n")
    };
    output.result(json, text)?;
    Ok(verdict.into())
}

/// Settings that change how the machine behaves, but not which events the rules select.
/// The kernel has a value for each, so against the loaded rules only those count that the other set gives.
fn other_settings(a: &Settings, b: &Settings, has_loaded: bool) -> Vec<String> {
    let flag = |is_set: bool| is_set.then_some(1);
    let shown = |settings: &Settings| {
        [
            ("-D", flag(settings.clears_first)),
            ("-b", settings.backlog_limit),
            ("-f", settings.failure),
            ("-e", settings.enabled),
            ("--backlog_wait_time", settings.backlog_wait_time),
            ("--loginuid-immutable", flag(settings.loginuid_immutable)),
        ]
    };
    let differing = shown(a)
        .into_iter()
        .zip(shown(b))
        .filter(|(a, b)| a != b && !(has_loaded && a.1.and(b.1).is_none()))
        .map(|((option, _), _)| option.to_owned());
    let differing: Vec<String> = differing.collect();
    differing
        .first()
        .map(|_| format!("The sets differ in their control lines: {}.", differing.join(", ")))
        .into_iter()
        .collect()
}

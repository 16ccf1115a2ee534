//! `profile`.

use std::path::{Path, PathBuf};

use systoll_observe::profile::skew::Skew;
use systoll_observe::profile::{Event, NOTED_SHARE, PileUp, Profile, Recording, Request, SampleSet};
use systoll_text::units::{percent, time};
use systoll_text::{aligned, printable};

use crate::following::{StackFiles, headed, tasks_text};
use crate::output::{Exit, Output, paragraphs};
use crate::watching::{SaveFlag, Workload};

const STACKS_SHOWN: usize = 5;
const FRAMES_SHOWN: usize = 8;
const TEXT_ROWS: usize = 15;
const JSON_ROWS: usize = 200;
/// Enough for a flame graph, in a file that can be opened again.
const SAVED_ROWS: usize = 10_000;

#[derive(Clone, Copy, clap::ValueEnum)]
enum EventName {
    Cycles,
    CpuClock,
}

/// Sample a program: its top functions and stacks in user space and the kernel, and a flame graph.
#[derive(clap::Args)]
#[command(after_help = "Exits 1 if --skew finds skew, and 3 if there are no samples or --skew has only one event.")]
pub struct Args {
    /// In place of sampling, read the output of `perf script` or `perf report --stdio`.
    #[arg(value_name = "FILE", num_args = 0..=2, conflicts_with_all = ["subject", "event", "frequency", "stack_bytes"])]
    files: Vec<PathBuf>,
    /// Compare cycles with cpu-clock: sample with both at once, or take them from the files.
    #[arg(long)]
    skew: bool,
    /// What takes the samples [default: cycles, if there is a counter]
    #[arg(long, conflicts_with = "skew")]
    event: Option<EventName>,
    /// Samples a second, for each running thread.
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 997, value_parser = clap::value_parser!(u64).range(1..=20_000))]
    frequency: u64,
    /// How much of the user's stack each sample copies, to find the callers. With 0, frame pointers find them.
    #[arg(long, value_name = "BYTES", default_value_t = 16_384, value_parser = clap::value_parser!(u32).range(..=60_000))]
    stack_bytes: u32,
    /// The most functions to list [default: 15, and 200 in JSON]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    stacks: StackFiles,
    #[command(flatten)]
    save: SaveFlag,
    #[command(flatten)]
    workload: Workload,
}

fn record(args: &Args) -> anyhow::Result<SampleSet> {
    let event = match args.event {
        Some(EventName::Cycles) => Event::Cycles,
        Some(EventName::CpuClock) => Event::Timer,
        None if args.skew => Event::Both,
        None => Event::Best,
    };
    let request = Request { event, hertz: args.frequency, copied_bytes: args.stack_bytes.next_multiple_of(8) };
    SampleSet::record(&args.workload.required_watch()?, &request)
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let file = args.stacks.check().and_then(|()| args.save.checked())?;
    let set = if args.files.is_empty() { record(args)? } else { SampleSet::read(&args.files, args.skew)? };
    let profile = Profile::of_set(&set, args.skew, args.top.unwrap_or(if output.json { JSON_ROWS } else { TEXT_ROWS }));
    let whole = file.map(|_| Profile::of_set(&set, args.skew, SAVED_ROWS));
    if !args.stacks.write(|| set.events[0].weighted_stacks(), &title(&profile), output)? {
        output.deliver_printed([&profile, whole.as_ref().unwrap_or(&profile)], file, text)?;
    } else if let Some((path, whole)) = file.filter(|path| *path != Path::new("-")).zip(whole) {
        systoll_store::save_printed(path, &whole)?;
    }
    Ok(match profile.skew {
        Some(Skew { skewed: true, .. }) => Exit::Different,
        None if args.skew || set.events[0].is_empty() => Exit::Undecided,
        _ => Exit::Fine,
    })
}

fn title(profile: &Profile) -> String {
    let of = profile.recording.as_ref().map(|of| format!(" of {} in {:.2} s", of.subject, of.duration_s));
    printable(&format!("{} samples{}", profile.event, of.unwrap_or_default()))
}

fn text(profile: &Profile) -> String {
    let mut text = profile.skew.as_ref().map_or_else(|| functions_text(profile), skew_text);
    text += &tasks_text(&profile.tasks);
    text.extend(profile.pile_ups.iter().map(pile_up_text));
    if let Some(Recording { sampling_ns_per_sample: Some(ns), frequency_hz, .. }) = profile.recording {
        let (cost, share) = (time(ns), percent(ns * frequency_hz as f64 / 1e9));
        text += &format!("A sample costs about {cost}, timed, so sampling slows a running thread by {share}.\n");
    }
    text + &paragraphs(&profile.notes)
}

fn functions_text(profile: &Profile) -> String {
    let count = profile.samples.map(|count| format!("{count} ")).unwrap_or_default();
    let at_least = if profile.unlisted_share >= NOTED_SHARE { "at least " } else { "" };
    let (title, kernel) = (title(profile), percent(profile.kernel_share));
    let mut text = format!("{count}{title}, {at_least}{kernel} of them in the kernel.\n\n");
    let rows = profile.functions.iter().map(|function| {
        let is_piled_on =
            function.binary == "kernel" && profile.pile_ups.iter().any(|pile_up| pile_up.function == function.name);
        let name = printable(&function.name) + if is_piled_on { "  <- pile-up" } else { "" };
        vec![percent(function.self_share), percent(function.total_share), printable(&function.binary), name]
    });
    if !profile.functions.is_empty() {
        text += &(aligned(&headed(["   self", "total", "in", "function"], rows), 0..2) + "\n");
    }
    if !profile.stacks.is_empty() {
        text += "Top stacks, from the innermost function out\n";
        for stack in profile.stacks.iter().take(STACKS_SHOWN) {
            let frames = stack.frames.iter().rev().take(FRAMES_SHOWN).map(|frame| printable(frame));
            let frames: Vec<_> = frames.chain((stack.frames.len() > FRAMES_SHOWN).then(|| "…".to_owned())).collect();
            text += &format!("{:>7}  {}\n", percent(stack.share), frames.join(" < "));
        }
        text.push('\n');
    }
    text
}

fn pile_up_text(pile_up: &PileUp) -> String {
    let mut text = printable(&format!("Pile-up: {pile_up}")) + "\n";
    for one in &pile_up.callers {
        text += &format!("{:>7}  {}\n", percent(one.share), printable(&one.callers.join(" < ")));
    }
    text + "\n"
}

fn skew_text(skew: &Skew) -> String {
    let [a, b] = skew.events.each_ref().map(|event| printable(event));
    let rows = skew.functions.iter().map(|one| {
        let [share_a, share_b] = one.shares.map(percent);
        let [rank_a, rank_b] = one.ranks.map(|rank| rank.map_or("-".to_owned(), |rank| rank.to_string()));
        let mut name = printable(&one.name);
        name.extend(one.skewed.then_some("  <- skewed"));
        name.extend(one.enables_interrupts.then_some("  <- pile-up"));
        vec![share_a, rank_a, share_b, rank_b, format!("{:+.1}", 100.0 * (one.shares[1] - one.shares[0])), name]
    });
    let rows = aligned(&headed([&a, "rank", &b, "rank", "points", "function"], rows), 0..5);
    let verdict = if skew.skewed { "disagree" } else { "agree, within five points or the noise for every function" };
    format!("{rows}\n{a} and {b} {verdict}: {} of the samples fall elsewhere.\n\n", percent(skew.moved_share))
}

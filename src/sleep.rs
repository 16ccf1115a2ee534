//! `sleep`.

use systoll_measure::flood_guard::FloodGuard;
use systoll_observe::sleep::{Cause, Condition, Experiment, Sleeper, Split, Thread, Wakeup, WakeupLatencies};
use systoll_report::task_tables;
use systoll_text::units::{percent, time, whole_time};
use systoll_text::{printable, table};
use systoll_trace::split::Task;

use crate::following::{headed, histogram, percentiles, tasks_text};
use crate::output::{Exit, Output, paragraphs};
use crate::watching::{SaveFlag, Workload};

const THREADS_SHOWN: usize = 10;
const LONGEST_SLEEP_NS: u64 = 1_000_000_000;

/// Say why a sleep takes longer than was asked, or how long a program's threads wait for a CPU.
#[derive(clap::Args)]
pub struct Args {
    /// The sleeps to try, such as 50us or 1ms.
    #[arg(value_name = "TIME", default_value = "1us", value_parser = asked, conflicts_with = "subject")]
    asked_ns: Vec<u64>,
    /// Sleeps under each condition [default: up to 1000]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000), conflicts_with = "subject")]
    count: Option<u32>,
    /// Sleep on this CPU only.
    #[arg(long, value_name = "N", conflicts_with = "subject")]
    cpu: Option<usize>,
    /// The real-time condition's FIFO priority.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(i32).range(1..=99), conflicts_with = "subject")]
    priority: i32,
    /// List so many wake-ups: those that waited the longest for a CPU.
    #[arg(long, value_name = "N", default_value_t = 5)]
    wakeups: usize,
    /// Make the sleeps even if audit may log them, at a record a call, or if that cannot be told.
    #[arg(long)]
    allow_logged: bool,
    #[command(flatten)]
    save: SaveFlag,
    #[command(flatten)]
    workload: Workload,
}

fn asked(text: &str) -> Result<u64, &'static str> {
    Some(crate::times::nanoseconds(text)?)
        .filter(|ns| (1..=LONGEST_SLEEP_NS).contains(ns))
        .ok_or("give a time from 1ns to 1s")
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let (file, flood_guard) = (args.save.checked()?, &mut FloodGuard::new(args.allow_logged));
    if let Some(watch) = args.workload.watch()? {
        let latencies = WakeupLatencies::record(&watch, args.wakeups, flood_guard)?;
        return output.deliver_printed([&latencies; 2], file, program_text).map(|()| Exit::Fine);
    }
    let (sleeper, count) = (Sleeper { cpu: args.cpu, priority: args.priority }, args.count.map(|count| count as usize));
    let experiment = Experiment::run(sleeper, &args.asked_ns, count, args.wakeups, flood_guard)?;
    output.deliver_printed([&experiment; 2], file, experiment_text).map(|()| Exit::Fine)
}

fn title(condition: Condition) -> &'static str {
    match condition {
        Condition::Default => "default",
        Condition::NoSlack => "timer slack at 1 ns",
        Condition::Realtime => "real-time priority",
        Condition::Ptrace => "under ptrace, as by strace",
    }
}

fn verdict(split: &Split, slack_ns: u64) -> String {
    match split.verdict {
        Cause::Slack => format!(
            "Verdict: timer slack. The kernel may delay this thread's timers by {}, to serve several at once.\n\
             Remedy: prctl(PR_SET_TIMERSLACK, 1) in the thread, `echo 1 > /proc/TID/timerslack_ns`, TimerSlackNSec=1 in a \
             systemd unit, or real-time priority.\n",
            whole_time(slack_ns)
        ),
        Cause::TimerAndWakeup => "Verdict: the timer and the wake-up: the interrupt, leaving an idle state and, in a virtual machine, the host.\n\
             Remedy: spin for waits this short. For longer ones, limit idle states (/dev/cpu_dma_latency), or in a virtual machine \
             use the haltpoll idle driver.\n"
            .to_owned(),
        Cause::RunQueue => "Verdict: the run queue. The thread is woken in time, and waits for a CPU that others are using.\n\
             Remedy: a higher or a real-time priority (nice, chrt), a CPU of its own, or less load.\n"
            .to_owned(),
    }
}

fn wakeups_text(wakeups: &[Wakeup]) -> String {
    let row = |one: &Wakeup| {
        let wait = one.wait_ns.map_or_else(|| "?".to_owned(), whole_time);
        let times = [one.delay_ns, one.run_ns, one.preempted_ns].map(whole_time);
        [format!("  {:.6} s", one.at_ns as f64 / 1e9), one.thread.to_string(), wait].into_iter().chain(times).collect()
    };
    let rows = table(&headed(["  at", "thread", "wait", "delay", "run", "preempted"], wakeups.iter().map(row)));
    wakeups.first().map(|_| format!("\nThe wake-ups with the longest scheduling delay\n{rows}")).unwrap_or_default()
}

fn split_text(experiment: &Experiment, split: &Split) -> String {
    let variants: Vec<_> = experiment.variants.iter().filter(|variant| variant.asked_ns == split.asked_ns).collect();
    let mut text = format!(
        "A sleep of {} takes {}, timed.\n\n{}\nBy default\n{}",
        whole_time(split.asked_ns),
        whole_time(variants[0].took.median_ns),
        percentiles(variants.iter().map(|variant| (title(variant.name), &variant.took))),
        histogram(&variants[0].took)
    );
    let timer = if split.run_queue_ns.is_some() { "timer and wake-up" } else { "timer, wake-up and run queue" };
    let parts = [
        ("timer slack", Some(split.slack_ns)),
        (timer, Some(split.timer_and_wakeup_ns)),
        ("run-queue delay", split.run_queue_ns),
    ];
    let part = |(name, ns): (&str, Option<u64>)| {
        Some(vec![format!("  {name}"), whole_time(ns?), percent(ns? as f64 / split.oversleep_ns.max(1) as f64)])
    };
    let parts: Vec<_> = parts.into_iter().filter_map(part).collect();
    text += &format!("\nOf the {} too much\n{}", whole_time(split.oversleep_ns), table(&parts));
    text + &wakeups_text(&split.wakeups) + "\n" + &verdict(split, experiment.timer_slack_ns) + "\n"
}

fn experiment_text(experiment: &Experiment) -> String {
    let mut text: String = experiment.splits.iter().map(|split| split_text(experiment, split)).collect();
    let steps = experiment.sweep.iter().map(|step| {
        vec![format!("  {}", whole_time(step.asked_ns)), whole_time(step.default_ns), whole_time(step.no_slack_ns)]
    });
    text += &table(&headed(["asked", "default", "no slack"], steps));
    let shortest = |ns: Option<u64>| ns.map_or_else(|| "longer than any of these".to_owned(), whole_time);
    text += &format!(
        "The shortest sleep worth asking for, which takes at most twice as long, is {}; without slack, {}.\n\n\
         Measuring adds a clock reading of {} to each figure.",
        shortest(experiment.shortest_sleep_ns),
        shortest(experiment.shortest_sleep_without_slack_ns),
        whole_time(experiment.clock_read_ns)
    );
    text.extend(experiment.splits[0].tracing_ns.map(|ns| {
        format!(" The wake-ups were traced in a run of their own, whose median differed by {}.", time(ns as f64))
    }));
    text + "\n" + &paragraphs(&experiment.notes)
}

fn program_text(program: &WakeupLatencies) -> String {
    let WakeupLatencies { duration_s, wait, delay, run, .. } = program;
    let subject = printable(&program.subject);
    let mut text = format!("In {duration_s:.2} s, {subject} had {} wake-ups, timed.\n", delay.count);
    if delay.count > 0 {
        let kinds = [("wait, until woken", wait), ("delay, until on a CPU", delay), ("run, until blocked", run)];
        text += &format!("\n{}\nScheduling delay\n{}", percentiles(kinds), histogram(delay));
    }
    let thread =
        |one: &Thread| Task { pid: one.thread, thread: None, name: one.name.clone(), figures: one.sums.clone() };
    if !program.tasks.is_empty() {
        text += &format!("\n{}", tasks_text(&program.tasks).trim_end_matches('\n'));
        text.push('\n');
    } else if !program.threads.is_empty() {
        let mut table = task_tables::table(&Vec::from_iter(program.threads.iter().map(thread)), THREADS_SHOWN);
        "thread".clone_into(&mut table.heading[0]);
        text += &format!("\n{}", table.text());
    }
    text += &(wakeups_text(&program.wakeups) + "\n");
    if let Some(slack) = program.timer_slack_ns.map(whole_time) {
        text += &format!("Its timer slack is {slack}, which is part of the wait after a timed sleep.\n");
    }
    if let Some(added) = program.tracing_ns_per_wakeup.map(whole_time) {
        text += &format!("Being watched adds about {added} to each wake-up.\n");
    }
    text + &paragraphs(&program.notes)
}

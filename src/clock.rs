//! `clock`.

use systoll_measure::flood_guard::FloodGuard;
use systoll_observe::clock::{ClockCost, ClockReads, ClockUsage, Clocks};
use systoll_text::units::{figure, time};
use systoll_text::{counted, printable, table};

use crate::following::{headed, tasks_text};
use crate::output::{Exit, Output, paragraphs};
use crate::watching::Workload;

/// Say what each clock resolves and costs and whether it enters the kernel, or which clocks a program reads.
#[derive(clap::Args)]
pub struct Args {
    /// Time the readings that are syscalls even if audit may log them, at a record a call, or if that cannot be told.
    #[arg(long)]
    allow_logged: bool,
    #[command(flatten)]
    workload: Workload,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let (watch, mut clocks) = (args.workload.watch()?, Clocks::measure(&mut FloodGuard::new(args.allow_logged)));
    if let Some(watch) = watch {
        clocks.usage = Some(ClockUsage::record(&watch, &clocks.clocks)?);
    }
    output.show(&clocks, text).map(|()| Exit::Fine)
}

fn text(clocks: &Clocks) -> String {
    clocks.usage.as_ref().map_or_else(|| clocks_text(clocks), |usage| usage_text(usage, clocks))
        + &paragraphs(&clocks.notes)
}

fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "?".to_owned(), show)
}

fn source_text(clocks: &Clocks) -> String {
    let source = clocks.clock_source.as_deref().unwrap_or("not known");
    let others = Vec::from_iter(clocks.available_sources.iter().map(String::as_str).filter(|other| *other != source));
    let others =
        if others.is_empty() { "no other is offered" } else { &format!("also offered: {}", others.join(", ")) };
    let mut text = format!("The clock source is {source}; {others}.\n");
    if clocks.falls_back == Some(true) {
        text += "The vDSO cannot read it, so every fine reading falls back to a system call, and pays its whole toll. Choose another in \
                 /sys/devices/system/clocksource/clocksource0/current_clocksource; if tsc is missing, `dmesg | grep -i tsc` says why.\n";
    }
    text
}

fn clocks_text(clocks: &Clocks) -> String {
    let row = |clock: &ClockCost| {
        let [resolution, step] =
            [clock.resolution_ns, clock.smallest_step_ns].map(|ns| or_unknown(ns, |ns| time(ns as f64)));
        let by = or_unknown(clock.in_vdso, |stays| if stays { "vDSO" } else { "syscall" }.to_owned());
        vec![clock.name.clone(), resolution, step, time(clock.read_ns), by, time(clock.shortest_event_ns)]
    };
    let heading = ["clock", "resolution", "smallest step", "a read, timed", "by", "shortest event"];
    let mut text = table(&headed(heading, clocks.clocks.iter().map(row))) + "\n" + &source_text(clocks);
    text.extend(clocks.shortest_event_ns.map(|ns| {
        format!("The shortest event worth timing is {}: below that, the monotonic clock's own error is more than a tenth.\n", time(ns))
    }));
    if !clocks.clocks.is_empty() {
        text += &format!("The timing loop adds {} ns to each read.\n", figure(clocks.loop_ns));
    }
    text
}

fn usage_text(usage: &ClockUsage, clocks: &Clocks) -> String {
    let row = |one: &ClockReads| {
        let [vdso, syscalls] = [one.vdso_calls, one.syscalls].map(|count| or_unknown(count, |count| count.to_string()));
        let cost = or_unknown(one.modelled_ns_per_second, time);
        vec![format!("  {}", one.name), one.reads.to_string(), figure(one.per_second), vdso, syscalls, cost]
    };
    let reads: u64 = usage.readings.iter().map(|one| one.reads).sum();
    let (subject, times) = (printable(&usage.subject), counted(reads as usize, "time"));
    let mut text = format!("In {:.2} s, {subject} read a clock {times}.\n\n", usage.duration_s);
    if reads > 0 {
        let heading = ["", "reads", "a second", "vDSO calls", "syscalls", "CPU a second, modelled"];
        text += &(table(&headed(heading, usage.readings.iter().map(row))) + "\n");
    }
    text += &(tasks_text(&usage.tasks) + &source_text(clocks));
    for (what, ns) in [("vDSO call", usage.watching_ns_per_vdso_call), ("syscall", usage.watching_ns_per_syscall)] {
        text.extend(ns.map(|ns| {
            format!("Being counted adds {} to each {what}, timed, which lowers a busy reader's rate.\n", time(ns))
        }));
    }
    text + &paragraphs(&usage.notes)
}

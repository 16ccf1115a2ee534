//! Rules come, go, are replaced and die with their directories, against syscall loops on two CPUs, while KASAN,
//! lockdep and RCU's checks watch and allocations fail. No record may be lost or added, and the kernel must be silent.

mod actors;
mod log;
mod watch;

use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use systoll_guest::{Clock, Guest};

use crate::common::{self, Scratch, report_goal};
use crate::{Args, inputs};
pub use watch::inside;

pub const ROLE: &str = "churn";

#[derive(Serialize, Deserialize)]
pub struct Job {
    seconds: u64,
    seed: u64,
    policies: Vec<Vec<u8>>,
    /// Whether the index is the module's, which is then also turned on and off.
    has_module: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    cpus: usize,
    /// What each actor does, and how often it did.
    deeds: Vec<(String, u64)>,
    /// For each kind of marked call: how many should be in the log, and how many are.
    marked: Vec<(String, u64, u64)>,
    /// Of the looks at the index, those that found none and those that found one.
    looks: [u64; 2],
    failed_allocations: u64,
    has_index_at_end: bool,
    /// Rules that outlived their directory.
    undead_rules: usize,
    reports: Vec<String>,
}

pub fn check(args: &Args) -> anyhow::Result<bool> {
    let variant = format!("--debug indexed --series {}", args.patched_series());
    Ok(judge(&run(&inputs::guest(&variant, ROLE)?, if args.quick { 60 } else { 600 }, args)?))
}

/// The same churn must find out a module that overlooks new rules for as long as its index takes to build.
pub fn check_module(args: &Args) -> anyhow::Result<bool> {
    ensure_safe_patching()?;
    let (guest, scratch) = (inputs::guest("--debug module", ROLE)?, Scratch::new());
    let is_met = judge(&run(&guest, if args.quick { 60 } else { 600 }, args)?);
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/kernel/fastpath");
    common::run(Command::new("cp").arg("-r").arg(source).arg(scratch.path("source")), b"").exits(0);
    let exit = scratch.read("source/exit.c").replace("is_bare(ctx) && index_is_complete()", "is_bare(ctx)");
    scratch.write("source/exit.c", exit);
    let (headers, mutant) = (guest.kernel_image.with_file_name("livepatch-debug"), scratch.path("mutant.ko"));
    common::run(Command::new(scratch.path("source/build")).args([&headers, &guest.kernel_image, &mutant]), b"")
        .exits(0);
    let found = run(&Guest { module: Some(mutant), ..guest }, 40, args)?;
    let missed: u64 = found.marked.iter().map(|(_, due, logged)| due.saturating_sub(*logged)).sum();
    Ok(report_goal(format!("without its look at the rules' changes, it loses {missed} records"), missed > 0) && is_met)
}

/// An older QEMU can keep one CPU's translation of a breakpoint that the other has removed, and the guest then panics.
fn ensure_safe_patching() -> anyhow::Result<()> {
    let banner = String::from_utf8(Command::new("qemu-system-x86_64").arg("--version").output()?.stdout)?;
    let numbers = banner.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse::<u32>().ok());
    anyhow::ensure!(
        numbers.take(2).ge([8, 1]),
        "patching a kernel on two CPUs needs QEMU 8.1 or later; Debian 12 has one in bookworm-backports"
    );
    Ok(())
}

fn run(guest: &Guest, seconds: u64, args: &Args) -> anyhow::Result<Outcome> {
    let guest = Guest { cpus: 2, timeout: Duration::from_secs(150), ..guest.clone() };
    let job = Job { seconds, seed: args.seed, policies: inputs::policies()?, has_module: guest.module.is_some() };
    println!("\n{seconds} s of churn with KASAN, lockdep and RCU checking");
    Ok(guest.run(&job, Clock::Real, "enforcing=0 log_buf_len=4M kasan_multi_shot", &|_| {})?)
}

fn judge(found: &Outcome) -> bool {
    found.reports.iter().for_each(|line| println!("    {line}"));
    let [without, with] = found.looks;
    let mut goals = vec![
        (format!("{} lines of reports from the kernel", found.reports.len()), found.reports.is_empty()),
        (format!("{} CPUs", found.cpus), found.cpus == 2),
        (format!("the index was in use at {with} of {} looks", with + without), with > 0 && without > 0),
        (format!("{} of its allocations were made to fail", found.failed_allocations), found.failed_allocations > 0),
        ("it was back at the end".to_owned(), found.has_index_at_end),
        (format!("{} rules outlived their directory", found.undead_rules), found.undead_rules == 0),
    ];
    goals.extend(found.deeds.iter().map(|(deed, times)| (format!("{times} {deed}"), *times > 0)));
    goals.extend(
        found.marked.iter().map(|(kind, due, logged)| (format!("{kind}: {logged} logged, {due} due"), due == logged)),
    );
    goals.into_iter().fold(true, |all_met, (line, is_met)| report_goal(line, is_met) && all_met)
}

//! Rules come, go, are replaced and die with their directories, against syscall loops on two CPUs, while KASAN,
//! lockdep and RCU's checks watch and allocations fail. No record may be lost or added, and the kernel must be silent.

mod actors;
mod log;
mod watch;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use systoll_guest::{Clock, Guest};

use crate::common::report_goal;
use crate::{Args, inputs};
pub use watch::inside;

pub const ROLE: &str = "churn";

#[derive(Serialize, Deserialize)]
pub struct Job {
    seconds: u64,
    seed: u64,
    policies: Vec<Vec<u8>>,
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
    let guest = Guest { cpus: 2, timeout: Duration::from_secs(150), ..inputs::guest("--debug indexed", ROLE)? };
    let job = Job { seconds: if args.quick { 60 } else { 600 }, seed: args.seed, policies: inputs::policies()? };
    let found: Outcome = guest.run(&job, Clock::Real, "enforcing=0 log_buf_len=4M kasan_multi_shot", &|_| {})?;

    println!("\n{} s of churn with KASAN, lockdep and RCU checking", job.seconds);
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
    Ok(goals.into_iter().fold(true, |all_met, (line, is_met)| report_goal(line, is_met) && all_met))
}

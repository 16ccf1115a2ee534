//! The wake-ups of another program.

use serde::{Deserialize, Serialize};
use systoll_linux::perf::Source;
use systoll_measure::flood_guard::FloodGuard;
use systoll_stats::Summary;
use systoll_store::Printed;
use systoll_trace::procfs;
use systoll_trace::scope::Watch;
use systoll_trace::session::Session;
use systoll_trace::split::Task;

use super::wakeups::{Thread, Wakeup, WakeupSums, WakeupTracker};

/// How long a program's threads slept, waited for a CPU, and ran, over all their wake-ups.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct WakeupLatencies {
    pub subject: String,
    pub duration_s: f64,
    /// Of its first thread.
    pub timer_slack_ns: Option<u64>,
    /// From blocking to being woken.
    pub wait: Summary,
    /// From being woken to running.
    pub delay: Summary,
    /// On a CPU, until blocking again.
    pub run: Summary,
    /// Those that were kept from a CPU the longest come first.
    pub threads: Vec<Thread>,
    /// Likewise, with `--by`.
    #[serde(default)]
    pub tasks: Vec<Task<WakeupSums>>,
    /// Those with the longest delays, in the order of time.
    pub wakeups: Vec<Wakeup>,
    pub tracing_ns_per_wakeup: Option<u64>,
    pub lost_events: u64,
    /// Of threads that were too new to be watched yet.
    pub missed_wakeups: u64,
    pub notes: Vec<String>,
}

impl Printed for WakeupLatencies {
    const KIND: &str = "sleep-program";
}

impl WakeupLatencies {
    pub fn record(watch: &Watch, listed: usize, flood_guard: &mut FloodGuard) -> anyhow::Result<WakeupLatencies> {
        let (subject, mut session) = (watch.scope.to_string(), Session::holding(watch)?);
        let threads = session.threads();
        let timer_slack_ns = threads.first().and_then(|first| procfs::text(*first, "timerslack_ns")?.parse().ok());
        let mut wakeups = WakeupTracker::open(&threads, listed, watch.by)?;
        let mut recorder = session.attach(&[Source::Switches])?;
        recorder.enable()?;
        wakeups.begin();
        let mut stats = session.record(recorder, &mut wakeups)?;
        if let lost @ 1.. = wakeups.lost {
            stats.notes.push(format!("{lost} events were lost, and their wake-ups with them."));
        }
        if let missed @ 1.. = wakeups.missed {
            stats
                .notes
                .push(format!("{missed} wake-ups are left out: a new thread's are seen only from about 10 ms on."));
        }
        Ok(WakeupLatencies {
            subject,
            duration_s: stats.seconds,
            timer_slack_ns,
            wait: wakeups.waits.summary(),
            delay: wakeups.delays.summary(),
            run: wakeups.runs.summary(),
            threads: wakeups.threads(),
            tasks: wakeups.tasks(),
            wakeups: wakeups.slowest(),
            tracing_ns_per_wakeup: super::tracing_ns(flood_guard).ok(),
            lost_events: wakeups.lost,
            missed_wakeups: wakeups.missed,
            notes: stats.notes,
        })
    }
}

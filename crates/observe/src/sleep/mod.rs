//! `sleep`: why a sleep takes longer than was asked.

mod program;
pub(crate) mod sleeper;
mod wakeups;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use systoll_linux::clocks::Clock;
use systoll_linux::perf::{Recorder, Source, Subject};
use systoll_measure::flood_guard::{FloodGuard, Risk};
use systoll_stats::{Latencies, Summary};
use systoll_store::Printed;
use systoll_trace::ordered_events::Round;
use systoll_trace::overhead::this_thread;
use systoll_trace::scope::refusal;
use systoll_trace::session::Consumer;
use wakeups::WakeupTracker;

pub use program::WakeupLatencies;
pub use sleeper::{Condition, Sleeper};
pub use wakeups::{Thread, Wakeup, WakeupSums};

/// The conditions take turns, so that all meet the same noise.
const ROUNDS: usize = 5;
const SLEEPING_NS: u64 = 400_000_000;
/// Each condition sleeps so long at most.
const MOST_SLEEPING_NS: u64 = 600_000_000_000;
const SWEEP_US: [u64; 13] = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000];

/// The times that whole sleeps of one length took under one condition.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Variant {
    pub name: Condition,
    pub asked_ns: u64,
    #[serde(flatten)]
    pub took: Summary,
    pub oversleep_ns: u64,
}

/// Where the median oversleep goes under the default condition.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Split {
    pub asked_ns: u64,
    pub oversleep_ns: u64,
    pub slack_ns: u64,
    /// With the run queue's part, if that is not known.
    pub timer_and_wakeup_ns: u64,
    /// Null if the scheduler's events could not be recorded.
    pub run_queue_ns: Option<u64>,
    pub verdict: Cause,
    /// What the scheduler's events added to a sleep in their own run.
    pub tracing_ns: Option<i64>,
    /// Those with the longest delays, in the order of time.
    pub wakeups: Vec<Wakeup>,
}

/// The largest part of an oversleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Slack,
    TimerAndWakeup,
    RunQueue,
}

/// The median times of one length of sleep, with and without timer slack.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Step {
    pub asked_ns: u64,
    pub default_ns: u64,
    pub no_slack_ns: u64,
}

/// How much longer than asked sleeps take on this machine, and why.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Experiment {
    pub timer_slack_ns: u64,
    /// Every time here includes this.
    pub clock_read_ns: u64,
    pub variants: Vec<Variant>,
    pub splits: Vec<Split>,
    pub sweep: Vec<Step>,
    /// From here up, no sleep of the sweep took more than twice what was asked.
    pub shortest_sleep_ns: Option<u64>,
    pub shortest_sleep_without_slack_ns: Option<u64>,
    pub notes: Vec<String>,
}

impl Printed for Experiment {
    const KIND: &str = "sleep";
}

struct TracedSleeps {
    median_ns: u64,
    delay_ns: u64,
    wakeups: Vec<Wakeup>,
}

fn median_of(times_ns: Vec<u64>) -> u64 {
    let mut latencies = Latencies::default();
    latencies.extend(times_ns);
    latencies.median_ns()
}

fn risk_of_sleeping(flood_guard: &mut FloodGuard) -> Option<Risk> {
    let sleep = || _ = sleeper::sleep(1, 1);
    flood_guard.risk_of_own(&["nanosleep", "clock_nanosleep"], None, sleep)
}

/// What being watched adds to a short sleep.
fn tracing_ns(flood_guard: &mut FloodGuard) -> anyhow::Result<u64> {
    risk_of_sleeping(flood_guard).map_or(Ok(()), Err)?;
    let (sleeper, asked_ns, count) = (Sleeper { cpu: None, priority: 1 }, 20_000, 200);
    let plain_ns = median_of(sleeper.times_ns(Condition::NoSlack, asked_ns, count)?);
    Ok(trace(sleeper, Condition::NoSlack, asked_ns, count, 0)?.median_ns.saturating_sub(plain_ns))
}

fn trace(
    sleeper: Sleeper,
    condition: Condition,
    asked_ns: u64,
    count: usize,
    listed: usize,
) -> anyhow::Result<TracedSleeps> {
    sleeper.within(condition, || {
        let mut wakeups = WakeupTracker::open(&[this_thread()], listed, None)?;
        let mut recorder =
            Recorder::open(&[Source::Switches], &Subject::Threads(vec![this_thread()])).map_err(refusal)?;
        recorder.enable()?;
        let median_ns = median_of(sleeper::sleep(asked_ns, count));
        recorder.disable()?;
        recorder.drain_all(|record| wakeups.consume(record));
        wakeups.drained(Round::Last);
        ensure!(wakeups.lost == 0, "{} of the scheduler's events were lost", wakeups.lost);
        // A sleep whose timer fires at once never leaves the CPU, and has no delay. The last one's run has no end.
        let unblocked = (count - 1).saturating_sub(wakeups.delays.count() as usize);
        wakeups.delays.extend(std::iter::repeat_n(0, unblocked));
        Ok(TracedSleeps { median_ns, delay_ns: wakeups.delays.median_ns(), wakeups: wakeups.slowest() })
    })
}

/// The oversleeps are by default and without slack. Gives the slack, the timer's and the run queue's part.
fn apportion(setting_ns: u64, oversleeps_ns: [u64; 2], delay_ns: u64) -> [u64; 3] {
    // What a sleep without slack gains beyond the setting, it gains by not going idle.
    let slack_ns = oversleeps_ns[0].saturating_sub(oversleeps_ns[1]).min(setting_ns);
    let rest_ns = oversleeps_ns[0] - slack_ns;
    // The delay is from another run, which may have met more load.
    let queue_ns = delay_ns.min(rest_ns);
    [slack_ns, rest_ns - queue_ns, queue_ns]
}

impl Experiment {
    pub fn run(
        sleeper: Sleeper,
        asked_ns: &[u64],
        count: Option<usize>,
        listed: usize,
        flood_guard: &mut FloodGuard,
    ) -> anyhow::Result<Experiment> {
        let sleeping_ns = asked_ns.iter().sum::<u64>().saturating_mul(count.unwrap_or(1) as u64);
        ensure!(sleeping_ns <= MOST_SLEEPING_NS, "that is more than ten minutes under each condition; lower --count");
        let allowed = systoll_linux::process::allowed_cpus()?;
        let is_allowed = sleeper.cpu.is_none_or(|cpu| allowed.contains(&cpu));
        ensure!(is_allowed, "that CPU is not one of those allowed: {allowed:?}");
        if let Some(risk) = risk_of_sleeping(flood_guard) {
            bail!("the loop of sleeps was not run: {}", risk.with_remedy());
        }
        // Hardened hosts log ptrace, which a tracer calls twice for each sleep.
        let trace_one = || _ = sleeper.times_ns(Condition::Ptrace, 1, 1);
        let tracer_risk = flood_guard.risk_of_own(&["ptrace", "wait4", "waitid"], None, trace_one);
        let mut experiment = Experiment {
            timer_slack_ns: rustix::thread::current_timer_slack().context("cannot read the timer slack")?,
            clock_read_ns: crate::clock::costs::each_ns(|| Clock::MONOTONIC.read_ns()).round() as u64,
            ..Experiment::default()
        };
        for asked_ns in asked_ns {
            let count = count.unwrap_or((SLEEPING_NS / asked_ns).clamp(ROUNDS as u64, 1000) as usize);
            experiment.try_duration(sleeper, *asked_ns, count, listed, tracer_risk)?;
        }
        experiment.sweep(sleeper)?;
        Ok(experiment)
    }

    fn note(&mut self, note: String) {
        self.notes.extend((!self.notes.contains(&note)).then_some(note));
    }

    fn try_duration(
        &mut self,
        sleeper: Sleeper,
        asked_ns: u64,
        count: usize,
        listed: usize,
        tracer_risk: Option<Risk>,
    ) -> anyhow::Result<()> {
        let mut times = vec![Latencies::default(); Condition::ALL.len()];
        for share in (0..ROUNDS).map(|round| (count + round) / ROUNDS).filter(|share| *share > 0) {
            for (condition, times) in Condition::ALL.iter().copied().zip(&mut times) {
                if let Some(risk) = tracer_risk.filter(|_| condition == Condition::Ptrace) {
                    self.note(format!("The sleep under ptrace is left out: {}.", risk.with_remedy()));
                    continue;
                }
                match sleeper.times_ns(condition, asked_ns, share) {
                    Ok(more) => times.extend(more),
                    Err(error) if matches!(condition, Condition::Default | Condition::NoSlack) => return Err(error),
                    Err(error) => self.note(format!("One condition is left out: {error:#}.")),
                }
            }
        }
        let oversleep = |times: &Latencies| times.median_ns().saturating_sub(asked_ns);
        for (&name, times) in Condition::ALL.iter().zip(&times).filter(|(_, times)| times.count() > 0) {
            self.variants.push(Variant { name, asked_ns, took: times.summary(), oversleep_ns: oversleep(times) });
        }

        let traced = trace(sleeper, Condition::Default, asked_ns, count.clamp(2, 20_000), listed);
        let traced =
            traced.inspect_err(|error| self.note(format!("The run queue's part is not set apart: {error:#}."))).ok();
        let delay_ns = traced.as_ref().map_or(0, |traced| traced.delay_ns);
        let parts = apportion(self.timer_slack_ns, [&times[0], &times[1]].map(oversleep), delay_ns);
        let causes = [Cause::Slack, Cause::TimerAndWakeup, Cause::RunQueue].into_iter().zip(parts);
        self.splits.push(Split {
            asked_ns,
            oversleep_ns: oversleep(&times[0]),
            slack_ns: parts[0],
            timer_and_wakeup_ns: parts[1],
            run_queue_ns: traced.is_some().then_some(parts[2]),
            verdict: causes.max_by_key(|cause| cause.1).map_or(Cause::Slack, |cause| cause.0),
            tracing_ns: traced.as_ref().map(|traced| traced.median_ns as i64 - times[0].median_ns() as i64),
            wakeups: traced.map(|traced| traced.wakeups).unwrap_or_default(),
        });
        Ok(())
    }

    fn sweep(&mut self, sleeper: Sleeper) -> anyhow::Result<()> {
        for asked_ns in SWEEP_US.map(|us| us * 1000) {
            let count = (SLEEPING_NS / 20 / asked_ns).clamp(5, 51) as usize;
            let median = |condition| sleeper.times_ns(condition, asked_ns, count).map(median_of);
            let (default_ns, no_slack_ns) = (median(Condition::Default)?, median(Condition::NoSlack)?);
            self.sweep.push(Step { asked_ns, default_ns, no_slack_ns });
        }
        let shortest = |took: fn(&Step) -> u64| {
            self.sweep.iter().rev().take_while(|step| took(step) <= 2 * step.asked_ns).last().map(|step| step.asked_ns)
        };
        (self.shortest_sleep_ns, self.shortest_sleep_without_slack_ns) =
            (shortest(|step| step.default_ns), shortest(|step| step.no_slack_ns));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_add_up_and_slack_takes_only_what_removing_it_gains() {
        assert_eq!(apportion(50, [55, 8], 2), [47, 6, 2]);
        assert_eq!(apportion(50, [90, 3], 2), [50, 38, 2]);
        assert_eq!(apportion(50, [3000, 2980], 2970), [20, 10, 2970]);
        assert_eq!(apportion(50, [10, 20], 40), [0, 0, 10]);
        assert_eq!(apportion(50, [78, 20], 100), [50, 0, 28]);
    }
}

//! `clock`: what each clock resolves and costs, and who reads which.

pub(crate) mod costs;
mod usage;

use costs::{NAMES, each_ns};
use serde::{Deserialize, Serialize};
use systoll_measure::flood_guard::FloodGuard;
use systoll_store::Printed;

pub use costs::ClockCost;
pub use usage::{ClockCalls, ClockReads, ClockUsage};

const SOURCES: &str = "/sys/devices/system/clocksource/clocksource0";
/// The machine's clock source, and the cost of each clock that it feeds.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Clocks {
    pub clock_source: Option<String>,
    pub available_sources: Vec<String>,
    pub clocks: Vec<ClockCost>,
    /// By the monotonic clock.
    pub shortest_event_ns: Option<f64>,
    /// Whether the monotonic clock has to enter the kernel. Null if that is not known.
    pub falls_back: Option<bool>,
    /// The timing loop's own share of each `read_ns`.
    pub loop_ns: f64,
    pub notes: Vec<String>,
    /// Null unless a program was watched.
    pub usage: Option<ClockUsage>,
}

impl Printed for Clocks {
    const KIND: &str = "clock";
}

impl Clocks {
    /// A clock whose readings audit may log is left out.
    pub fn measure(flood_guard: &mut FloodGuard) -> Clocks {
        let words = |name: &str| {
            let text = std::fs::read_to_string(format!("{SOURCES}/{name}")).unwrap_or_default();
            text.split_whitespace().map(str::to_owned).collect::<Vec<_>>()
        };
        let (mut clocks, mut unknown, mut risky) = (Vec::new(), None, Vec::new());
        for (clock, name) in NAMES.into_iter().filter(|one| one.0.read_ns().is_some()) {
            match flood_guard.risk_of_reading(clock) {
                Some(risk) => risky.push((name, risk)),
                None => clocks.push(ClockCost::measure(clock, name, &mut unknown)),
            }
        }
        let left_out = risky.first().map(|(_, risk)| {
            let names: Vec<&str> = risky.iter().map(|one| one.0).collect();
            format!("A reading of {} is a syscall, and was not timed: {}.", names.join(", "), risk.with_remedy())
        });
        let monotonic = clocks.iter().find(|clock| clock.name == "CLOCK_MONOTONIC");
        let note = |error| {
            format!("Whether a reading enters the kernel is not known: finding out takes a seccomp filter ({error}).")
        };
        Clocks {
            clock_source: words("current_clocksource").pop(),
            available_sources: words("available_clocksource"),
            shortest_event_ns: monotonic.map(|clock| clock.shortest_event_ns),
            falls_back: monotonic.and_then(|clock| clock.in_vdso).map(|stays| !stays),
            loop_ns: if clocks.is_empty() { 0.0 } else { each_ns(|| ()) },
            notes: unknown.map(note).into_iter().chain(left_out).collect(),
            clocks,
            usage: None,
        }
    }
}

//! What a worker is asked, and what it answers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Probe;

pub const NAME: &str = "systoll-probe";

/// The first message to a worker.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub cpu: usize,
    /// A user and group id to run under.
    pub account: Option<u32>,
}

/// So many calls of a probe, between two readings of the clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub probe: Probe,
    pub calls: u64,
}

/// What a worker is to do next.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Size { probe: Probe, batch_ns: f64 },
    Time { batch: Batch, batches: usize },
    Count { batch: Batch, batches: usize },
    Tails { probe: Probe, calls: usize },
}

/// The time of one batch, and how disturbed the CPU was around it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sample {
    /// Of one call, without the empty loop.
    pub call_ns: f64,
    /// The slowest of the control loops around it.
    pub control_ns: f64,
}

/// What the perf counters read for one call.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CounterValues {
    pub per_call: BTreeMap<String, f64>,
    /// The least of all the events'.
    pub running_share: f64,
    pub missing: Option<String>,
}

//! Timing calls in helper processes, saving the results, and comparing them.
//!
//! This crate is internal to systoll and has no stable interface.

pub mod addresses;
pub mod bench;
pub mod calibrate;
pub mod campaign;
pub mod compare;
pub mod flood_guard;
mod helpers;
mod kauditd;
pub mod results;
pub mod trial;
pub mod worker;

pub use helpers::serve_if_helper;
pub use systoll_linux::probes::Probe;

/// The share of intervals that should hold the truth.
pub const CONFIDENCE: f64 = 0.95;

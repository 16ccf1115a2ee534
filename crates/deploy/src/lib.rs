//! Getting a tuned set into force: approval bundles, loading without a gap, and loading at boot.
//!
//! This crate is internal to systoll and has no stable interface.

pub mod apply;
pub mod approval;
mod as_hex;
pub mod at_boot;
pub mod attest;
pub mod bundle;
pub mod candidate;
pub mod change;
pub mod drift;
pub mod drop_in;
mod effects;
mod files;
pub mod health;
pub mod journal;
mod kernel;
pub mod next_boot;
pub mod plan;
mod rank;
pub mod stage;
pub mod state;
pub mod status;
pub mod this_boot;
mod unload;
pub mod watchdog;

/// A `struct audit_rule_data`.
pub type RawRule = Vec<u8>;

//! The commands that read rule sets for a host: from their arguments to their results. They load nothing but in a trial.
//!
//! This crate is internal to systoll and has no stable interface.

mod at_boot;
pub mod cost;
pub mod diff;
pub mod explain;
pub mod facts;
pub mod keep;
pub mod lint;
pub mod live;
pub mod log;
pub mod metrics;
pub mod show;
pub mod summary;
pub mod tune;
pub mod upgrade;

//! Other tools' text formats. Nothing here looks at the live machine.
//!
//! This crate is internal to systoll and has no stable interface.

pub mod perf_stat;

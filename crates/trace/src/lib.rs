//! The means of watching: perf events, probes, symbols, and tracefs with its journal. Not what the events mean.
//!
//! This crate is internal to systoll and has no stable interface.

pub mod address_spaces;
pub mod calls;
pub mod cgroup;
pub mod function_graph;
pub mod journal;
pub mod ordered_events;
pub mod overhead;
pub mod probes;
pub mod procfs;
pub mod sampling;
pub mod scope;
pub mod session;
pub mod split;
pub mod symbols;
pub mod unwind;

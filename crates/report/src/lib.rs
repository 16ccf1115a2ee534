//! From a saved result to its section of the report. Nothing here reads a file or writes markup.
//!
//! This crate is internal to systoll and has no stable interface.

pub mod fleet_tables;
mod input;
mod kinds;
mod node;
mod views;
mod words;

pub use input::Input;
pub use kinds::section as of_json;
pub use views::bench::{add_details as add_bench_details, alone as of_bench};
pub use views::deploy::bundle as of_bundle;
pub use views::fingerprint::add as add_fingerprint;
pub use views::fleet::view as of_fleet;
pub use views::mem::saved as of_memory;
pub use views::stacks::{folded as of_folded, perf as of_perf};
pub use views::toll::why as of_why;

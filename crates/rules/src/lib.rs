//! Linux audit rules: text → loaded rules → passes → text → proof.
//!
//! The groups below follow a rule set's way through `tune`. A module uses only its own group and those before it.
//!
//! Nothing here does I/O; facts about the target come in as values.
//! This crate is internal to systoll and has no stable interface.

// What the kernel and auditctl know, and the machine that a set is for.
pub mod abi;
pub mod code;
pub mod families;
pub mod kernel;
pub mod mask;
pub mod names;
pub mod target;
pub mod version;

// One rule, and the calls that it can match.
pub mod calls;
pub mod objects;
pub mod reach;
pub mod rule;
mod values;
pub mod wire;

// From the bytes of files to the set that the kernel would hold.
pub mod keep;
pub mod load;
pub mod set;
pub mod source;

// What a set does to an event.
pub mod describe;
pub mod event;
pub mod interpret;
pub mod predict;

// What a set costs.
pub mod cache;
pub mod calibration;
pub mod cost;
mod fast_path;
pub mod workload;

// Rewriting a set, and writing it out.
pub mod emit;
pub mod guard;
pub mod passes;

// Proving that two sets log the same.
pub mod hide;
pub mod meaning;
pub mod prove;

// Tuning, which drives all of the above.
pub mod map;
pub mod preconditions;
pub mod tune;

// The other questions about a set, and its way into a live kernel.
pub mod explain;
pub mod lint;
pub mod send;
pub mod show;
pub mod swap;
pub mod upgrade;

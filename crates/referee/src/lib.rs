//! Putting audit rules to a real kernel and the real auditctl, in a throwaway guest.
//!
//! This crate is internal to systoll and has no stable interface.

pub mod agent;
mod arguments;
pub mod count;
mod guests;
pub mod job;
mod judge;
pub mod kernels;
pub mod measure;
mod observed;
mod plan;
pub mod records;
mod script;
mod sequences;
mod spec;
pub mod transcript;
pub mod upgrade;
mod uring;
pub mod verify;

pub use job::{AUDITCTL, ROLE, Versions};

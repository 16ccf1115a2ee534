//! Putting audit rules to a real kernel and the real auditctl, in a throwaway guest.
//!
//! This crate is internal to systoll and has no stable interface.

pub mod agent;
pub mod count;
mod guests;
pub mod job;
mod judge;
pub mod kernels;
mod observed;
mod plan;
mod recipes;
pub mod records;
mod ring;
mod sequels;
mod shot;
pub mod stage;
pub mod transcript;
pub mod verify;

pub use job::{AUDITCTL, ROLE, Versions};

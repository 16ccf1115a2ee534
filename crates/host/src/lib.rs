//! A machine's files, accounts and loaded rules, read into facts.
//!
//! This crate is internal to systoll and has no stable interface.

pub mod accounts;
pub mod augenrules;
pub mod facts;
mod failure;
pub mod fingerprint;
pub mod input;
pub mod installed;
pub mod loaded;
pub mod loading;
mod mounts;
mod objects;
pub mod scratch;
pub mod scratch_sets;
pub mod snapshot;
mod target;
pub mod unit;

pub use failure::{BadInput, Cause, Failure};
pub use target::Host;

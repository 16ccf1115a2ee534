//! `fastpath`: building the module of `kernel/fastpath`, turning it on and off, and what it saves.
//!
//! This crate is internal to systoll and has no stable interface.

pub mod build;
mod module;
mod source;
pub mod status;
pub mod switch;

pub use source::is_checked_against;

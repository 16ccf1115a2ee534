//! Boot entries: reading them as the boot loader would, and editing them.
//!
//! Only `tree` reads files and only `journal` writes them. An edit is made to a [`Tree`] in memory, and that is read
//! afresh and held to what was asked for before anything is written.
//!
//! This crate is internal to systoll and has no stable interface.

pub mod args;
pub mod editor;
mod find;
mod grub;
pub mod journal;
pub mod listing;
mod new_kernels;
pub mod plan;
pub mod running;
pub mod setup;
pub mod syntax;
mod systemd_boot;
mod tree;

pub use find::Machine;
pub use tree::{Change, Tree};

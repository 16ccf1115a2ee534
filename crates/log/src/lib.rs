//! An audit log, counted: which rule logged each event, what another set would have logged, and what could be cut.
//!
//! It reads no file: events come in batches, and the target's files through [`Disk`].
//! This crate is internal to systoll and has no stable interface.

// From the names in an event's records to the paths that rules test.
mod disk;
mod locate;
mod paths;
mod resolve;

// The kernel's matching, where a field may be unknown.
mod fields;
mod filters;
mod judge;
mod matcher;
mod precedence;
mod ruling;
mod sets;

// Counting.
mod counter;
mod noise;
mod serials;
mod suggest;
mod texts;
mod timeline;

// The result.
mod backlog;
pub mod compare;
pub mod rankings;
pub mod result;
mod storage;
mod summary;

pub use counter::{Counter, Counts, Job};
pub use disk::{Disk, EntryKind, Listing, Provenance, is_open_to_users};
pub use sets::Sets;
pub use storage::Space;
pub use suggest::Adviser;
pub use summary::summarise;
pub use timeline::{Interval, Timeline};

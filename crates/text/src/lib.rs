//! Text on its way in and out: decoding, units, escaping and tables.
//!
//! This crate is internal to systoll and has no stable interface.

mod decode;
mod escape;
mod fit;
mod prose;
mod table;
pub mod units;
mod worded;

pub use decode::{decode, decoding};
pub use escape::{is_invisible, markdown, printable, spreadsheet_text};
pub use fit::{fit, set_table_width};
pub use prose::{abridged, counted, first_few, listed, suggestion};
pub use table::{Table, aligned, table};

/// Where a command's warnings and progress go while it works.
pub trait Messages: Sync {
    fn warn(&self, warning: &dyn std::fmt::Display);
    /// A `total` of 0 is unknown. The work is over once `done` equals it.
    fn progress(&self, what: &str, done: usize, total: usize);
}

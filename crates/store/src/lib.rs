//! Results as JSON: saved in a file or printed, and opened again by any later release.
//!
//! This crate is internal to systoll and has no stable interface.

mod output;
mod printed;
mod read;
mod saved;

pub use output::{cannot_write, check_inputs_are_spared, check_writable, write};
pub use printed::{Printed, Tagged, kind_of};
pub use read::{FieldGroup, field_group, from_json, parse_json, read_old_output, read_text};
pub use saved::{Document, Stored, open, open_old_output, save, save_printed, to_json};
use sha2::{Digest, Sha256};

/// In hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

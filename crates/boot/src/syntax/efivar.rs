//! systemd-boot's EFI variables, as efivarfs shows them.

use super::bytes::{decode, encode};

pub const VARIABLES: &str = "/sys/firmware/efi/efivars";
const VENDOR: &str = "4a67b082-0a4c-41cf-b6c7-440b29bb8c4f";
/// It outlasts a reset, and both the loader and the system may use it.
const ATTRIBUTES: [u8; 4] = [7, 0, 0, 0];
pub const DEFAULT: &str = "LoaderEntryDefault";
pub const ONE_SHOT: &str = "LoaderEntryOneShot";

pub fn variable_path(name: &str) -> String {
    format!("{VARIABLES}/{name}-{VENDOR}")
}

pub fn is_variable(path: &str) -> bool {
    path.starts_with(VARIABLES)
}

/// From the contents of its file: the attributes, then UTF-16.
pub fn variable_text(contents: &str) -> Option<String> {
    let bytes = encode(contents);
    let units = bytes.get(ATTRIBUTES.len()..)?.chunks_exact(2).map(|pair| u16::from_le_bytes([pair[0], pair[1]]));
    Some(String::from_utf16_lossy(&units.take_while(|unit| *unit != 0).collect::<Vec<_>>()))
}

pub fn variable_contents(text: &str) -> String {
    let units = text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes);
    decode(&ATTRIBUTES.into_iter().chain(units).collect::<Vec<u8>>())
}

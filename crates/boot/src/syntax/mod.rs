//! The boot loaders' languages. Nothing here opens a file or runs one.

pub mod bls;
pub(crate) mod bytes;
pub(crate) mod efivar;
pub mod env;
pub(crate) mod line;
pub mod script;
pub mod shell;
pub mod uki;
pub mod versions;

/// Where a text starts, past a byte order mark.
pub fn start_of(text: &str) -> usize {
    text.len() - text.trim_start_matches('\u{feff}').len()
}

pub fn line_at(text: &str, at: usize) -> usize {
    text[..at].matches('\n').count() + 1
}

pub fn newline_of(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

pub fn with_line_added(text: &str, line: &str) -> String {
    let newline = newline_of(text);
    format!("{text}{}{line}{newline}", if text.is_empty() || text.ends_with('\n') { "" } else { newline })
}

/// The variable's name that a text starts with.
fn leading_name(text: &str) -> &str {
    &text[..text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').unwrap_or(text.len())]
}

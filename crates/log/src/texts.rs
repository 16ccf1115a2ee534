//! The texts by which events are counted.

use systoll_rules::explain::{EventType, Recorded};
use systoll_rules::names::{show_record_type, show_uring_op};

/// Parts the texts of a row that has several. No path or key can hold it.
pub const SEPARATOR: &str = "\0";
/// The kernel's limit for a path. Longer texts are counted by their start.
const LONGEST_TEXT: usize = 4096;

/// Up to the limit, and up to a separator, which only a damaged record can hold.
pub fn bounded(text: &str) -> &str {
    match text.len() <= LONGEST_TEXT && !text.bytes().fold(false, |found, byte| found | (byte == 0)) {
        true => text,
        false => {
            let text = text.split('\0').next().unwrap_or_default();
            (0..=LONGEST_TEXT).rev().find_map(|end| text.get(..end.min(text.len()))).unwrap_or_default()
        }
    }
}

/// The file that an event is about.
pub fn path_of<'a>(recorded: &'a Recorded<'_>) -> Option<&'a str> {
    let named = || recorded.names.iter().filter(|name| name.path.as_ref().is_some_and(|path| !path.is_empty()));
    named().find(|name| !name.is_parent()).or_else(|| named().next())?.path.as_deref().map(bounded)
}

pub fn call_text(event_type: EventType) -> String {
    match event_type {
        EventType::Call(abi, nr) => abi.show_call(nr),
        EventType::Operation(op) => format!("io_uring {}", show_uring_op(op)),
        EventType::Record(kind) => show_record_type(kind),
    }
}

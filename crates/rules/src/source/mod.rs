//! Rule text: from the bytes of files to the numbered lines that auditctl will read.

mod file;
mod folder;
mod line;
mod listing;

use std::sync::Arc;

use file::{RawLine, check_is_text, check_line_count, raw_lines};

use crate::code::Code;

pub use file::{File, MAX_BYTES, MAX_LINE_BYTES, MAX_LINES};
pub use line::{Diagnostic, Line};

const NOT_UTF8: (&str, &str) = ("this line is not UTF-8 text", "save the file as UTF-8");
/// What the lines of the loaded rules give as their file.
pub const LOADED_NAME: &str = "<loaded>";
/// Of the paths of one line together.
const MAX_DEPTH: usize = 1_000;

/// The lines that auditctl will act on, in the order in which it meets them.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub lines: Vec<Arc<Line>>,
    pub warnings: Vec<Diagnostic>,
}

impl Source {
    /// A file as `auditctl -R` reads it.
    pub fn from_file(file: &File) -> Result<Source, Vec<Diagnostic>> {
        check_is_text(file).and_then(|()| check_line_count(&[file])).map_err(|error| vec![error])?;
        Source::finish(&file.name, raw_lines(file).collect(), Vec::new())
    }

    /// A file that a user names, which may also be saved from `auditctl -l`.
    pub fn from_file_or_listing(file: &File) -> Result<Source, Vec<Diagnostic>> {
        match listing::as_rule_file(file) {
            Some((rules, warnings)) => Source::from_file(&rules).map(|source| Source { warnings, ..source }),
            None => Source::from_file(file),
        }
    }

    pub fn from_text(name: &str, text: &str) -> Result<Source, Vec<Diagnostic>> {
        Source::from_file(&File { name: name.to_owned(), bytes: text.into() })
    }

    fn finish(name: &str, raw: Vec<RawLine<'_>>, mut warnings: Vec<Diagnostic>) -> Result<Source, Vec<Diagnostic>> {
        let mut lines = Vec::new();
        let mut errors: Vec<Diagnostic> = Vec::new();
        for whole in &raw {
            if whole.bytes.len() > MAX_LINE_BYTES {
                let cause = format!("auditctl cuts a line after {MAX_LINE_BYTES} bytes, and reads the rest as another");
                warnings.push(Diagnostic::new(Code::IgnoredText, whole.to_line(), cause, "shorten the line"));
            }
            for piece in whole.bytes.chunks(MAX_LINE_BYTES) {
                if piece.iter().find(|byte| **byte != b' ').is_none_or(|first| *first == b'#') {
                    continue;
                }
                let line = RawLine { bytes: piece.to_vec(), ..*whole }.to_line();
                if lines.len() + errors.len() == MAX_LINES {
                    let cause = format!("the set has more than {MAX_LINES} lines of rules, which is systoll's limit");
                    return Err(vec![Diagnostic::new(Code::Unreadable, line, cause, "split the set, or shorten it")]);
                }
                if piece.iter().filter(|byte| **byte == b'/').count() > MAX_DEPTH {
                    let cause = format!("its paths are more than {MAX_DEPTH} folders deep, which is systoll's limit");
                    return Err(vec![Diagnostic::new(Code::Unreadable, line, cause, "watch a folder further up")]);
                }
                match unreadable(piece) {
                    // One such message a file is enough: every line of it will have the same fault.
                    Some((_, cause, _))
                        if errors.last().is_some_and(|e| e.line.file == line.file && e.cause == cause) => {}
                    Some((code, cause, fix)) => errors.push(Diagnostic::new(code, line, cause, fix)),
                    None => lines.push(Arc::new(line)),
                }
            }
        }
        if lines.is_empty() && errors.is_empty() {
            let line = Line { file: name.to_owned(), number: 1, text: String::new() };
            let cause = "no rules here: it is empty, or holds only comments";
            errors.push(Diagnostic::new(Code::Unreadable, line, cause, "name a file or folder of audit rules"));
        }
        if errors.is_empty() { Ok(Source { lines, warnings }) } else { Err(errors) }
    }

    /// For a source of mended files: a rule that has lost bytes is about another path or key than its author's.
    pub fn check_is_decoded(&self) -> Result<(), Vec<Diagnostic>> {
        let Some(line) = self.lines.iter().find(|line| line.text.contains(char::REPLACEMENT_CHARACTER)) else {
            return Ok(());
        };
        Err(vec![Diagnostic::new(Code::Encoding, Line::clone(line), NOT_UTF8.0, NOT_UTF8.1)])
    }

    /// The text that auditctl would be given: one line of it for each of `lines`.
    pub fn text(&self) -> String {
        self.lines.iter().flat_map(|line| [line.text.as_str(), "\n"]).collect()
    }
}

/// Why a line would not mean to auditctl what it shows, and the remedy.
fn unreadable(bytes: &[u8]) -> Option<(Code, &'static str, &'static str)> {
    if bytes.ends_with(b"\r") {
        let cause = "the lines end in CRLF; this auditctl would keep each carriage return as part of a key or path, or refuse the line";
        Some((Code::LineEnds, cause, "convert the file: sed -i 's/\\r$//' FILE"))
    } else if str::from_utf8(bytes).is_err() {
        Some((Code::Encoding, NOT_UTF8.0, NOT_UTF8.1))
    } else {
        None
    }
}

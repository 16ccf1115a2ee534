//! The bytes of a rule file: whether they are text to auditctl, and the text that their author saw.

use systoll_text::decode;

use super::line::{Diagnostic, Line};
use crate::code::Code;

/// The most text that one file may have.
pub const MAX_BYTES: usize = 16 << 20;
/// The most lines that one rule set may have, comments and blank lines aside.
pub const MAX_LINES: usize = 20_000;
/// With those, and in all of a folder's files together.
const MAX_TEXT_LINES: usize = 1_000_000;
/// auditctl's line buffer, less its terminator: text beyond it is read as another line.
pub const MAX_LINE_BYTES: usize = 6143;

/// A rule file as it was read, not yet known to be text.
#[derive(Clone)]
pub struct File {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl File {
    /// In UTF-8, with plain line ends. Lines keep their numbers, and bytes that are no text become U+FFFD.
    pub fn mended(&self) -> File {
        let text = decode(&self.bytes).replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
        File { name: self.name.clone(), bytes: text.into() }
    }
}

/// A line before it is known to be text.
#[derive(Clone, PartialEq)]
pub struct RawLine<'a> {
    pub file: &'a str,
    pub number: usize,
    pub bytes: Vec<u8>,
}

impl RawLine<'_> {
    pub fn to_line(&self) -> Line {
        Line {
            file: self.file.to_owned(),
            number: self.number,
            text: String::from_utf8_lossy(&self.bytes).into_owned(),
        }
    }
}

pub fn raw_lines(file: &File) -> impl Iterator<Item = RawLine<'_>> {
    let lines = file.bytes.split_inclusive(|byte| *byte == b'\n').zip(1..);
    lines.map(|(bytes, number)| RawLine {
        file: &file.name,
        number,
        bytes: bytes.strip_suffix(b"\n").unwrap_or(bytes).to_vec(),
    })
}

/// Each line is held by itself, so short ones take far more memory than their file does.
pub fn check_line_count(files: &[&File]) -> Result<(), Diagnostic> {
    let mut left = MAX_TEXT_LINES;
    for file in files {
        let count = file.bytes.split_inclusive(|byte| *byte == b'\n').take(left + 1).count();
        left = left.checked_sub(count).ok_or_else(|| {
            let cause =
                format!("the set has more than {MAX_TEXT_LINES} lines with its comments, which is systoll's limit");
            let line = Line { file: file.name.clone(), number: count, text: String::new() };
            Diagnostic::new(Code::Unreadable, line, cause, "split the set, or shorten it")
        })?;
    }
    Ok(())
}

/// auditctl decodes nothing, so the file is judged by its bytes.
pub fn check_is_text(File { name, bytes }: &File) -> Result<(), Diagnostic> {
    let refuse = |code: Code, offset: usize, cause: &str, fix: &str| {
        let number = 1 + bytes[..offset].iter().filter(|byte| **byte == b'\n').count();
        Err(Diagnostic::new(code, Line { file: name.clone(), number, text: String::new() }, cause, fix))
    };
    let is_lone_return = |pair: &[u8]| pair[0] == b'\r' && pair[1] != b'\n' && pair[1] != b'\r';
    if bytes.len() > MAX_BYTES {
        let cause = format!("the file is larger than {} MiB, which is systoll's limit", MAX_BYTES >> 20);
        refuse(Code::Unreadable, 0, &cause, "name a file of audit rules")
    } else if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        let cause = "the file is UTF-16, which auditctl cannot read";
        refuse(Code::Encoding, 0, cause, "convert it: iconv -f UTF-16 -t UTF-8")
    } else if bytes.starts_with(b"\xef\xbb\xbf") {
        let cause = "the file starts with a byte order mark, which auditctl takes for text";
        refuse(Code::Encoding, 0, cause, "save it as UTF-8 without a BOM")
    } else if let Some(offset) = bytes.iter().position(|byte| *byte == 0) {
        let fix = "name a text file of audit rules, in UTF-8 and not UTF-16";
        refuse(Code::Unreadable, offset, "this is a binary file (it holds a NUL byte)", fix)
    } else if let Some(offset) = bytes.windows(2).position(is_lone_return) {
        let cause = "a carriage return alone does not end a line for auditctl";
        refuse(Code::LineEnds, offset, cause, "convert the line ends: tr '\\r' '\\n'")
    } else {
        Ok(())
    }
}

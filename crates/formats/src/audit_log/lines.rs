//! From bytes to numbered lines, whatever their line ends.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use systoll_text::decoding;

/// The kernel's longest record has 9 KB. The rest of a longer line is passed over.
const LONGEST_LINE: usize = 256 << 10;
const BUFFER_BYTES: usize = 128 << 10;

/// One line of the input, without its line end.
pub struct Text<'a> {
    pub number: usize,
    /// With its line end, and with what was passed over.
    pub bytes: usize,
    pub text: Cow<'a, str>,
}

/// Splits a stream into lines of bounded length.
pub struct Lines<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    line: Vec<u8>,
    number: usize,
}

impl<'a> Lines<'a> {
    pub fn new(input: impl Read + 'a) -> Lines<'a> {
        Lines { input: BufReader::with_capacity(BUFFER_BYTES, Box::new(decoding(input))), line: Vec::new(), number: 0 }
    }

    pub fn next_line(&mut self) -> io::Result<Option<Text<'_>>> {
        self.line.clear();
        let (mut bytes, mut has_returned) = (0, false);
        loop {
            let buffer = match self.input.fill_buf() {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                buffer => buffer?,
            };
            // A carriage return ends the line, and takes a line feed along.
            let (text, used, has_ended) = match buffer.first() {
                None => (0, 0, true),
                Some(next) if has_returned => (0, usize::from(*next == b'\n'), true),
                Some(_) => match memchr::memchr2(b'\n', b'\r', buffer) {
                    Some(end) => {
                        has_returned = buffer[end] == b'\r';
                        (end, end + 1, !has_returned)
                    }
                    None => (buffer.len(), buffer.len(), false),
                },
            };
            self.line.extend(&buffer[..text.min(LONGEST_LINE - self.line.len())]);
            self.input.consume(used);
            bytes += used;
            if has_ended {
                break;
            }
        }
        self.number += 1;
        Ok((bytes > 0).then(|| Text { number: self.number, bytes, text: String::from_utf8_lossy(&self.line) }))
    }
}

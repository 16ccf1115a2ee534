//! Reading a long text, line by line, in bounded memory.

use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use systoll_linux::bounded::Bounded;

/// Minutes of reading. It is there to end an input that never does.
const MOST_BYTES: u64 = 64 << 30;
/// Also of blank lines in a row.
const LONGEST_LINE: usize = 1 << 20;
/// With what is parsed from it, that fits a second-level cache.
const BLOCK: usize = 1 << 17;
const NO_BREAK_SPACE: &str = "\u{a0}";
/// Files that are often given in range of their text, and what to do.
const NOT_TEXT: [(&[u8], &str); 5] = [
    (b"\x1f\x8b", "it is packed by gzip; pipe it through zcat, and name `-`"),
    (b"\xfd7zXZ", "it is packed by xz; pipe it through xzcat, and name `-`"),
    (b"\x28\xb5\x2f\xfd", "it is packed by zstd; pipe it through zstdcat, and name `-`"),
    (b"\x17\x08\x44tracing", "it is trace-cmd's binary file; give the output of `trace-cmd report`"),
    (b"PERFILE2", "it is perf's binary file; give the output of `perf script` or `perf report --stdio`"),
];

/// `-` is standard input. A byte order mark is heeded.
pub fn open(path: &Path) -> anyhow::Result<impl Read + Send + use<>> {
    Ok(systoll_text::decoding(Bounded::named(path, MOST_BYTES).context("cannot read it")?))
}

/// Whole lines that are not empty, with their numbers.
#[derive(Default)]
pub struct Block {
    bytes: Vec<u8>,
    lines: Vec<(u64, Range<usize>)>,
}

impl Block {
    pub fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.lines.iter().map(|(number, range)| (*number, &self.bytes[range.clone()]))
    }
}

/// A text as it is cut into blocks. Lines may end in any of the three ways, or not at all.
pub struct Blocks<Text> {
    /// Until it ends.
    text: Option<Text>,
    /// The start of a line whose end has not come.
    kept: Vec<u8>,
    number: u64,
    last_end: u8,
    blank_bytes: usize,
}

impl<Text: Read> Blocks<Text> {
    pub fn of(text: Text) -> Self {
        Blocks { text: Some(text), kept: Vec::new(), number: 1, last_end: b'\n', blank_bytes: 0 }
    }

    /// False once there are no more.
    pub fn read_into(&mut self, Block { bytes, lines }: &mut Block) -> anyhow::Result<bool> {
        let (Some(text), kept) = (&mut self.text, self.kept.len()) else { return Ok(false) };
        ensure!(kept < LONGEST_LINE, "line {} is longer than 1 MiB, which is systoll's limit", self.number);
        ensure!(
            self.blank_bytes <= LONGEST_LINE,
            "it has more than 1 MiB of blank lines in a row, which is systoll's limit"
        );
        bytes.resize(LONGEST_LINE, 0);
        bytes[..kept].copy_from_slice(&self.kept);
        let read = loop {
            match text.read(&mut bytes[kept..LONGEST_LINE.min(kept + BLOCK)]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => break read.context("cannot read it")?,
            }
        };
        let (filled, mut start) = (&bytes[..kept + read], 0);
        if let Some((_, advice)) = NOT_TEXT.iter().find(|kind| self.number == 1 && filled.starts_with(kind.0)) {
            bail!(*advice);
        }
        lines.clear();
        for end in memchr::memchr2_iter(b'\n', b'\r', &filled[kept..]).map(|end| kept + end) {
            if end > start {
                lines.push((self.number, start..end));
            }
            self.number += u64::from(end > start || [self.last_end, filled[end]] != *b"\r\n");
            (start, self.last_end) = (end + 1, filled[end]);
        }
        self.blank_bytes = if lines.is_empty() { self.blank_bytes + start } else { 0 };
        filled[start..].clone_into(&mut self.kept);
        if read == 0 {
            self.text = None;
            lines.extend((kept > 0).then_some((self.number, 0..kept)));
        }
        if memchr::memmem::find(filled, NO_BREAK_SPACE.as_bytes()).is_some() {
            lines.iter_mut().for_each(|(_, range)| with_plain_spaces(bytes, range));
        }
        Ok(true)
    }
}

/// Text that is copied from a web page has no-break spaces for its indentation.
fn with_plain_spaces(bytes: &mut [u8], line: &mut Range<usize>) {
    if let Ok(plain) = str::from_utf8(&bytes[line.clone()]).map(|text| text.replace(NO_BREAK_SPACE, " ")) {
        line.end = line.start + plain.len();
        bytes[line.clone()].copy_from_slice(plain.as_bytes());
    }
}

pub fn for_each_line(text: impl Read, mut take: impl FnMut(u64, &[u8]) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let (mut blocks, mut block) = (Blocks::of(text), Block::default());
    while blocks.read_into(&mut block)? {
        block.lines().try_for_each(|(number, line)| take(number, line))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_numbers_however_they_end_and_arrive() {
        for end in ["\n", "\r\n", "\r"] {
            let text = ["a", "", "bc", "d"].join(end);
            for cut in 0..text.len() {
                let (mut lines, (head, tail)) = (Vec::new(), text.as_bytes().split_at(cut));
                let take = |number, line: &[u8]| {
                    lines.push(format!("{number}{}", line.escape_ascii()));
                    Ok(())
                };
                for_each_line(head.chain(tail), take).unwrap();
                assert_eq!(lines, ["1a", "3bc", "4d"], "{text:?} cut at {cut}");
            }
        }
    }
}

//! From a stream to blocks of whole lines, whatever their line ends.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::ops::Range;

use systoll_text::decoding;

/// The kernel's longest record has 9 KB. The rest of a longer line is passed over.
const LONGEST_LINE: usize = 256 << 10;
/// Small, so that all but the end of a block's last line is read straight into the block.
const BUFFER_BYTES: usize = 2 << 10;

/// Whole lines of the input.
pub struct Block {
    pub bytes: Vec<u8>,
    /// Of its last line, which is too long.
    pub passed_over: usize,
}

/// Splits a stream into blocks of bounded length.
pub struct Blocks<R> {
    input: BufReader<R>,
    size: usize,
    /// It is told once the lines before it are out.
    error: Option<io::Error>,
}

pub fn of(input: impl Read, size: usize) -> Blocks<impl Read> {
    Blocks { input: BufReader::with_capacity(BUFFER_BYTES, decoding(input)), size, error: None }
}

impl<R: Read> Blocks<R> {
    pub fn next_block(&mut self) -> io::Result<Option<Block>> {
        let mut block = Block { bytes: Vec::with_capacity(self.size + BUFFER_BYTES), passed_over: 0 };
        if self.error.is_none() && self.size > 0 {
            self.error = self.fill(&mut block).err();
        }
        if block.bytes.is_empty() { self.error.take().map_or(Ok(None), Err) } else { Ok(Some(block)) }
    }

    fn fill(&mut self, block: &mut Block) -> io::Result<()> {
        if (&mut self.input).take(self.size as u64).read_to_end(&mut block.bytes)? < self.size {
            // A terminal would wait for a second Ctrl-D.
            self.size = 0;
            return Ok(());
        }
        while block.bytes.last() != Some(&b'\n') {
            let buffer = match self.input.fill_buf() {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                buffer => buffer?,
            };
            // A carriage return ends the line, and takes a line feed along.
            if buffer.is_empty() || (block.bytes.last() == Some(&b'\r') && buffer[0] != b'\n') {
                break;
            }
            let text = memchr::memchr2(b'\n', b'\r', buffer).unwrap_or(buffer.len());
            let kept = text.min((self.size + LONGEST_LINE).saturating_sub(block.bytes.len()));
            block.bytes.extend(buffer[..kept].iter().chain(buffer.get(text)));
            block.passed_over += text - kept;
            let used = buffer.len().min(text + 1);
            self.input.consume(used);
        }
        Ok(())
    }
}

/// Where each line's text is, and how many bytes it has with its line end and with what was passed over.
pub fn lines(block: &[u8], passed_over: usize) -> impl Iterator<Item = (Range<usize>, usize)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let (start, rest) = (next, block.get(next..).filter(|rest| !rest.is_empty())?);
        let text = memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        next = block.len().min(start + text + if rest[text..].starts_with(b"\r\n") { 2 } else { 1 });
        Some((start..start + text.min(LONGEST_LINE), next - start + if next == block.len() { passed_over } else { 0 }))
    })
}

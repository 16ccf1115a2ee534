//! Audit records: as the kernel sends them, and as people paste them from audit.log, `ausearch`, syslog, the kernel's
//! log, the journal or grep.
//!
//! [`Reader`] makes events of a stream of any length, in bounded memory. [`Fields`] reads one record's text.

mod batch;
mod blocks;
mod fields;
mod flaws;
mod gzip;
mod journal;
mod line;
mod record;
mod window;

use std::borrow::Cow;
use std::io::{self, Read};

pub use batch::{Batch, Event};
pub use fields::Fields;
pub use flaws::{Flaws, Tally};
pub use gzip::gunzipped;
use journal::Journal;
pub use line::{Position, split_stamp};
pub use record::Record;
use window::Window;

/// How far apart the records of one event may lie, in bytes of memory.
const WINDOW_BYTES: usize = 16 << 20;
const BLOCK_BYTES: usize = 256 << 10;
/// Of the records without a stamp that wait to be grouped.
const JOURNAL_BYTES: usize = 2 << 20;

/// Makes events of one input after another, also of records that a rotation has parted.
pub struct Reader {
    window: Window,
    window_bytes: usize,
    /// Of each input so far.
    pub flaws: Vec<Flaws>,
}

impl Default for Reader {
    fn default() -> Reader {
        Reader::with_window(WINDOW_BYTES)
    }
}

impl Reader {
    /// An event is taken to be whole once so many bytes of later records are held.
    pub fn with_window(window_bytes: usize) -> Reader {
        Reader { window: Window::default(), window_bytes, flaws: Vec::new() }
    }

    /// Hands out the events that are whole. After an error, the lines before it count and the reader can go on.
    pub fn read(&mut self, input: &mut dyn Read, take: &mut dyn FnMut(Batch)) -> io::Result<()> {
        let mut blocks = blocks::of(input, BLOCK_BYTES.min(self.window_bytes / 8));
        let mut journal = Journal::new(JOURNAL_BYTES.min(self.window_bytes / 8));
        let (mut position, mut flaws) = (Position { input: self.flaws.len(), line: 0 }, Flaws::default());
        let end = loop {
            match blocks.next_block() {
                Ok(Some(block)) => self.read_block(block, &mut position, &mut journal, &mut flaws),
                end => break end.map(drop),
            }
            std::iter::from_fn(|| self.window.take(self.window_bytes)).for_each(&mut *take);
        };
        journal.take(true, &mut flaws.unplaced).iter().for_each(|lines| self.window.add_whole("", lines));
        self.window.close(String::new());
        self.flaws.push(flaws);
        end
    }

    /// The events that were still held, once the last input is read.
    pub fn finish(&mut self) -> impl Iterator<Item = Batch> {
        std::iter::from_fn(|| self.window.take(0))
    }

    fn read_block(&mut self, block: blocks::Block, position: &mut Position, journal: &mut Journal, flaws: &mut Flaws) {
        let (valid, invalid) = match String::from_utf8(block.bytes) {
            Ok(text) => (text, Vec::new()),
            Err(error) => (String::new(), error.into_bytes()),
        };
        let all = if invalid.is_empty() { valid.as_bytes() } else { &invalid };
        let is_plain = line::is_plain(all);
        self.window.open(&valid);
        for (range, bytes) in blocks::lines(all, block.passed_over) {
            position.line += 1;
            let text = valid.get(range.clone()).map_or_else(|| String::from_utf8_lossy(&all[range]), Cow::Borrowed);
            if let Some(line) =
                is_plain.then(|| line::read_usual(&text, *position, bytes)).flatten().filter(|line| !line.is_cut)
            {
                self.window.add(&valid, &line);
                continue;
            }
            let mut has_record = false;
            line::read(&text, is_plain, *position, bytes, |line| {
                has_record = true;
                if line.is_cut {
                    flaws.cut.add(position.line);
                }
                if line.stamp.is_empty() { journal.add(line) } else { self.window.add(&valid, line) }
            });
            if !has_record && !line::is_divider(&text) {
                flaws.foreign.add(position.line);
                flaws.has_nul |= text.contains('\0');
            }
        }
        journal.take(false, &mut flaws.unplaced).iter().for_each(|lines| self.window.add_whole(&valid, lines));
        self.window.close(valid);
    }
}

/// All the events of an input that is known to be small.
pub struct Log {
    batches: Vec<Batch>,
    pub flaws: Flaws,
}

impl Log {
    pub fn read(input: impl Read) -> io::Result<Log> {
        Log::by(Reader::with_window(usize::MAX), input)
    }

    pub fn by(mut reader: Reader, mut input: impl Read) -> io::Result<Log> {
        let mut batches = Vec::new();
        reader.read(&mut input, &mut |batch| batches.push(batch))?;
        batches.extend(reader.finish());
        Ok(Log { batches, flaws: reader.flaws[0] })
    }

    /// In the order of their first lines.
    pub fn events(&self) -> Vec<Event<'_>> {
        let mut events: Vec<Event<'_>> = self.batches.iter().flat_map(Batch::events).collect();
        events.sort_by_key(|event| event.position());
        events
    }
}

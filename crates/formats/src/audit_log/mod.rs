//! Audit records: as the kernel sends them, and as people paste them from audit.log, `ausearch`, syslog, the kernel's
//! log, the journal or grep.
//!
//! [`Reader`] makes events of a stream of any length, in bounded memory. [`Fields`] reads one record's text.

mod event;
mod fields;
mod journal;
mod line;
mod lines;
mod record;
mod window;

use std::io::{self, Read};

pub use event::{Event, Tally};
pub use fields::Fields;
pub use line::split_stamp;
pub use record::Record;

use journal::Journal;
use lines::Lines;
use window::Window;

/// How far apart the records of one event may lie, in bytes of memory.
const WINDOW_BYTES: usize = 32 << 20;

/// The lines of a log that could not be used, or not whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flaws {
    /// Neither a record, nor what ausearch, grep and the journal put between records.
    pub foreign: Tally,
    /// Records that end too early. Their last value is left out, since it may be only a part.
    pub cut: Tally,
    /// Records without a stamp that could belong to more than one event.
    pub unplaced: Tally,
    /// Whether a foreign line has a NUL byte, as UTF-16 without a byte order mark does.
    pub has_nul: bool,
}

/// The events of a log. Those with a stamp come in the order of their first lines, and so do those without.
pub struct Reader<'a> {
    lines: Lines<'a>,
    stamped: Window,
    unstamped: Journal,
    has_ended: bool,
    flaws: Flaws,
}

impl<'a> Reader<'a> {
    pub fn new(input: impl Read + 'a) -> Reader<'a> {
        Reader::with_window(input, WINDOW_BYTES)
    }

    /// An event is taken to be whole once so many bytes of later records are held.
    pub fn with_window(input: impl Read + 'a, bytes: usize) -> Reader<'a> {
        let (stamped, unstamped) = (Window::new(bytes), Journal::new(bytes / 8));
        Reader { lines: Lines::new(input), stamped, unstamped, has_ended: false, flaws: Flaws::default() }
    }

    /// Of the lines so far.
    pub fn flaws(&self) -> Flaws {
        self.flaws
    }

    fn read_line(&mut self) -> io::Result<()> {
        let Some(text) = self.lines.next_line()? else {
            self.has_ended = true;
            return Ok(());
        };
        let records = line::read(&text);
        if records.is_empty() && !line::is_divider(&text.text) {
            self.flaws.foreign.add(text.number);
            self.flaws.has_nul |= text.text.contains('\0');
        }
        for line in records {
            if line.is_cut {
                self.flaws.cut.add(line.number);
            }
            if line.stamp.is_empty() { self.unstamped.add(line) } else { self.stamped.add(line) }
        }
        Ok(())
    }
}

impl Iterator for Reader<'_> {
    type Item = io::Result<Event>;

    fn next(&mut self) -> Option<io::Result<Event>> {
        loop {
            let event = self.stamped.take(self.has_ended);
            let event = event.or_else(|| self.unstamped.take(self.has_ended, &mut self.flaws.unplaced));
            if event.is_some() || self.has_ended {
                return event.map(Ok);
            }
            if let Err(error) = self.read_line() {
                self.has_ended = true;
                return Some(Err(error));
            }
        }
    }
}

//! The lines of a log that could not be used, or not whole.

use systoll_text::counted;

/// Those of one input.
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

/// Lines of one kind that were not read, or not whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: usize,
    /// The number of the first.
    pub first: Option<usize>,
}

impl Tally {
    pub(super) fn add(&mut self, number: usize) {
        *self = Tally { count: self.count + 1, first: Some(self.first.map_or(number, |first| first.min(number))) };
    }
}

impl Flaws {
    /// A sentence on each kind that the input of this name has.
    pub fn warnings(&self, name: &str) -> Vec<String> {
        let kinds = [
            (self.foreign, "this is no audit record, and is passed over"),
            (self.cut, "this record is cut short, so its last value is passed over"),
            (
                self.unplaced,
                "without a stamp this record may be another call's, so it is passed over; use `journalctl -o json`",
            ),
        ];
        let warning = |(Tally { count, first }, what): (Tally, &str)| {
            let more = if count > 1 { format!(" (and {})", counted(count - 1, "more line")) } else { String::new() };
            first.map(|line| format!("{name}:{line}: {what}{more}"))
        };
        kinds.into_iter().filter_map(warning).collect()
    }

    /// For an input in which no record was found.
    pub fn why_empty(&self) -> &'static str {
        match self.has_nul {
            true => "it is binary, or UTF-16 without a byte order mark; save it as UTF-8",
            false => "give lines such as `type=SYSCALL msg=audit(…): …`",
        }
    }
}

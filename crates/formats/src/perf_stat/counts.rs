//! The counts of a report, and what each of its lines turns out to be.

/// The name under which a run's wall-clock time stands among its events.
pub const ELAPSED: &str = "duration_time";
/// Nanoseconds in each unit of time.
const TIME_UNITS: [(&str, f64); 2] = [("msec", 1e6), ("ns", 1.0)];

/// The count of one hardware or software event.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub name: String,
    /// A time is in nanoseconds. perf has scaled it up already if the event shared its counter.
    pub value: f64,
    pub is_time: bool,
    /// It has a fraction, which perf gives no count.
    pub is_divided: bool,
    /// Of the mean, as a share of it; perf gives it with `-r`.
    pub relative_error: Option<f64>,
    pub running_share: f64,
}

/// One report of `perf stat`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// These two are in the text only.
    pub command: Option<String>,
    pub repeats: Option<usize>,
    /// Those that were counted.
    pub events: Vec<Event>,
    /// A text that lacks its heading or its end.
    pub is_excerpt: bool,
}

impl Run {
    pub fn is_divided(&self) -> bool {
        self.events.iter().any(|event| event.is_divided)
    }
}

/// What one line of the input is.
pub enum Line {
    Heading(Run),
    Event(Event),
    Elapsed(Event),
    Uncounted,
    Split,
    /// It starts like a count and does not go on like one.
    Garbled,
    /// It ends like a count and does not start like one.
    Damaged,
    /// Its count could be 1.234 or 1234. With the event's name.
    Ambiguous(String),
    Other,
}

pub fn event(name: &str, value: f64, unit: &str, error_percent: Option<f64>, running_percent: Option<f64>) -> Event {
    let scale = TIME_UNITS.iter().find(|known| known.0 == unit).map(|known| known.1);
    Event {
        name: name.to_owned(),
        value: value * scale.unwrap_or(1.0),
        is_time: scale.is_some(),
        is_divided: false,
        relative_error: error_percent.map(|percent| percent / 100.0),
        running_share: running_percent.unwrap_or(100.0) / 100.0,
    }
}

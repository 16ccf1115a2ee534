//! The result of `audit log`.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use systoll_rules::meaning::Meaning;
use systoll_rules::source::Line;
use systoll_rules::target::Platform;
use systoll_store::Stored;
use systoll_text::worded;

/// So many events, and the bytes of their lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Volume {
    pub events: u64,
    pub bytes: u64,
}

impl AddAssign for Volume {
    #[inline]
    fn add_assign(&mut self, more: Volume) {
        (self.events, self.bytes) = (self.events.saturating_add(more.events), self.bytes.saturating_add(more.bytes));
    }
}

/// What fills an audit log. Each list has its largest row first.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Summary {
    pub events: u64,
    /// Of the events' lines with their line ends, as they are without compression.
    pub bytes: u64,
    pub records: u64,
    pub logs: Vec<LogFile>,
    /// Events outside of `--since` and `--until`, or without a time. They are in no other figure.
    pub left_out: u64,
    /// Null without any rules.
    pub target: Option<Platform>,
    /// Null if no event has a time.
    pub period: Option<Period>,
    /// Only the events that surely are a line's. Empty without the log's rules.
    pub by_rule: Vec<RuleRow>,
    /// Null without the log's rules.
    pub attribution: Option<Attribution>,
    pub by_key: Vec<KeyRow>,
    pub by_program: Vec<ProgramRow>,
    pub by_login: Vec<LoginRow>,
    pub by_call: Vec<CallRow>,
    /// An event counts for its first file that is no parent directory.
    pub by_path: Vec<PathRow>,
    /// The events that have a record of the type, and the bytes of those records.
    pub by_type: Vec<TypeRow>,
    pub by_node: Vec<NodeRow>,
    /// By name, the lists that lack rows or are approximate.
    pub incomplete: BTreeMap<String, Shortfall>,
    pub backlog: Option<Backlog>,
    /// Null unless the logs are those that auditd writes on this machine, and its settings can be read.
    pub storage: Option<Storage>,
    pub serials: Serials,
    /// With `--replay`.
    pub replay: Option<Replay>,
    /// With `--suggest`. Those that lose nothing come first.
    pub suggestions: Option<Vec<Suggestion>>,
    /// Large cuts that are not suggested.
    pub withheld: Vec<Withheld>,
    pub notes: Vec<String>,
}

impl Stored for Summary {
    const FORMAT: &str = "systoll-audit-log";

    fn check(&self) -> anyhow::Result<()> {
        let is_sound = |period: &Period| period.duration_s > 0 && period.step_s > 0;
        anyhow::ensure!(self.period.iter().all(is_sound), "its period has no length");
        Ok(())
    }
}

/// One input, and those of its lines that could not be used or not whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct LogFile {
    pub name: String,
    /// Lines that are no audit records.
    pub foreign: Lines,
    /// Records that end too early. They count, without their last value.
    pub cut: Lines,
    /// Records of the journal that could belong to more than one event.
    pub unplaced: Lines,
    /// Why it was not read to its end.
    pub damage: Option<String>,
}

/// Some lines of a log.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Lines {
    pub count: usize,
    pub first_line: Option<usize>,
}

/// The time that a log covers. Times are in seconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Period {
    pub first_unix_s: i64,
    pub last_unix_s: i64,
    /// Without the pauses that hold a whole day.
    pub duration_s: u64,
    pub events_per_second: f64,
    /// Projected from the mean rate.
    pub bytes_per_day: u64,
    /// The seconds in which one node wrote the most records.
    pub bursts: Vec<Burst>,
    pub step_s: u64,
    /// Each step that has an event, in order.
    pub timeline: Vec<Step>,
}

/// One second of one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Burst {
    pub unix_s: i64,
    pub node: Option<String>,
    pub records: u64,
    #[serde(flatten)]
    pub volume: Volume,
}

/// One step of the timeline, from this second on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Step {
    pub unix_s: i64,
    #[serde(flatten)]
    pub volume: Volume,
}

/// The events that one line has logged.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct RuleRow {
    #[serde(flatten)]
    pub line: Line,
    pub key: Option<String>,
    #[serde(flatten)]
    pub volume: Volume,
}

macro_rules! row {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $type:ty),* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
        pub struct $name {
            $($(#[$about])* pub $field: $type,)*
            #[serde(flatten)]
            pub volume: Volume,
        }
    };
}

row!(
    /// The events whose SYSCALL or URINGOP record has this key. Several keys are joined by commas.
    KeyRow { key: Option<String> }
);
row!(
    /// The events of one `exe`.
    ProgramRow { program: Option<String> }
);
row!(
    /// The events of one `auid`, which is 4294967295 where it is unset.
    LoginRow { auid: Option<u32>, user: Option<String> }
);
row!(
    /// The events of one system call, or without an ABI of one io_uring operation.
    CallRow { call: String, abi: Option<String> }
);
row!(
    /// The events on one path, as their records spell it.
    PathRow { path: String }
);
row!(
    /// The records of one type.
    TypeRow { #[serde(rename = "type")] kind: String, records: u64 }
);
row!(
    /// The events of one `node=`.
    NodeRow { node: String }
);

/// What a list lacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Shortfall {
    /// Small rows that were counted, and are left out.
    pub more_rows: usize,
    /// If there were too many rows to hold: the most by which a row can be too low, or that a missing one can have.
    pub error_bytes: u64,
}

/// How the events fall to the rules. The four volumes add up to the whole log.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Attribution {
    /// The sum of `by_rule`.
    pub settled: Volume,
    /// Messages from user space, and what the kernel writes unasked.
    pub needing_no_rule: Volume,
    /// The records leave open which line it was.
    pub unsettled: Volume,
    /// These rules would not have logged them, or not under their key.
    pub unexplained: Volume,
    pub unsettled_rows: Vec<UnsettledRow>,
    pub unexplained_rows: Vec<UnexplainedRow>,
    /// The `always` rules that cannot have logged any event.
    pub never_fired: Vec<Line>,
}

/// An event, and where it stands in the logs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Example {
    pub log: String,
    pub line: usize,
    pub stamp: String,
    pub event: String,
}

row!(
    /// Events of which any of these lines may be the cause. With no line, their records are too incomplete to tell.
    UnsettledRow { lines: Vec<Line>, more_lines: usize, may_need_no_rule: bool, example: Example }
);

worded!(
    /// What the rules would have done to an event that they do not explain.
    Mismatch { NoMatch = "no-match", OtherKey = "other-key", Dropped = "dropped", Excluded = "excluded" }
);

row!(
    /// Events that the rules do not explain, with the line that would have decided otherwise.
    UnexplainedRow { mismatch: Mismatch, key: Option<String>, program: Option<String>, line: Option<Line>, example: Example }
);

worded!(
    /// What becomes of a record that finds the backlog full.
    Overflow { Drop = "drop", Panic = "panic" }
);

/// The kernel's queue of records, against the log's bursts. This is modelled.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Backlog {
    /// Of one node, with the EOE records that auditd does not write.
    pub peak_records_per_second: u64,
    /// What the queue must hold if the daemon pauses for a second at the worst time.
    pub needed_records: u64,
    /// The value for `-b`. It is never below the present one.
    pub advised_limit: u64,
    /// What the rules set, or else the kernel's default. 0 is no limit. Null without the log's rules, as is `overflow`.
    pub limit: Option<u32>,
    pub overflow: Option<Overflow>,
    /// Whether the process first waits for room.
    pub stalls: Option<bool>,
    /// The most that came before a start of the daemon. Null if the log has no start.
    pub records_before_daemon: Option<u64>,
    /// The value for `audit_backlog_limit=`.
    pub advised_boot_limit: u64,
    /// What that argument is, or its default. Null unless the log is known to be the target's.
    pub boot_limit: Option<u32>,
}

/// How long the log's disk lasts at the log's mean rate, if nothing but auditd writes or deletes there. This is modelled.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Storage {
    pub free_bytes: u64,
    /// The most that auditd's rotation keeps. Null if it deletes no log.
    pub kept_bytes: Option<u64>,
    /// Null if the rotation deletes old logs before any limit is met.
    pub stop: Option<Stop>,
}

/// The first limit at which the logging ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Stop {
    /// Its name in auditd.conf, such as `admin_space_left_action`.
    pub setting: String,
    /// That setting's value, in lower case.
    pub action: String,
    /// What can be written until then.
    pub room_bytes: u64,
}

/// What the events' serial numbers show.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Serials {
    /// At least so many events that the kernel began are not in these logs.
    pub missing: u64,
    /// At least so many events have the number of another, as when two inputs overlap.
    pub repeated: u64,
}

worded!(
    /// What another set would have done with an event. It is unknown where that depends on what no record holds.
    Fate { Lost = "lost", Unknown = "unknown", Rekeyed = "rekeyed", Kept = "kept" }
);

/// The recorded events under another set. The four counts add up to the whole log.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Replay {
    pub kept: u64,
    pub lost: u64,
    pub rekeyed: u64,
    pub unknown: u64,
    /// Of the kept and the re-keyed, those that lose some of their records.
    pub trimmed: u64,
    /// Of the unknown, those of which records may be lost.
    pub may_be_lost: u64,
    /// Of the unknown, those that the log's own rules would not have logged either.
    pub logged_by_neither: u64,
    /// Of the lost events and records.
    pub lost_bytes: u64,
    /// The set's `-r`, if it is new and the busiest second is over it.
    pub exceeded_rate_limit: Option<u32>,
    /// The lost come first.
    pub rows: Vec<ReplayRow>,
}

row!(
    /// The events of one rule and one program that have the same fate.
    ReplayRow {
        fate: Fate,
        /// Whether records are lost, or for an unknown fate may be.
        loses_records: bool,
        /// The line that logged them, where that is known.
        rule: Option<Line>,
        key: Option<String>,
        program: Option<String>,
        /// The line of the other set that decides, where there is one and it is known.
        decided_by: Option<Line>,
        new_key: Option<String>,
        example: Example
    }
);

worded!(
    /// The kinds of suggestion. Only a rule loses anything.
    Remedy { Duplicates = "duplicates", Retries = "retries", Rule = "rule" }
);

/// One change that would make the log smaller.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Suggestion {
    pub remedy: Remedy,
    pub text: String,
    /// What it saves on this log, if it is the only change.
    #[serde(flatten)]
    pub volume: Volume,
    /// Otherwise it saves at least that.
    pub is_exact: bool,
    /// The line to add; for the files of modules, two.
    pub rule: Option<String>,
    /// It goes right before this line. One that starts with `-A` goes right after it.
    pub place: Option<Line>,
    /// The proof's comparison of the set without the rule, as A, and with it.
    pub no_longer_logged: Option<Meaning>,
    pub cautions: Vec<String>,
}

row!(
    /// A cut that would hide too much.
    Withheld { text: String, reason: String }
);

//! What the host asks of the guest, and what comes back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use systoll_host::scratch::ScratchRoot;
use systoll_linux::script::Script;
use systoll_rules::source::{Line, Source};

use crate::records::{CallUnderTest, Logged};
use crate::transcript::Transcript;

/// The agent's own folder in the scratch root.
pub const HOME: &str = "/.systoll";
pub const AUDITCTL: &str = "auditctl";
pub const ROLE: &str = "referee";

/// A fresh set of files, one rule set loaded on it, and probes run under that.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Round {
    pub scratch_root: ScratchRoot,
    pub rules: Rules,
    pub probes: Vec<Probe>,
    /// Compiled SELinux policies: the first is loaded before the rules, and the others after them.
    pub policies: Vec<Vec<u8>>,
    /// Whether to bring back the whole log.
    pub transcribes: bool,
}

/// How a round's rules get into the kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Rules {
    /// By the real auditctl.
    Text(String),
    /// As netlink carries them, so that only the kernel can refuse one.
    Encoded(Vec<Vec<u8>>),
}

impl Round {
    pub fn new(scratch_root: ScratchRoot, rules: String, probes: Vec<Probe>) -> Round {
        Round { scratch_root, rules: Rules::Text(rules), probes, policies: Vec::new(), transcribes: false }
    }
}

/// What a fixture puts at its path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FixtureKind {
    Absent,
    Program,
    Directory,
    Link(String),
    /// Anything else that `mknod` makes: the file type's bits, and a device.
    Special(u32, (u32, u32)),
}

/// How a path must be for one probe. It is put back afterwards.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fixture {
    pub path: String,
    pub kind: FixtureKind,
    pub mode: u32,
    pub owner: (u32, u32),
    pub immutable: bool,
    /// How often to replace the file first. After an even number in all, its watches are in reverse order.
    pub replaced: u8,
}

impl Fixture {
    pub fn new(path: &str, kind: FixtureKind) -> Fixture {
        Fixture { path: path.to_owned(), kind, mode: 0o777, owner: (0, 0), immutable: false, replaced: 0 }
    }
}

/// One process in the guest, with the files that it needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Probe {
    pub fixtures: Vec<Fixture>,
    /// The copy of the stub that it runs, if not the agent's own.
    pub program: Option<String>,
    pub script: Script,
    pub call: Option<CallUnderTest>,
    /// A type of record that matters even without a SYSCALL record beside it.
    pub loose_type: Option<u32>,
    /// Whether its call waits for a signal.
    pub blocks: bool,
    /// How many bytes of the script's data to bring back.
    pub read_back: usize,
}

/// What the kernel logged for one probe, and the data that it brought back.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProbeResult {
    pub call: Option<Logged>,
    pub worker: Option<Logged>,
    pub has_loose_record: bool,
    /// Of every call that the process made.
    pub events: usize,
    pub data: Vec<u8>,
}

/// What came of one round.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoundResult {
    /// Line numbers in the round's text, or positions among its encoded rules.
    pub refused: Vec<usize>,
    pub probes: Vec<ProbeResult>,
    pub transcript: Option<Transcript>,
}

/// The versions that really ran in the guest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Versions {
    pub kernel: String,
    pub auditctl: String,
}

/// What a guest sends back for its rounds.
pub type Answer = (Versions, Vec<RoundResult>);

/// The source for the guest: line 1 is `-i` or blank, and the source's lines follow one for one.
/// Limits that would drop records or stop the guest under the probes' load are lifted.
pub fn rules_text(source: &Source, keep_going: bool) -> String {
    let lines = source.lines.iter().map(|line| match line.text.split_whitespace().collect::<Vec<_>>()[..] {
        [option @ ("-r" | "-b"), value] if value.parse::<u32>().is_ok() => format!("{option} 0\n"),
        ["-f", "2"] => "-f 1\n".to_owned(),
        _ => format!("{}\n", line.text),
    });
    [if keep_going { "-i\n" } else { "\n" }.to_owned()].into_iter().chain(lines).collect()
}

pub fn is_lock(line: &str) -> bool {
    line.split_whitespace().collect::<String>() == "-e2"
}

/// A lock would keep the next round's rules out. What comes after it never loads.
pub fn unlocked(text: &str) -> String {
    let lines = text.lines().take_while(|line| !is_lock(line));
    lines.flat_map(|line| [line, "\n"]).collect()
}

/// The index in the source of a line of [`rules_text`].
pub fn source_index(line_number: usize) -> usize {
    line_number.saturating_sub(2)
}

pub(crate) fn lines_at(source: &Source, indexes: &BTreeSet<usize>) -> Vec<Line> {
    indexes.iter().filter_map(|index| source.lines.get(*index)).map(|line| Line::clone(line)).collect()
}

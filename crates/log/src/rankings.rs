//! A summary's lists and rows in words, for whatever shows them.

use systoll_rules::prove::Verdict;
use systoll_rules::source::Line;
use systoll_text::counted;

use crate::result::{
    Attribution, Fate, Mismatch, ReplayRow, Suggestion, Summary, UnexplainedRow, UnsettledRow, Volume,
};

pub const CANNOT_SHOW: &str =
    "A log holds only what was logged, so it cannot show what these rules would add. `systoll audit diff` can.";

/// One of a summary's lists.
pub struct Ranking {
    /// What its rows are, such as `key`.
    pub noun: &'static str,
    pub rows: Vec<(String, Volume)>,
    /// Whether its rows may be too low.
    pub is_approximate: bool,
}

fn place(line: &Line) -> String {
    format!("{}:{}", line.file, line.number)
}

fn key_text(key: &Option<String>) -> String {
    key.as_ref().map_or_else(|| "no key".to_owned(), |key| format!("key {key}"))
}

impl Summary {
    /// Whether the replayed set logs all that the logs hold. `Different` is a loss.
    pub fn replay_verdict(&self) -> Option<(Verdict, String)> {
        let replay = self.replay.as_ref()?;
        let events = |count: u64| counted(count as usize, "event");
        let is_damaged = self.logs.iter().any(|log| log.damage.is_some());
        let (verdict, words) = match (replay.lost, replay.trimmed, replay.exceeded_rate_limit, replay.may_be_lost) {
            (lost @ 1.., ..) => (Verdict::Different, format!("would LOSE {} of {}", lost, events(self.events))),
            (_, trimmed @ 1.., ..) => (Verdict::Different, format!("would LOSE some records of {}", events(trimmed))),
            (_, _, Some(rate), _) => (Verdict::Different, format!("would LOSE records in the bursts, to `-r {rate}`")),
            (.., open @ 1..) => (Verdict::Undecided, format!("may lose {}", events(open))),
            _ if self.events == 0 => (Verdict::Undecided, "cannot be judged on a log with no events".to_owned()),
            _ if is_damaged => (Verdict::Undecided, "would lose none of the events that could be read".to_owned()),
            _ => (Verdict::Same, format!("would lose none of {}", events(self.events))),
        };
        let neither = (replay.logged_by_neither > 0)
            .then(|| format!(" Neither set would log {}.", events(replay.logged_by_neither)));
        Some((verdict, format!("The replayed rules {words}.{}", neither.unwrap_or_default())))
    }

    /// All but the rules.
    pub fn rankings(&self) -> Vec<Ranking> {
        let or_none = |text: &Option<String>| text.clone().unwrap_or_else(|| "(none)".to_owned());
        let has_two_abis = self.by_call.iter().any(|row| row.abi.is_some() && row.abi != self.by_call[0].abi);
        let calls = self.by_call.iter().map(|row| match row.abi.as_ref().filter(|_| has_two_abis) {
            Some(abi) => (format!("{} ({abi})", row.call), row.volume),
            None => (row.call.clone(), row.volume),
        });
        let logins = self
            .by_login
            .iter()
            .map(|row| (or_none(&row.user.clone().or(row.auid.map(|id| id.to_string()))), row.volume));
        let lists: [(_, _, Vec<(String, Volume)>); 7] = [
            ("key", "by_key", self.by_key.iter().map(|row| (or_none(&row.key), row.volume)).collect()),
            ("program", "by_program", self.by_program.iter().map(|row| (or_none(&row.program), row.volume)).collect()),
            ("login user", "by_login", logins.collect()),
            ("call", "by_call", calls.collect()),
            ("path", "by_path", self.by_path.iter().map(|row| (row.path.clone(), row.volume)).collect()),
            ("record type", "by_type", self.by_type.iter().map(|row| (row.kind.clone(), row.volume)).collect()),
            ("node", "by_node", self.by_node.iter().map(|row| (row.node.clone(), row.volume)).collect()),
        ];
        let is_approximate = |name: &str| self.incomplete.get(name).is_some_and(|shortfall| shortfall.error_bytes > 0);
        let filled = lists.into_iter().filter(|(.., rows)| !rows.is_empty());
        filled.map(|(noun, name, rows)| Ranking { noun, rows, is_approximate: is_approximate(name) }).collect()
    }

    pub fn share(&self, volume: Volume) -> f64 {
        volume.bytes as f64 / self.bytes.max(1) as f64
    }
}

impl UnsettledRow {
    pub fn text(&self) -> String {
        let others = if self.more_lines > 0 { format!("; {} more", self.more_lines) } else { String::new() };
        let or_none = if self.may_need_no_rule { "; or no rule" } else { "" };
        match self.lines.is_empty() {
            true => "their records are incomplete, or of another architecture".to_owned(),
            false => format!("one of {}{others}{or_none}", systoll_rules::emit::places(&self.lines)),
        }
    }
}

impl UnexplainedRow {
    pub fn text(&self) -> String {
        let line = self.line.as_ref().map(place);
        let otherwise = match (self.mismatch, line) {
            (Mismatch::OtherKey, Some(line)) => format!("{line} would give another"),
            (Mismatch::Dropped | Mismatch::Excluded, Some(line)) => format!("{line} would drop them"),
            _ => "no rule would log them".to_owned(),
        };
        format!("{}: {otherwise}", key_text(&self.key))
    }
}

impl ReplayRow {
    /// What logged them.
    pub fn origin(&self) -> String {
        let rule = self.rule.as_ref().map_or_else(|| key_text(&self.key), place);
        self.program.iter().fold(rule, |rule, program| format!("{rule}, {program}"))
    }

    pub fn outcome(&self) -> String {
        let by = self.decided_by.as_ref().map(|line| format!(" by {}", place(line)));
        match (self.fate, self.loses_records, by) {
            (Fate::Lost, _, None) => "lost: no rule logs them".to_owned(),
            (Fate::Lost, _, Some(by)) => format!("lost: dropped{by}"),
            (Fate::Unknown, true, _) => "unknown: may be lost".to_owned(),
            (Fate::Unknown, false, _) => "unknown, but not lost by the change".to_owned(),
            (fate, true, by) => format!("{fate}, with some records dropped{}", by.unwrap_or_default()),
            (Fate::Rekeyed, false, by) => {
                let key = self.new_key.as_ref().map(|key| format!(" to {key}"));
                format!("re-keyed{}{}", key.unwrap_or_default(), by.unwrap_or_default())
            }
            (Fate::Kept, false, by) => format!("kept{}", by.unwrap_or_default()),
        }
    }
}

impl Suggestion {
    /// Where its rule goes.
    pub fn placing(&self) -> Option<String> {
        let side = if self.rule.as_ref()?.starts_with("-A") { "after" } else { "before" };
        Some(format!("Put this right {side} {}", place(self.place.as_ref()?)))
    }
}

impl Attribution {
    /// The events that are no one line's, each kind with its name.
    pub fn remainders(&self) -> impl Iterator<Item = (&'static str, Volume)> {
        let all = [
            ("(logins and others that need no rule)", self.needing_no_rule),
            ("(unsettled)", self.unsettled),
            ("(not by these rules)", self.unexplained),
        ];
        all.into_iter().filter(|(_, volume)| volume.events > 0)
    }
}

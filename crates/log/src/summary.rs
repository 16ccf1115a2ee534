//! From the counts to the result.

use std::collections::BTreeMap;
use std::hash::Hash;

use systoll_rules::explain::EventType;
use systoll_rules::names::show_record_type;
use systoll_rules::rule::{Action, UNSET, show_key};
use systoll_rules::set::RuleSet;
use systoll_rules::source::Line;
use systoll_rules::target::Platform;
use systoll_stats::{Row, Top};
use systoll_text::units::size;
use systoll_text::{counted, first_few};

use crate::counter::{Counts, Job, Sample};
use crate::disk::Provenance;
use crate::result::{
    Attribution, Backlog, CallRow, Example, Fate, KeyRow, LogFile, LoginRow, NodeRow, PathRow, ProgramRow, Replay,
    ReplayRow, RuleRow, Shortfall, Summary, TypeRow, UnexplainedRow, UnsettledRow, Volume,
};
use crate::ruling::Replayed;
use crate::texts::{SEPARATOR, call_text};
use crate::timeline::Timeline;

/// Of each list, and in a replay of each fate.
const MOST_ROWS: usize = 1000;

fn volume<Tag, Example>(row: &Row<Tag, Example>) -> Volume {
    Volume { events: row.count, bytes: row.weight }
}

fn given(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

fn key_and_program(text: &str) -> (Option<String>, Option<String>) {
    let (key, program) = text.split_once(SEPARATOR).unwrap_or_default();
    (given(&show_key(key)), given(program))
}

pub fn line_of(set: &RuleSet, entry: u32) -> Option<Line> {
    set.entries.get(entry as usize)?.lines.first().map(|line| Line::clone(line))
}

struct Builder<'a> {
    job: &'a Job<'a>,
    counts: &'a Counts,
    logs: &'a [LogFile],
    incomplete: BTreeMap<String, Shortfall>,
}

/// `boot_arguments` are the target's about audit. Suggestions are left to the [`crate::Adviser`].
pub fn summarise(
    job: &Job<'_>,
    counts: &Counts,
    mut timeline: Timeline,
    logs: Vec<LogFile>,
    boot_arguments: &[String],
) -> Summary {
    let (sets, period) = (&job.sets, timeline.finish());
    let [own, other] = [&sets.own, &sets.other].map(|loaded| loaded.as_ref().map(|loaded| loaded.set));
    let is_targets = sets.log == Provenance::Target;
    let user_of = |auid: u32| match auid {
        0 => Some("root".to_owned()),
        UNSET => Some("unset".to_owned()),
        _ => sets.target.facts.users.iter().find(|(_, id)| is_targets && **id == auid).map(|(name, _)| name.clone()),
    };
    let abi_of = |event_type| if let EventType::Call(abi, _) = event_type { Some(abi.to_string()) } else { None };
    let mut builder = Builder { job, counts, logs: &logs, incomplete: BTreeMap::new() };
    Summary {
        events: counts.total.events,
        bytes: counts.total.bytes,
        records: counts.records,
        left_out: counts.left_out,
        target: own.or(other).map(|_| Platform::from(sets.target)),
        by_rule: own.map(|set| builder.by_rule(set)).unwrap_or_default(),
        attribution: own.map(|set| builder.attribution(set)),
        by_key: builder
            .list("by_key", &counts.by_key, |row| KeyRow { key: given(&show_key(&row.text)), volume: volume(row) }),
        by_program: builder.list("by_program", &counts.by_program, |row| ProgramRow {
            program: given(&row.text),
            volume: volume(row),
        }),
        by_login: builder.list("by_login", &counts.by_login, |row| LoginRow {
            auid: row.tag,
            user: row.tag.and_then(user_of),
            volume: volume(row),
        }),
        by_call: builder.list("by_call", &counts.by_call, |row| CallRow {
            call: call_text(row.tag),
            abi: abi_of(row.tag),
            volume: volume(row),
        }),
        by_path: builder
            .list("by_path", &counts.by_path, |row| PathRow { path: row.text.to_string(), volume: volume(row) }),
        by_type: builder.by_type(),
        by_node: builder
            .list("by_node", &counts.by_node, |row| NodeRow { node: row.text.to_string(), volume: volume(row) }),
        backlog: period
            .as_ref()
            .map(|_| Backlog::of(&timeline, own.map(|set| &set.settings), is_targets.then_some(boot_arguments))),
        storage: None,
        serials: timeline.serials(),
        replay: other.map(|set| builder.replay(own, set, timeline.peak_queued)),
        suggestions: None,
        withheld: Vec::new(),
        notes: builder.notes(period.as_ref().map(|period| period.duration_s)),
        incomplete: builder.incomplete,
        period,
        logs,
    }
}

impl Builder<'_> {
    fn list<Tag: Copy + Ord + Hash, Example: Ord, Shown>(
        &mut self,
        name: &str,
        top: &Top<Tag, Example>,
        show: impl Fn(&Row<Tag, Example>) -> Shown,
    ) -> Vec<Shown> {
        let rows = top.rows();
        self.note_shortfall(name, rows.len().saturating_sub(MOST_ROWS), top.floor());
        rows.into_iter().take(MOST_ROWS).map(show).collect()
    }

    fn note_shortfall(&mut self, name: &str, more_rows: usize, error_bytes: u64) {
        self.incomplete.extend(
            (more_rows > 0 || error_bytes > 0).then(|| (name.to_owned(), Shortfall { more_rows, error_bytes })),
        );
    }

    fn by_type(&mut self) -> Vec<TypeRow> {
        let unnumbered =
            |row: &Row<()>| TypeRow { kind: row.text.to_string(), records: row.count, volume: volume(row) };
        let mut rows = self.list("by_type", &self.counts.by_other_kind, unnumbered);
        let seen = (0..).zip(&self.counts.by_kind).filter(|(_, count)| count.records > 0);
        rows.extend(seen.map(|(kind, count)| TypeRow {
            kind: show_record_type(kind),
            records: count.records,
            volume: count.volume,
        }));
        rows.sort_by_key(|row| std::cmp::Reverse(row.volume.bytes));
        rows
    }

    fn by_rule(&self, set: &RuleSet) -> Vec<RuleRow> {
        let row = |(entry, volume): (u32, &Volume)| {
            let key = set.entries[entry as usize].rule.key.as_deref().map(show_key);
            Some(RuleRow { line: line_of(set, entry).filter(|_| volume.events > 0)?, key, volume: *volume })
        };
        let mut rows: Vec<RuleRow> = (0..).zip(&self.counts.by_entry).filter_map(row).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.volume.bytes));
        rows
    }

    fn attribution(&mut self, set: &RuleSet) -> Attribution {
        let (counts, logs, mut settled) = (self.counts, self.logs, Volume::default());
        counts.by_entry.iter().for_each(|volume| settled += *volume);
        let is_idle = |entry: &usize| {
            let rule = &set.entries[*entry].rule;
            rule.list.is_counted()
                && rule.action == Action::Always
                && counts.by_entry[*entry].events == 0
                && !counts.is_suspect[*entry]
        };
        let mut idle: Vec<usize> = (0..set.entries.len()).filter(is_idle).collect();
        idle.sort_by_key(|entry| set.entries[*entry].order);
        Attribution {
            settled,
            needing_no_rule: counts.needing_no_rule,
            unsettled: counts.unsettled.0,
            unexplained: counts.unexplained.0,
            unsettled_rows: self.list("unsettled_rows", &counts.unsettled.1, |row| UnsettledRow {
                lines: row.tag.first.iter().take(row.tag.count).filter_map(|entry| line_of(set, *entry)).collect(),
                more_lines: row.tag.count.saturating_sub(row.tag.first.len()),
                may_need_no_rule: row.tag.may_need_no_rule,
                example: example(logs, &row.example),
                volume: volume(row),
            }),
            unexplained_rows: self.list("unexplained_rows", &counts.unexplained.1, |row| {
                let ((key, program), line) =
                    (key_and_program(&row.text), row.tag.1.and_then(|entry| line_of(set, entry)));
                UnexplainedRow {
                    mismatch: row.tag.0,
                    key,
                    program,
                    line,
                    example: example(logs, &row.example),
                    volume: volume(row),
                }
            }),
            never_fired: idle.into_iter().filter_map(|entry| line_of(set, entry as u32)).collect(),
        }
    }

    fn replay(&mut self, own: Option<&RuleSet>, other: &RuleSet, peak_records: u64) -> Replay {
        let counts = &self.counts.replay;
        let mut all = counts.rows.rows();
        let is_open = counts.losing[Fate::Unknown as usize] > 0
            && (self.counts.of_other_machines > 0 || !self.job.sets.are_proved_alike());
        let loses = |replayed: Replayed| match replayed.fate {
            _ if replayed == Replayed::UNJUDGED => self.job.is_own_assumed,
            Fate::Unknown => replayed.loses && is_open,
            _ => replayed.loses,
        };
        let class = |row: &Row<(Replayed, _), _>| (!loses(row.tag.0), row.tag.0.fate);
        all.sort_by_key(|row| class(row));
        let show = |row: &&Row<(Replayed, Option<u32>), Sample>| {
            let ((replayed, entry), (key, program)) = (row.tag, key_and_program(&row.text));
            ReplayRow {
                fate: replayed.fate,
                loses_records: loses(replayed),
                rule: own.zip(entry).and_then(|(set, entry)| line_of(set, entry)),
                key,
                program,
                decided_by: replayed.entry.and_then(|entry| line_of(other, entry)),
                new_key: replayed.key.map(|id| show_key(&self.job.sets.vocabulary.keys[id as usize])),
                example: example(self.logs, &row.example),
                volume: volume(row),
            }
        };
        let classes = all.chunk_by(|a, b| class(a) == class(b));
        let rows: Vec<ReplayRow> = classes.flat_map(|rows| rows.iter().take(MOST_ROWS)).map(show).collect();
        self.note_shortfall("replay", all.len() - rows.len(), counts.rows.floor());
        let rate_limit = |set: &RuleSet| set.settings.rate_limit.filter(|limit| *limit > 0);
        let is_new = |limit: &u32| own.and_then(rate_limit).is_none_or(|old| *limit < old);
        let [events, losing] = [counts.events, counts.losing].map(|counts| move |fate: Fate| counts[fate as usize]);
        Replay {
            kept: events(Fate::Kept),
            lost: events(Fate::Lost),
            rekeyed: events(Fate::Rekeyed),
            unknown: events(Fate::Unknown),
            trimmed: losing(Fate::Kept) + losing(Fate::Rekeyed),
            may_be_lost: u64::from(is_open) * losing(Fate::Unknown)
                + u64::from(self.job.is_own_assumed) * counts.unjudged,
            logged_by_neither: counts.unjudged,
            lost_bytes: counts.lost_bytes,
            exceeded_rate_limit: rate_limit(other).filter(|limit| is_new(limit) && u64::from(*limit) < peak_records),
            rows,
        }
    }

    fn notes(&self, duration_s: Option<u64>) -> Vec<String> {
        let (sets, others) = (&self.job.sets, self.counts.of_other_machines as usize);
        let machine = (others > 0).then(|| {
            let machine = sets.target.machine;
            format!(
                "The rules were read for {machine}, and cannot judge {} of another architecture; name it with --arch.",
                counted(others, "event")
            )
        });
        let time = match duration_s {
            None if self.counts.total.events > 0 => Some(
                "These records have no time in seconds, so there is no rate. `ausearch --raw` and `journalctl -o json` give one.",
            ),
            Some(..3600) => Some("The log covers less than an hour, so a day's volume is only a rough projection."),
            _ => None,
        };
        let missing = first_few(sets.missing.iter().map(ToString::to_string), 3).collect::<Vec<_>>().join(", ");
        let stop = (!missing.is_empty()).then(|| {
            format!(
                "The replayed set needs {missing}, which the target lacks. A line that does not load logs nothing, and without \
                 `-i` neither do those after it. Give another host's files with --root or --facts."
            )
        });
        let approximate = self.incomplete.iter().filter(|(_, shortfall)| shortfall.error_bytes > 0).map(|(name, shortfall)| {
            format!(
                "The list `{name}` is approximate, since it had too many rows to hold: a row can be too low, or missing, by up to {}.",
                size(shortfall.error_bytes)
            )
        });
        machine.into_iter().chain(time.map(str::to_owned)).chain(stop).chain(approximate).collect()
    }
}

fn example(logs: &[LogFile], Sample { position, stamp, event }: &Sample) -> Example {
    Example {
        log: logs[position.input].name.clone(),
        line: position.line,
        stamp: stamp.to_string(),
        event: event.to_string(),
    }
}

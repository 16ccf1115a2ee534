//! Audit records: as people paste them, and as the referee gets them from a kernel.

use std::sync::LazyLock;

use systoll_formats::audit_log::{Batch, Flaws, Reader};
use systoll_log::result::{Fate, Lines, LogFile, Summary};
use systoll_log::{Counter, Interval, Job, Provenance, Sets, Timeline, summarise};
use systoll_referee::records;
use systoll_referee::transcript::Transcript;
use systoll_rules::calls::{CallTable, Kernels};
use systoll_rules::explain::{Explainer, LoggedEvent};
use systoll_rules::load::load;
use systoll_rules::objects::NamesOnly;
use systoll_rules::set::RuleSet;
use systoll_rules::source::Source;
use systoll_rules::target::Target;

const RULES: &str = "-a never,exit -F dir=/proc\n-w /etc/shadow -p wa -k identity\n\
    -a always,exit -F arch=b64 -S connect -F saddr_fam=2 -F exit=-EACCES -k net\n\
    -a always,exit -S all -F auid>=1000 -F exe=/usr/bin/su -F obj_uid=0 -F subj_type=su_t -k su\n\
    -a always,exclude -F msgtype=CWD\n-a never,user -F uid=5\n";

const OTHER_RULES: &str =
    "-a never,task -F uid=5\n-w /etc -p r\n-w /etc/shadow -k other\n-a always,exclude -F msgtype=PATH\n";

fn set_of(rules: &str) -> RuleSet {
    load(&Source::from_text("rules", rules).unwrap(), &Target::default(), true).set
}

static TARGET: LazyLock<Target> = LazyLock::new(Target::default);
static OWN: LazyLock<RuleSet> = LazyLock::new(|| set_of(RULES));
static OTHER: LazyLock<RuleSet> = LazyLock::new(|| set_of(OTHER_RULES));

fn replay_under(other: &'static RuleSet, suggests: bool) -> Job<'static> {
    let sets = Sets::new([Some(&OWN), Some(other)], &TARGET, &NamesOnly, Provenance::Unknown);
    Job { sets, interval: Interval::default(), suggests, is_own_assumed: false }
}

fn batches_of(input: &[u8]) -> (Vec<Batch>, Flaws) {
    let (mut reader, mut batches) = (Reader::with_window(2000), Vec::new());
    reader.read(&mut &input[..], &mut |batch| batches.push(batch)).unwrap();
    batches.extend(reader.finish());
    (batches, reader.flaws[0])
}

fn summary_of(batches: &[Batch], job: &Job<'_>) -> Summary {
    let (mut counter, mut timeline) = (Counter::new(job), Timeline::default());
    for batch in batches {
        counter.count(batch);
        timeline.add(batch);
    }
    let [foreign, cut, unplaced] = [(); 3].map(|()| Lines { count: 0, first_line: None });
    let log = LogFile { name: String::new(), foreign, cut, unplaced, damage: None };
    summarise(job, &counter.counts, timeline, vec![log], &[])
}

/// Each way of dividing a log adds up to all of it, and a set that is replayed on its own log loses nothing.
fn check_counts(batches: &[Batch]) {
    thread_local!(static JOBS: [Job<'static>; 2] = [&OTHER, &OWN].map(|other| replay_under(other, false)));
    let [summary, unchanged] = JOBS.with(|jobs| jobs.each_ref().map(|job| summary_of(batches, job)));
    let (by_rule, replay) = (summary.attribution.as_ref().unwrap(), summary.replay.as_ref().unwrap());
    let by_rule = by_rule.settled.bytes + by_rule.remainders().map(|(_, volume)| volume.bytes).sum::<u64>();
    let by_type = summary.by_type.iter().map(|row| row.volume.bytes).sum::<u64>();
    assert_eq!((by_rule, replay.kept + replay.lost + replay.rekeyed + replay.unknown), (summary.bytes, summary.events));
    assert!(replay.lost_bytes <= summary.bytes && (by_type == summary.bytes || !summary.incomplete.is_empty()));
    let unchanged = unchanged.replay.unwrap();
    assert!(unchanged.trimmed == 0 && unchanged.rows.iter().all(|row| row.fate != Fate::Lost));
}

/// What needs the prover. It is far slower than the reader, which would otherwise get few inputs.
pub fn audit_events(input: &[u8]) {
    thread_local! {
        static TABLES: [CallTable; 2] = TARGET.call_tables(Kernels::Target);
        static JOB: Job<'static> = replay_under(&OTHER, true);
    }
    let (batches, _) = batches_of(input);
    for logged in batches.iter().flat_map(Batch::events).filter_map(|event| LoggedEvent::read(event, &TARGET).ok()) {
        let cases = |tables: &_| Explainer::new(&OWN, &TARGET, tables, &NamesOnly).explain_logged(&logged).cases.len();
        assert!(TABLES.with(cases) > 0, "no case fits the event");
    }
    let summary = JOB.with(|job| summary_of(&batches, job));
    assert!(summary.suggestions.iter().flatten().all(|it| it.volume.bytes <= summary.bytes));
}

pub fn audit_log(input: &[u8]) {
    let (text, (batches, flaws)) = (String::from_utf8_lossy(input), batches_of(input));
    let events = Vec::from_iter(batches.iter().flat_map(Batch::events));
    let records: usize = events.iter().map(|event| event.records().count()).sum();
    let lines = 1 + input.iter().filter(|byte| b"\r\n".contains(byte)).count();
    // A line may hold several records, each with its `type=`.
    let most = lines + input.iter().filter(|byte| b"=\\".contains(byte)).count();
    assert!(records + flaws.foreign.count + flaws.unplaced.count <= most);
    assert!(events.iter().all(|event| event.records().next().is_some() && event.position().line <= lines));
    check_counts(&batches);

    let numbered = |line: &str| {
        let (kind, fields) = line.split_once("type=")?.1.split_once(' ')?;
        Some((kind.parse().ok()?, fields.to_owned()))
    };
    let log: Vec<(u16, String)> = text.lines().filter_map(numbered).collect();
    for (_, event) in records::events(&log, &[1, 77]) {
        assert_eq!(records::read_event(&event).types.len(), event.len());
    }
    let [whole, half] = [log.len(), log.len() / 2].map(|count| Transcript::of(&log[..count], &[1, 77]));
    assert_eq!(whole.mismatches(&whole), []);
    assert_eq!(whole.mismatches(&half).is_empty(), half.mismatches(&whole).is_empty());
}

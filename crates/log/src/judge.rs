//! For one event: the rule that logged it, and what another set would have done with it.

use std::rc::Rc;

use hashbrown::HashMap;
use systoll_formats::audit_log::Event;
use systoll_rules::calls::PermTest;
use systoll_rules::event::{NameType, record};
use systoll_rules::explain::{EventType, Recorded, kind_of};
use systoll_rules::rule::{Action, Perm};

use crate::fields::View;
use crate::filters::{may_be_in_debugfs, module_files};
use crate::locate::{Locator, Places, Whereabouts};
use crate::matcher::Scratch;
use crate::result::{Fate, Mismatch};
use crate::ruling::{Cause, Question, RecordedKey, Replayed, Ruling};
use crate::sets::{Loaded, Sets};

/// Of the matches in the questions that one thread remembers.
const MOST_REMEMBERED: usize = 1 << 17;
const IN_NO_CLASS: PermTest = PermTest::Class { sure: Perm::NONE, later: Perm::NONE, plausible: Perm::NONE };

/// One event, judged.
pub struct Judged {
    pub ruling: Rc<Ruling>,
    pub replayed: Replayed,
    /// Those that the other set would not have written.
    pub lost_bytes: u64,
}

impl Judged {
    /// For records whose head is missing or unreadable, and for a call of another architecture than the target's.
    pub fn unread() -> Judged {
        let replayed = Replayed::by(None, Fate::Unknown, true);
        Judged { ruling: Rc::new(Ruling { cause: Cause::OneOf(Vec::new()), replayed }), replayed, lost_bytes: 0 }
    }
}

/// One thread's judge.
pub struct Judge<'a> {
    sets: &'a Sets<'a>,
    pub locator: Locator<'a>,
    scratch: [Scratch; 2],
    question: Question,
    rulings: HashMap<Question, Rc<Ruling>>,
    remembered: usize,
    perm_tests: HashMap<EventType, PermTest>,
    alone: Rc<Ruling>,
}

impl<'a> Judge<'a> {
    pub fn new(sets: &'a Sets<'a>) -> Judge<'a> {
        let (scratch, question, rulings, remembered, perm_tests) = Default::default();
        let alone = Rc::new(Ruling { cause: Cause::NoRule, replayed: Replayed::by(None, Fate::Kept, false) });
        let locator = Locator::new(&sets.paths, sets.disk, sets.log);
        Judge { sets, locator, scratch, question, rulings, remembered, perm_tests, alone }
    }

    pub fn judge(&mut self, event: Event<'_>, recorded: &Recorded<'_>, wants_folders: bool) -> Judged {
        let sets = self.sets;
        if sets.paths.count() > 0 || wants_folders {
            self.locator.locate(event, recorded, wants_folders);
        }
        let places = std::mem::take(&mut self.locator.places);
        let perm_test = self.perm_test(recorded.event_type);
        let may_lack_address = sets.own.as_ref().is_some_and(|own| own.filters.may_drop(record::SOCKADDR));
        let view =
            View { recorded, places: &places, paths: &sets.paths, perm_test, doubts_names: false, may_lack_address };
        let (mut ruling, mut replayed) = match recorded.event_type {
            EventType::Record(_) => (self.alone.clone(), self.alone.replayed),
            _ => self.judge_call(event, &view),
        };
        if let Some((Some(true), entry)) =
            sets.own.as_ref().map(|own| own.filters.drops(recorded.event_type.head(), &view))
        {
            replayed = Replayed::UNJUDGED;
            ruling = Rc::new(Ruling { cause: Cause::Mismatch(Mismatch::Excluded, entry), replayed });
        }
        let lost_bytes = sets.other.as_ref().map_or(0, |other| self.replay_records(other, event, &view, &mut replayed));
        self.locator.places = places;
        Judged { ruling, replayed, lost_bytes }
    }

    fn perm_test(&mut self, event_type: EventType) -> PermTest {
        match event_type {
            EventType::Call(abi, nr @ ..2048) => *self.perm_tests.entry(event_type).or_insert_with(|| {
                self.sets.tables.iter().find(|table| table.abi == abi).map_or(IN_NO_CLASS, |table| table.perm_test(nr))
            }),
            _ => IN_NO_CLASS,
        }
    }

    /// The names are believed as far as the key allows. A watch misses a file that has its name in a container, or
    /// below a later mount.
    fn judge_call(&mut self, event: Event<'_>, view: &View<'_>) -> (Rc<Ruling>, Replayed) {
        let inline = self.prepare_question(event, view.recorded);
        let doubted: &[Action] = if view.places.may_be_in_container { Action::ALL } else { &[] };
        let by_names = self.ask(view, doubted, &inline);
        let is_explained = |ruling: &Rc<Ruling>| !matches!(ruling.cause, Cause::Mismatch(..));
        let doubting = || self.ask(view, if doubted.is_empty() { &[Action::Always] } else { doubted }, &inline);
        if let Some(ruling) =
            Some(by_names.clone()).filter(is_explained).or_else(|| Some({ doubting }()).filter(is_explained))
        {
            return (ruling.clone(), ruling.replayed);
        }
        // A link that is gone, or that only another host has, may have led to a watched file.
        let anywhere =
            |place: &Whereabouts| if *place == Whereabouts::Nowhere { *place } else { Whereabouts::Anywhere };
        let places = Places { files: view.places.files.iter().map(anywhere).collect(), ..Places::default() };
        let by_key = self.sets.other.is_some().then(|| self.ask(&View { places: &places, ..*view }, &[], &inline));
        let replayed = by_key.filter(is_explained).map_or(by_names.replayed, |ruling| ruling.replayed);
        (by_names, replayed)
    }

    /// It returns the io_uring operations that ran inside the call.
    fn prepare_question(&mut self, event: Event<'_>, recorded: &Recorded<'_>) -> Vec<u32> {
        let (question, mut inline) = (&mut self.question, Vec::new());
        let key_id = |key: &str| self.sets.vocabulary.key_ids.get(key).copied();
        question.key = match &recorded.key {
            None => RecordedKey::Unknown,
            Some(None) => RecordedKey::Known(None),
            Some(Some(key)) => key_id(key).map_or(RecordedKey::Foreign, |id| RecordedKey::Known(Some(id))),
        };
        question.has_deletion = recorded.names.iter().any(|name| name.nametype == NameType::Delete);
        question.has_side_record = false;
        for record in event.records() {
            match kind_of(record) {
                Some(record::URINGOP) if recorded.event_type.head() == record::SYSCALL => {
                    inline.extend(record.fields().number("uring_op", 10));
                }
                kind => question.has_side_record |= !kind.is_some_and(record::is_companion),
            }
        }
        inline
    }

    fn ask(&mut self, view: &View<'_>, doubted: &[Action], inline: &[u32]) -> Rc<Ruling> {
        for (side, set) in [&self.sets.own, &self.sets.other].into_iter().enumerate() {
            if let Some(set) = set {
                set.matcher.find(view, doubted, inline, &mut self.scratch[side], &mut self.question.matches[side]);
            }
        }
        if let Some(known) = self.rulings.get(&self.question) {
            return known.clone();
        }
        if self.remembered > MOST_REMEMBERED {
            (self.rulings, self.remembered) = (HashMap::new(), 0);
        }
        self.remembered += 16 + self.question.matches.iter().map(Vec::len).sum::<usize>();
        let ruling = Rc::new(self.question.ruling(self.sets));
        self.rulings.insert(self.question.clone(), ruling.clone());
        ruling
    }

    /// Heeds the lists that drop single records, and returns the bytes that are lost in all.
    fn replay_records(&self, other: &Loaded<'_>, event: Event<'_>, view: &View<'_>, replayed: &mut Replayed) -> u64 {
        let (is_call_lost, mut lost_bytes) = (replayed.fate == Fate::Lost, 0);
        let own = self.sets.own.as_ref();
        let newly = |lacks: fn(&Loaded<'_>) -> bool| lacks(other) && !own.is_some_and(lacks);
        let is_off = newly(|set| set.set.settings.enabled == Some(0));
        for record in event.records() {
            let kind = kind_of(record).unwrap_or(0);
            let is_uncollected = match kind {
                record::PATH | record::CWD => newly(|set| !set.matcher.has_counted_rules()),
                record::OBJ_PID => {
                    newly(|set| !set.notes_signals) && view.recorded.event_type.call_name() != Some("ptrace")
                }
                _ => false,
            };
            let was_dropped_too = || own.is_some_and(|own| own.filters.drops(kind, view).0 == Some(true));
            let (dropped, entry) = match other.filters.drops(kind, view) {
                _ if is_call_lost && record::is_companion(kind) => (Some(true), None),
                _ if is_off || is_uncollected => (Some(true), None),
                (Some(true), _) if was_dropped_too() => continue,
                verdict => verdict,
            };
            let is_companion = record::is_companion(kind) && kind != view.recorded.event_type.head();
            *replayed = match (dropped, replayed.fate) {
                (Some(false), _) => continue,
                (_, Fate::Lost) => *replayed,
                (Some(true), _) if !is_companion => Replayed::by(entry, Fate::Lost, true),
                (Some(true), _) => Replayed { loses: true, entry: entry.or(replayed.entry), ..*replayed },
                (None, _) => Replayed::by(entry, Fate::Unknown, true),
            };
            lost_bytes += if dropped == Some(true) { record.bytes as u64 } else { 0 };
        }
        if let Some((entry, is_only_debugfs)) = other.filters.hidden_filesystem.filter(|_| !replayed.loses) {
            lost_bytes = module_files(view.recorded).filter(|_| is_only_debugfs).map(|name| name.bytes as u64).sum();
            if lost_bytes > 0 {
                *replayed = Replayed { loses: true, entry: Some(entry), ..*replayed };
            } else if view.recorded.names.iter().any(|name| !is_only_debugfs || may_be_in_debugfs(name)) {
                *replayed = Replayed::by(Some(entry), Fate::Unknown, true);
            }
        }
        lost_bytes
    }
}

//! The counts from which suggestions are made.

use systoll_formats::audit_log::Event;
use systoll_rules::event::record;
use systoll_rules::explain::{EventType, Recorded, RecordedName, kind_of};
use systoll_rules::names::errno;
use systoll_rules::rule::{Attr, List};
use systoll_stats::Top;

use crate::disk::is_open_to_users;
use crate::filters::module_files;
use crate::locate::{Places, Whereabouts, is_exec, program_among_names};
use crate::result::Volume;
use crate::ruling::Cause;
use crate::sets::Sets;
use crate::texts::{SEPARATOR, bounded, path_of};

/// The depths to which folders are told apart. The lesser serves where a log has too many folders to hold.
const DEPTHS: [usize; 2] = [12, 3];
/// Of one event, in the search for copies.
const MOST_RECORDS: usize = 64;
const LINK: u32 = 0o120000;

/// All but the program and the folders of what decides whether a `never` rule takes an event.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Traits {
    pub call: EventType,
    pub auid: Option<u32>,
    /// The result, if the call failed.
    pub error: Option<u32>,
    /// The first and the last entry that may have logged it. An event that needs no rule is past them all.
    pub entries: [u32; 2],
    pub has_names: bool,
    /// Whether each of its files is surely in one of its folders.
    pub is_placed: bool,
    pub is_open_to_users: bool,
}

/// What a log has too much of.
#[derive(Default)]
pub struct Noise {
    /// For each of the depths, by program and folders. The weight is of the records that a `never` rule takes away.
    pub sources: [Top<Traits>; 2],
    /// Failed calls with their error, by program and path.
    pub failures: Top<(EventType, u32)>,
    /// The programs that ran a script.
    pub interpreters: Top<()>,
    pub copies: Volume,
    pub module_files: Volume,
    text: String,
}

fn is_writable(name: &RecordedName<'_>) -> bool {
    let owners = name.numbers.get(Attr::ObjUid).zip(name.numbers.get(Attr::ObjGid));
    let permissions = name.permissions.filter(|_| name.numbers.get(Attr::FileType) != Some(LINK));
    permissions.zip(owners).is_some_and(|(permissions, (uid, gid))| is_open_to_users(permissions, uid, gid))
}

impl Noise {
    pub fn add(
        &mut self,
        event: Event<'_>,
        recorded: &Recorded<'_>,
        places: &Places<'_>,
        cause: &Cause,
        sets: &Sets<'_>,
    ) {
        self.count_copies(event, recorded);
        let (EventType::Call(..), Some(program)) = (recorded.event_type, recorded.exe.as_deref().map(bounded)) else {
            return;
        };
        let bytes = module_files(recorded).map(|name| name.bytes as u64).sum();
        self.module_files += Volume { events: u64::from(bytes > 0), bytes };
        // Some kernels record the program twice.
        let inode = |index: usize| recorded.names[index].numbers.get(Attr::Inode);
        if program_among_names(recorded).is_some_and(|index| inode(index) != inode(0)) {
            self.interpreters.add((), program, 1);
        }
        let own_records = event.records().filter(|record| kind_of(*record).is_some_and(record::is_companion));
        let bytes = own_records.map(|record| record.bytes as u64).sum();
        let error = recorded.numbers.get(Attr::Exit).filter(|_| recorded.numbers.get(Attr::Success) == Some(0));
        if let Some((error, path)) = error.zip(path_of(recorded)) {
            self.text.clear();
            self.text.extend([program, SEPARATOR, path]);
            self.failures.add(
                (recorded.event_type, error),
                &self.text,
                event.records().map(|it| it.bytes as u64).sum(),
            );
        }

        let entry_or_last = |entry: &Option<u32>| entry.unwrap_or(u32::MAX);
        let entries = match cause {
            // A rule names the host's program, and may or may not take this event.
            _ if places.may_be_in_container => [0, u32::MAX],
            Cause::Rule(entry) => [*entry; 2],
            Cause::OneOf(entries) => {
                [Iterator::min, Iterator::max].map(|end| end(entries.iter().map(entry_or_last)).unwrap_or(0))
            }
            Cause::NoRule => [u32::MAX; 2],
            // Nothing is known of what a rule would do to it, so it may be taken from anywhere.
            Cause::Mismatch(..) => [0, u32::MAX],
        };
        let first = sets.own.as_ref().and_then(|own| own.set.entries.get(entries[0] as usize));
        if first.is_some_and(|entry| entry.rule.list == List::Task) && entries[0] == entries[1] {
            return;
        }
        let found = places.files.iter().filter(|place| **place != Whereabouts::Nowhere).count();
        let is_exec = is_exec(recorded.event_type);
        let traits = Traits {
            call: recorded.event_type,
            auid: recorded.numbers.get(Attr::Auid),
            error,
            entries,
            has_names: !recorded.names.is_empty(),
            is_placed: found == places.folders.len() && !places.may_be_in_container,
            is_open_to_users: recorded.names.iter().any(is_writable),
        };
        for (top, depth) in self.sources.iter_mut().zip(DEPTHS) {
            self.text.clear();
            self.text.push_str(program);
            for folder in places.folders.iter().take(4).filter(|_| !is_exec && !places.may_be_in_container) {
                let end = folder.real.match_indices('/').nth(depth).map_or(folder.real.len(), |(at, _)| at);
                self.text.extend([SEPARATOR, bounded(&folder.real[..end])]);
            }
            top.add(traits, &self.text, bytes);
        }
    }

    /// The kernel never writes an event's head twice, so such an event came by two ways.
    fn count_copies(&mut self, event: Event<'_>, recorded: &Recorded<'_>) {
        let mut heads = event.records().filter(|record| kind_of(*record) == Some(recorded.event_type.head()));
        if heads.next().is_some_and(|first| heads.any(|later| later.is_copy_of(first))) {
            let records = event.records().take(MOST_RECORDS);
            let copies =
                records.clone().enumerate().filter(|(at, own)| records.clone().take(*at).any(|it| it.is_copy_of(*own)));
            self.copies += Volume { events: 1, bytes: copies.map(|(_, record)| record.bytes as u64).sum() };
        }
    }

    pub fn merge(&mut self, other: Noise) {
        self.sources.iter_mut().zip(other.sources).for_each(|(own, more)| own.merge(more));
        self.failures.merge(other.failures);
        self.interpreters.merge(other.interpreters);
        self.copies += other.copies;
        self.module_files += other.module_files;
    }
}

/// A call that ends so has not failed: it goes on, or is meant to be made again.
pub fn is_routine(error: u32) -> bool {
    ["EINPROGRESS", "EAGAIN", "EINTR"].into_iter().any(|name| errno(name) == Some(error.wrapping_neg()))
}

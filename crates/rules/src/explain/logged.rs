//! From the records of a logged event to what is known of it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use systoll_formats::audit_log::Event;

use super::partial::{EventType, PartialEvent, PathItem};
use super::recorded::{Recorded, RecordedName, kind_of};
use crate::rule::{Attr, Label};
use crate::target::Target;

/// An event of a log, ready to be explained.
pub struct LoggedEvent {
    /// Empty in the journal, which does not show it.
    pub stamp: String,
    pub partial: PartialEvent,
    /// `None` if the record was cut off before its key; `Some(None)` if it has none.
    pub key: Option<Option<String>>,
    /// The types of its records, each once.
    pub kinds: BTreeSet<u32>,
    pub(super) seconds: Option<i64>,
    pub(super) is_confined_to_container: bool,
}

fn path_item(name: &RecordedName<'_>) -> PathItem {
    PathItem {
        nametype: name.nametype,
        is_parent: name.is_parent(),
        numbers: name.numbers.iter().collect(),
        rdev: name.rdev,
        ..PathItem::new(name.location().to_owned())
    }
}

impl LoggedEvent {
    pub fn read(event: Event<'_>, target: &Target) -> Result<LoggedEvent, String> {
        let recorded = Recorded::read(event, target)?;
        if let EventType::Call(abi, _) = recorded.event_type
            && !target.machine.abis().contains(&abi)
        {
            let arch = event.records().find_map(|record| record.get("arch")).unwrap_or_default();
            return Err(format!("`arch={arch}` is no ABI of {}; name that machine's with --arch", target.machine));
        }
        let label = |label: &Label| Some((*label, recorded.label(*label)?.into_iter().map(str::to_owned).collect()));
        let partial = PartialEvent {
            numbers: recorded.numbers.iter().collect(),
            lacks: Attr::ALL.iter().copied().filter(|attr| recorded.lacks(*attr)).collect(),
            exe: recorded.exe.as_deref().map(str::to_owned),
            labels: Label::ALL.iter().filter_map(label).collect(),
            access_mode: recorded.access_mode,
            files: recorded.items.map(|_| recorded.names.iter().map(path_item).collect()),
            ..PartialEvent::new(recorded.event_type)
        };
        Ok(LoggedEvent {
            stamp: event.stamp().to_owned(),
            partial,
            is_confined_to_container: recorded.is_confined_to_container(),
            key: recorded.key.map(|key| key.map(Cow::into_owned)),
            kinds: event.records().filter_map(kind_of).collect(),
            seconds: event.seconds(),
        })
    }
}

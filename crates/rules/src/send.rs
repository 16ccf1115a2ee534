//! What `auditctl -R` would leave in the kernel today, ready to be sent without it.

use std::collections::{BTreeSet, HashSet};

use crate::load::{Load, When};
use crate::rule::{Field, Rule};
use crate::set::Entry;
use crate::source::Line;
use crate::wire;

/// A rule with the bytes that add it over netlink.
pub struct Sendable {
    /// With ids for names, and a `-w` as the kind of watch that it is today.
    pub entry: Entry,
    pub raw: Vec<u8>,
    /// Whether the load would go on if the kernel refused it, as it does after `-i`.
    pub is_optional: bool,
}

/// The rules of a load, highest priority first. A line that cannot load today is left out.
pub fn rules(load: &Load, keep_going: bool) -> Vec<Sendable> {
    let lacking: BTreeSet<usize> =
        load.refusals.iter().filter(|refusal| refusal.when == When::Today).map(|refusal| refusal.order).collect();
    let goes_on_from = load.set.controls.iter().find(|control| ["-i", "-c"].contains(&control.text.as_str()));
    let is_optional = |entry: &Entry| keep_going || goes_on_from.is_some_and(|control| control.order < entry.order);
    let today = |field: &Field| match field {
        Field::Watch(path) => Field::Path(path.clone()),
        _ => field.resolved(),
    };
    let mut seen = HashSet::new();
    let sendable = load.set.entries.iter().filter(|entry| !lacking.contains(&entry.order)).filter_map(|entry| {
        let rule = Rule { fields: entry.rule.fields.iter().map(today).collect(), ..entry.rule.clone() };
        // Only `-A` gets a rule in twice, and the second never decides anything.
        let raw = wire::encode(&rule).filter(|raw| seen.insert(raw.clone()))?;
        let entry_today = Entry { lines: entry.lines.clone(), order: entry.order, ..Entry::bare(rule) };
        Some(Sendable { entry: entry_today, raw, is_optional: is_optional(entry) })
    });
    sendable.collect()
}

/// Why sending [`rules`] in their order would not do what auditctl does with the file, and the line if one is at fault.
pub fn obstacle(load: &Load) -> Option<(Option<&Line>, String)> {
    let set = &load.set;
    let out_of_order =
        set.watches_by_file_name().into_values().find(|watches| !watches.is_sorted_by_key(|entry| entry.order));
    if let Some(watches) = out_of_order {
        let reason = "an `-A` puts two watches on one file out of their order of loading; write them with `-a`";
        Some((Some(&watches[0].lines[0]), reason.to_owned()))
    } else if !set.settings.equivalences.is_empty() {
        Some((
            None,
            "it has a `-q` line, whose effect the kernel cannot list, and so cannot be checked or undone".to_owned(),
        ))
    } else {
        set.depends_on_auditctl.then(|| {
            (
                None,
                "releases of auditctl read it differently, and this machine's is unknown; name it with --auditctl"
                    .to_owned(),
            )
        })
    }
}

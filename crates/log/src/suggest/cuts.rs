//! The narrowest `never` rules that take much of a log: one program, one call and one folder each.

use std::collections::BTreeMap;

use systoll_rules::explain::EventType;
use systoll_rules::target::is_within;
use systoll_stats::Row;

use crate::locate::is_exec;
use crate::noise::{Noise, Traits};
use crate::result::Volume;
use crate::texts::SEPARATOR;

/// A folder stands for its subfolders only if none of them has this share of its bytes, and likewise a login user or an error for all.
const DOMINANT: f64 = 0.9;
/// The subfolders of these belong to different programs.
const SHARED_FOLDERS: &str =
    "/etc /usr /usr/lib /usr/local /usr/share /var /var/lib /var/log /var/cache /var/opt /opt /srv /run /sys /home";

/// One row of the counts, taken apart.
struct Source<'a> {
    traits: Traits,
    /// The root is the empty text.
    folders: Vec<&'a str>,
    volume: Volume,
    is_exact: bool,
}

/// A rule that could be suggested.
pub struct Cut<'a> {
    pub program: &'a str,
    pub call: EventType,
    pub folder: Option<&'a str>,
    pub auid: Option<u32>,
    pub error: Option<u32>,
    /// It goes right above this one.
    pub entry: u32,
    pub volume: Volume,
    pub is_exact: bool,
    /// By the records of the events that it takes.
    pub is_open_to_users: bool,
    /// Its call takes paths, and it has no folder.
    pub takes_any_path: bool,
}

fn bytes_of(sources: &[&Source<'_>]) -> u64 {
    sources.iter().map(|source| source.volume.bytes).sum()
}

fn takes_paths(call: EventType, sources: &[Source<'_>]) -> bool {
    !is_exec(call) && sources.iter().any(|source| source.traits.has_names)
}

/// Those that save at least so much, the largest first.
pub fn of(noise: &Noise, least_bytes: u64) -> Vec<Cut<'_>> {
    let top = noise.sources.iter().find(|top| top.floor() == 0).unwrap_or(&noise.sources[1]);
    let mut groups: BTreeMap<(&str, EventType), Vec<Source<'_>>> = BTreeMap::new();
    for Row { tag: traits, text, count, weight, .. } in top.rows() {
        let mut parts = text.split(SEPARATOR);
        let (program, volume) = (parts.next().unwrap_or_default(), Volume { events: *count, bytes: *weight });
        let source = Source { traits: *traits, folders: parts.collect(), volume, is_exact: top.floor() == 0 };
        groups.entry((program, traits.call)).or_default().push(source);
    }
    let mut cuts = Vec::new();
    for ((program, call), all) in &groups {
        let by_rules: Vec<&Source<'_>> = all.iter().filter(|source| source.traits.entries[1] != u32::MAX).collect();
        let mut found = Vec::new();
        if takes_paths(*call, all) {
            let (unplaced, placed): (Vec<_>, _) = by_rules.into_iter().partition(|source| source.folders.is_empty());
            choose_folders("", placed, least_bytes, &mut found);
            found.extend((bytes_of(&unplaced) >= least_bytes).then_some((None, unplaced)));
        } else {
            found.push((None, by_rules));
        }
        let cut = |(folder, meant): (_, Vec<&Source<'_>>)| Cut::of(program, *call, folder, &meant, all);
        cuts.extend(found.into_iter().filter_map(cut).filter(|cut| cut.volume.bytes >= least_bytes));
    }
    cuts.sort_by_key(|cut| std::cmp::Reverse(cut.volume.bytes));
    cuts
}

type Choices<'a, 's> = Vec<(Option<&'a str>, Vec<&'s Source<'a>>)>;

/// The first folder of each source lies within `folder`.
fn choose_folders<'a, 's>(
    folder: &'a str,
    sources: Vec<&'s Source<'a>>,
    least_bytes: u64,
    found: &mut Choices<'a, 's>,
) {
    let bytes = bytes_of(&sources);
    let mut below: BTreeMap<&str, Vec<&Source<'_>>> = BTreeMap::new();
    for source in sources.iter().filter(|source| source.folders[0].len() > folder.len()) {
        let (own, from) = (source.folders[0], folder.len() + 1);
        below.entry(own[from..].find('/').map_or(own, |at| &own[..from + at])).or_default().push(source);
    }
    let is_dominant = |sources: &Vec<&Source<'_>>| bytes_of(sources) as f64 >= DOMINANT * bytes as f64;
    let directly = bytes - below.values().map(|sources| bytes_of(sources)).sum::<u64>();
    let is_shared = SHARED_FOLDERS.split(' ').any(|shared| shared == folder) && directly < least_bytes;
    if folder.is_empty() || is_shared || below.values().any(is_dominant) {
        let large = below.into_iter().filter(|(_, sources)| bytes_of(sources) >= least_bytes);
        large.for_each(|(folder, sources)| choose_folders(folder, sources, least_bytes, found));
    } else {
        found.push((Some(folder), sources));
    }
}

impl<'a> Cut<'a> {
    /// It is `meant` for some of the events of its program and call, and may take more of `all` of them.
    fn of(
        program: &'a str,
        call: EventType,
        folder: Option<&'a str>,
        meant: &[&Source<'_>],
        all: &[Source<'_>],
    ) -> Option<Cut<'a>> {
        let bytes = bytes_of(meant) as f64;
        let dominant = |value_of: fn(&Traits) -> Option<u32>| {
            let mut by_value: BTreeMap<Option<u32>, u64> = BTreeMap::new();
            meant.iter().for_each(|it| *by_value.entry(value_of(&it.traits)).or_default() += it.volume.bytes);
            by_value.into_iter().find(|(_, own)| *own as f64 >= DOMINANT * bytes).and_then(|(value, _)| value)
        };
        let (auid, error) = (dominant(|traits| traits.auid), dominant(|traits| traits.error));
        // A rule that logs little here, such as a watch on one file, keeps its say if it is above the others.
        let mut by_entry: BTreeMap<u32, u64> = BTreeMap::new();
        meant.iter().for_each(|source| *by_entry.entry(source.traits.entries[0]).or_default() += source.volume.bytes);
        let mut spared = 0;
        let (entry, _) = by_entry.into_iter().find(|(_, own)| {
            spared += own;
            spared as f64 > (1.0 - DOMINANT) * bytes
        })?;
        let (volume, is_exact, is_open_to_users) = (Volume::default(), true, false);
        let takes_any_path = folder.is_none() && takes_paths(call, all);
        let mut cut =
            Cut { program, call, folder, auid, error, entry, volume, is_exact, is_open_to_users, takes_any_path };
        for Source { traits, folders, volume, is_exact } in all {
            let is_in_folder = folder.is_none_or(|folder| folders.iter().any(|own| is_within(own, folder)));
            if traits.entries[1] < entry
                || auid.is_some_and(|_| traits.auid != auid)
                || error.is_some_and(|_| traits.error != error)
                || (!is_in_folder && traits.is_placed)
            {
                continue;
            }
            let is_sure = is_in_folder && traits.entries[0] >= entry;
            cut.volume += if is_sure { *volume } else { Volume::default() };
            cut.is_exact &= is_sure && *is_exact;
            cut.is_open_to_users |= is_in_folder && traits.is_open_to_users;
        }
        Some(cut)
    }
}

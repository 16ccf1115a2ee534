//! Showing an edit, and its undoing.

use systoll_boot::editor::{Edited, FileDiff, Undone};
use systoll_text::printable;

/// Tabs are a part of GRUB's lines, and do no harm.
fn diffs(changes: &[FileDiff]) -> String {
    let line =
        |line: &str| line.trim_end_matches('\r').split('\t').map(printable).collect::<Vec<_>>().join("\t") + "\n";
    changes.iter().flat_map(|change| change.diff.lines()).map(line).collect()
}

pub fn text(edited: &Edited) -> String {
    let what = printable(&edited.what);
    let last = match &edited.backup {
        Some(backup) => format!("Done: {what}.\nThe backup is in {backup}; `systoll boot undo` takes this back.\n"),
        None if edited.changes.is_empty() => format!("Nothing needs to change to {what}.\n"),
        None => format!("This would {what}. Nothing is changed.\n"),
    };
    diffs(&edited.changes) + &last
}

pub fn undone_text(undone: &Undone) -> String {
    let verb = if undone.dry_run { "This would undo" } else { "Undone" };
    format!("{}{verb}: {}.\n", diffs(&undone.changes), printable(&undone.undone))
}

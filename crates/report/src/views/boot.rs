//! `boot`: the entries, and an edit of them.

use systoll_boot::args::joined;
use systoll_boot::editor::{Edited, FileDiff, Undone};
use systoll_boot::listing::{Listing, Selected};
use systoll_boot::setup::{Choice, Entry};
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Section, Tone};

use crate::words::{many, whole};

type Fact = (&'static str, String);

fn choices(default: &Choice, next: &Choice, more: Fact) -> [Fact; 3] {
    let [default, next] = [default, next].map(|choice| {
        let which = choice.index.map_or("not known".to_owned(), |index| format!("entry {}", whole(index as f64)));
        format!("{which}, because {}", choice.why)
    });
    [("Default", default.clone()), ("Next boot", if next == default { String::new() } else { next }), more]
}

fn menu(name: &str, facts: &[Fact], entries: &[Entry]) -> Section {
    let mut section =
        Section::new("Boot entries", None, &format!("{name} offers {}.", many(entries.len() as f64, "choice")));
    section.body.facts("", facts);
    let rows = entries.iter().map(|entry| {
        let kernel = entry.kernel.clone().unwrap_or_default();
        vec![whole(entry.index as f64), entry.title.clone(), kernel, joined(&entry.args)]
    });
    let columns = [(Number, "Entry"), (Text, "Title"), (Code, "Kernel"), (Code, "Arguments")];
    section.body.table("", None, &columns, rows.collect());
    section
}

pub fn selected(selected: &Selected) -> Section {
    menu("The menu", &[], &selected.entries)
}

pub fn listing(Listing { setup, running }: &Listing) -> Section {
    let running =
        running.as_ref().map(|it| format!("{} {}", it.release.as_deref().unwrap_or_default(), joined(&it.args)));
    let facts = choices(&setup.default, &setup.next, ("Running", running.unwrap_or_default().trim().to_owned()));
    let mut section = menu(&format!("The menu in {}", setup.config), &facts, &setup.entries);
    let later =
        setup.future.iter().map(|it| vec![it.source.clone(), joined(&it.args), it.doubt.clone().unwrap_or_default()]);
    section.body.table("Later kernels", None, &[(Text, "From"), (Code, "Arguments"), (Text, "Doubt")], later.collect());
    section.body.list("Why edits are refused", Text, setup.doubts.clone());
    section.body.list("Notes", Text, setup.notes.clone());
    section
}

fn change(what: &str, is_dry_run: bool, facts: &[Fact], changes: &[FileDiff]) -> Section {
    let (tone, word, headline) = match (changes.is_empty(), is_dry_run) {
        (true, _) => (Tone::Plain, "unchanged", format!("Nothing needs to change to {what}.")),
        (false, true) => (Tone::Plain, "dry run", format!("This would {what}.")),
        (false, false) => (Tone::Good, "done", format!("The boot files were changed to {what}.")),
    };
    let mut section = Section::new("A change to the boot files", Some((tone, word)), &headline);
    section.body.facts("", facts);
    changes.iter().for_each(|change| section.body.listing(&change.diff));
    section
}

pub fn edited(edit: &Edited) -> Section {
    let facts = choices(&edit.default, &edit.next, ("Backup", edit.backup.clone().unwrap_or_default()));
    let mut section = change(&edit.what, edit.dry_run, &facts, &edit.changes);
    section.body.list("Warnings", Text, edit.warnings.clone());
    section
}

pub fn undone(undo: &Undone) -> Section {
    let mut section = change(&format!("undo: {}", undo.undone), undo.dry_run, &[], &undo.changes);
    section.body.list("Changed since, and left as they are", Text, undo.left.clone());
    section
}

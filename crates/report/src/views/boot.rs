//! `boot`: the entries, and an edit of them.

use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Section, Tone};

use crate::node::Node;
use crate::words::many;

fn choice(choice: Node<'_>) -> String {
    let which = choice.maybe("index").map_or("not known".to_owned(), |_| format!("entry {}", choice.count("index")));
    format!("{which}, because {}", choice.text("why"))
}

fn choices(result: Node<'_>) -> [(&'static str, String); 2] {
    let [default, next] = ["default", "next"].map(|key| result.maybe(key).map(choice).unwrap_or_default());
    [("Default", default.clone()), ("Next boot", if next == default { String::new() } else { next })]
}

/// Grubby's questions give the entries alone.
pub fn entries(result: Node<'_>) -> Section {
    let place = result.maybe("config").map(|config| format!(" in {}", config.as_text())).unwrap_or_default();
    let headline = format!("The menu{place} offers {}.", many(result.items("entries").len() as f64, "choice"));
    let mut section = Section::new("Boot entries", None, &headline);
    let running = result.maybe("running").map(|running| {
        format!("{} {}", running.maybe_text("release"), running.texts("args").join(" ")).trim().to_owned()
    });
    let [default, next] = choices(result);
    section.body.facts("", &[default, next, ("Running", running.unwrap_or_default())]);
    let rows = result.rows("entries", &|entry| {
        vec![entry.count("index"), entry.text("title"), entry.maybe_text("kernel"), entry.texts("args").join(" ")]
    });
    section.body.table("", None, &[(Number, "Entry"), (Text, "Title"), (Code, "Kernel"), (Code, "Arguments")], rows);
    if result.maybe("future").is_some() {
        let later = result.rows("future", &|future| {
            vec![future.text("source"), future.texts("args").join(" "), future.maybe_text("doubt")]
        });
        section.body.table("Later kernels", None, &[(Text, "From"), (Code, "Arguments"), (Text, "Doubt")], later);
        section.body.list("Why edits are refused", Text, result.texts("doubts"));
        super::add_notes(&mut section.body, result);
    }
    section
}

/// An edit, or its undoing.
pub fn edit(result: Node<'_>) -> Section {
    let what = result.maybe("undone").map_or_else(|| result.text("what"), |what| format!("undo: {}", what.as_text()));
    let changes = result.items("changes");
    let (tone, word, headline) = match (changes.is_empty(), result.is("dry_run")) {
        (true, _) => (Tone::Plain, "unchanged", format!("Nothing needs to change to {what}.")),
        (false, true) => (Tone::Plain, "dry run", format!("This would {what}.")),
        (false, false) => (Tone::Good, "done", format!("The boot files were changed to {what}.")),
    };
    let mut section = Section::new("A change to the boot files", Some((tone, word)), &headline);
    let [default, next] = choices(result);
    section.body.facts("", &[default, next, ("Backup", result.maybe_text("backup"))]);
    changes.iter().for_each(|change| section.body.listing(change.at("diff").as_text()));
    for (key, title) in [("warnings", "Warnings"), ("left", "Changed since, and left as they are")] {
        section.body.list(title, Text, result.maybe(key).map(|_| result.texts(key)).unwrap_or_default());
    }
    section
}

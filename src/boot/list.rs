//! The listing.

use systoll_boot::args::{Difference, joined};
use systoll_boot::listing::Listing;
use systoll_boot::running::{Running, Transition};
use systoll_boot::setup::{Choice, Entry, Setup, Unapplied};

use crate::output::paragraphs;

fn entry(entry: &Entry, setup: &Setup, running: Option<&Running>) -> Vec<String> {
    let is = |index: Option<usize>| index == Some(entry.index);
    let marks = [
        (is(setup.default.index), "default"),
        (setup.once && is(setup.next.index), "next boot"),
        (is(running.and_then(|running| running.index)), "running"),
        (entry.conditional, "not always in the menu"),
        (entry.asks_password, "asks for a password"),
    ];
    let marks: String = marks.iter().filter(|mark| mark.0).map(|mark| format!("  [{}]", mark.1)).collect();
    let facts = [
        ("id", if entry.id == entry.title { String::new() } else { entry.id.clone() }),
        ("kernel", entry.kernel.clone().unwrap_or_default()),
        ("initrd", entry.initrd.join(" ")),
        ("args", joined(&entry.args)),
    ];
    let facts =
        facts.into_iter().filter(|fact| !fact.1.is_empty()).map(|(name, value)| format!("     {name:7}{value}"));
    [format!("{:3}  {}{marks}", entry.index, entry.title)].into_iter().chain(facts).collect()
}

fn choice(name: &str, choice: &Choice) -> String {
    let which = choice.index.map_or_else(|| "not known".to_owned(), |index| format!("entry {index}"));
    format!("{name}: {which}, because {}.", choice.why)
}

fn changes(difference: &Difference) -> Vec<String> {
    let Difference { added, removed, reordered, open } = difference;
    let unless = if open.is_empty() { String::new() } else { format!(" (unless {} gives it)", joined(open)) };
    let parts = [
        (!added.is_empty()).then(|| format!("adds `{}`", joined(added))),
        (!removed.is_empty()).then(|| format!("drops `{}`{unless}", joined(removed))),
        reordered.then(|| "has repeated arguments in another order".to_owned()),
    ];
    parts.into_iter().flatten().collect()
}

fn transition(name: &str, transition: &Transition) -> String {
    let kernel = (transition.same_kernel == Some(false)).then(|| "has another kernel".to_owned());
    let parts: Vec<String> = kernel.into_iter().chain(changes(&transition.args)).collect();
    format!("  {name} {}", if parts.is_empty() { "is the same".to_owned() } else { parts.join(", and ") })
}

pub fn text(Listing { setup, running }: &Listing) -> String {
    let mut lines = vec![format!("{}, from {}", setup.loader.name(), setup.config), String::new()];
    lines.extend(setup.entries.iter().flat_map(|one| entry(one, setup, running.as_ref())));
    lines.extend([String::new(), choice("Default", &setup.default)]);
    lines.extend(setup.saves_default.then(|| "  Whichever entry boots becomes the default.".to_owned()));
    lines.push(if setup.once { choice("Next boot", &setup.next) } else { "Next boot: the default.".to_owned() });
    if let Some(running) = running {
        let release = running.release.as_deref().unwrap_or("a kernel");
        lines.push(format!("Running: {release} with `{}`", joined(&running.args)));
        lines.extend(running.to_default.iter().map(|one| transition("the default", one)));
        lines.extend(running.to_next.iter().filter(|_| setup.once).map(|one| transition("the next boot", one)));
    }
    for future in &setup.future {
        lines.push(format!("Later kernels: `{}`, from {}", joined(&future.args), future.source));
        lines.extend(future.doubt.iter().map(|doubt| format!("  not certain: {doubt}")));
        let parts = future.from_default.iter().flat_map(changes).collect::<Vec<_>>().join(", and ");
        lines.extend((!parts.is_empty()).then(|| format!("  against the default, that {parts}")));
    }
    for Unapplied { source, args } in &setup.unapplied {
        let args = joined(args);
        lines.push(format!(
            "{source} has `{args}`, but no entry has it, so no boot gets it. `systoll boot args --all --add` adds it."
        ));
    }
    lines.extend(setup.notes.iter().cloned());
    lines.extend(setup.doubts.iter().map(|doubt| format!("Edits are refused: {doubt}.")));
    paragraphs(&lines)
}

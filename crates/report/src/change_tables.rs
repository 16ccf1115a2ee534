//! The tables of two results of `bill`, `sleep` or `profile`, for the terminal and the page.

use systoll_observe::changes::{Change, Changes, Group, Unit};
use systoll_text::Table;
use systoll_text::units::{figure, percent, time};

const ROWS_SHOWN: usize = 10;

fn row(change: &Change, unit: Unit) -> Vec<String> {
    let show = match unit {
        Unit::Ns | Unit::NsPerSecond => time,
        Unit::PerSecond => figure,
        Unit::Share => percent,
    };
    let gained = match (change.before, change.after) {
        _ if change.beyond_noise == Some(false) => "noise".to_owned(),
        _ if unit == Unit::Share => format!("{:+.1} points", 100.0 * change.gained()),
        (None, _) => "new".to_owned(),
        (_, None) => "gone".to_owned(),
        (Some(0.0), _) => String::new(),
        (Some(before), _) => format!("{:+.0}%", 100.0 * change.gained() / before),
    };
    let [before, after] = [change.before, change.after].map(|value| value.map_or_else(|| "-".to_owned(), show));
    vec![systoll_text::abridged(&change.name, 44), before, after, gained]
}

/// The first cell of each heading is its title.
pub fn tables(changes: &Changes) -> Vec<Table> {
    let table = |Group { title, unit, changes }: &Group| {
        Table::new(
            &[title, "before", "after", "change"],
            1..4,
            changes.iter().take(ROWS_SHOWN).map(|it| row(it, *unit)),
        )
    };
    changes.groups.iter().map(table).collect()
}

pub fn headline(changes: &Changes) -> String {
    let Changes { command, names: [a, b], groups, .. } = changes;
    let audit =
        groups.first().filter(|_| command == "bill").and_then(|it| it.changes.iter().find(|it| it.name == "audit"));
    let verdict = audit
        .and_then(|it| it.before.zip(it.after))
        .map(|(before, after)| format!("Audit's price for a call has gone from {} to {}. ", time(before), time(after)));
    format!(
        "{}This is `{command}` before, in {a}, and after, in {b}. Each is one run, so a change of a few percent may be noise.",
        verdict.unwrap_or_default()
    )
}

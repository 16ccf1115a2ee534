//! Two results of `bill`, `sleep` or `profile`.

use systoll_observe::changes::{Changes, Observed};
use systoll_observe::profile::Profile;
use systoll_page::Cell::{Number, Text};
use systoll_page::{Basis, Section};
use systoll_text::units::percent;

use super::stacks::flame;
use crate::change_tables::{headline, tables};

const HOW_TO_READ: &str = "Widths are those of the second profile. Red has gained a share of the samples, and blue has \
    lost. A stack that is gone has no box; the table has its functions.";

pub fn view(changes: &Changes) -> Section {
    let mut section = Section::new("Before and after", None, &headline(changes));
    let basis = if changes.command == "profile" { Basis::Sampled } else { Basis::Timed };
    for table in tables(changes) {
        let columns = [(Text, ""), (Number, "Before"), (Number, "After"), (Number, "Change")];
        section.body.table(&table.heading[0], Some(basis), &columns, table.rows);
    }
    section.body.list("Notes", Text, changes.notes.clone());
    section
}

/// With the results at hand, profiles also get a differential flame graph.
pub fn of_results(changes: &Changes, results: [&Observed; 2]) -> Section {
    let mut section = view(changes);
    if let [Observed::Profile(before), Observed::Profile(after)] = results {
        let stacks = after.weighted_stacks().against(before.weighted_stacks());
        let chart = flame(&stacks, false, &|weight| percent(weight / Profile::WEIGHT));
        section.body.figure("Differential flame graph", Basis::Sampled, HOW_TO_READ, chart);
    }
    section
}

//! `clock`.

use systoll_observe::clock::Clocks;
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Bar, Basis, Section, Series};
use systoll_text::units::time;

use super::ranking;
use crate::task_tables;
use crate::words::{ns, whole};

pub fn view(result: &Clocks) -> Section {
    let way = match result.falls_back {
        Some(true) => "Reading it enters the kernel",
        Some(false) => "It is read without entering the kernel",
        None => "Whether reading it enters the kernel is not known",
    };
    let source = result.clock_source.as_deref().unwrap_or("unknown");
    let mut section = Section::new("Clocks", None, &format!("The clock source is {source}. {way}."));
    let bars = result.clocks.iter().map(|clock| {
        let series = if clock.in_vdso == Some(false) { Series::Other } else { Series::Main };
        Bar::new(&clock.name, series, clock.read_ns, ns(clock.read_ns))
    });
    let body = &mut section.body;
    body.figure("One reading", Basis::Timed, "Amber clocks were seen to enter the kernel.", ranking(bars.collect()));
    if let Some(usage) = &result.usage {
        let rows = usage.readings.iter().map(|one| {
            let cost = one.modelled_ns_per_second.map(time).unwrap_or_default();
            vec![one.name.clone(), whole(one.reads as f64), whole(one.per_second), cost]
        });
        let columns =
            [(Code, "Clock"), (Number, "Readings"), (Number, "A second"), (Number, "Time a second, modelled")];
        body.table(&format!("Read by {}", usage.subject), Some(Basis::Counted), &columns, rows.collect());
        task_tables::add(body, "Readings, by task", Basis::Counted, &usage.tasks);
    }
    body.list("Notes", Text, result.notes.clone());
    section
}

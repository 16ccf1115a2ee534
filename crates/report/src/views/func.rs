//! `func`.

use systoll_observe::func::FunctionLatencies;
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Basis, Section};
use systoll_trace::probes::ReturnMethod;

use super::latencies;
use crate::task_tables;
use crate::words::{many, whole};

pub fn view(result: &FunctionLatencies) -> Section {
    let calls = many(result.functions.iter().map(|function| function.calls as f64).sum(), "call");
    let headline = format!("{calls} by {} in {:.2} s.", result.subject, result.duration_s);
    let mut section = Section::new("Latency of functions", None, if result.dry_run { "A dry run." } else { &headline });
    let named = result.functions.iter().map(|function| (function.name.clone(), &function.corrected));
    latencies::add(&mut section.body, "A call, less the probes' own time", named.collect());
    let rows = result.functions.iter().map(|function| {
        let caution = match function.timed_by {
            ReturnMethod::NotTimed => "only counted",
            _ if function.too_short => "too short to measure: most of its time is the probes'",
            _ => "",
        };
        vec![function.name.clone(), function.binary.clone(), whole(function.calls as f64), caution.to_owned()]
    });
    let columns = [(Code, "Function"), (Text, "In"), (Number, "Calls"), (Text, "")];
    section.body.table("Calls", Some(Basis::Counted), &columns, rows.collect());
    for function in &result.functions {
        task_tables::add(&mut section.body, &format!("{}, by task", function.name), Basis::Timed, &function.tasks);
    }
    section.body.list("Notes", Text, result.notes.clone());
    section
}

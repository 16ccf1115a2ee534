//! Showing a call tree.

use systoll_observe::dive::{CallTree, Header, Inflation, InflationBasis, Row};
use systoll_text::units::{figure, percent, time, whole_time};
use systoll_text::{aligned, printable};

use crate::following::tasks_text;
use crate::output::{cells, paragraphs};

/// Unless a threshold is given, the text has about so many rows.
const CALL_ROWS: usize = 150;
const INTERRUPT_ROWS: usize = 6;

fn inflation_text(inflation: Inflation, header: Option<&Header>) -> String {
    let Inflation { traced_calls, traced_ns, added_ns, .. } = inflation;
    let (calls, share) = (figure(traced_calls), percent(added_ns / traced_ns));
    let [traced, added, rest] = [traced_ns, added_ns, traced_ns - added_ns].map(time);
    let mut text = match inflation.basis {
        InflationBasis::Untraced => format!(
            "Tracing inflates an invocation from {rest} to {traced}, timed: {share} of these times is the tracing of its {calls} calls."
        ),
        InflationBasis::Calibrated => format!(
            "Tracing its {calls} calls makes up about {added} ({share}) of an invocation's {traced}, modelled from a call of systoll's own."
        ),
        InflationBasis::ShortestCall => format!(
            "Tracing its {calls} calls makes up at least {added} ({share}) of an invocation's {traced}, modelled from the shortest call."
        ),
    };
    let bystander = header.and_then(|header| header.bystander_ns);
    text.extend(bystander.map(|ns| format!(" A statx that was not being traced took {} longer meanwhile.", time(ns))));
    text + "\n"
}

fn cells_of(row: &Row) -> Vec<String> {
    let cut = if row.cut_calls > 0 { format!("  ({} cut)", row.cut_calls) } else { String::new() };
    let name = format!("{}{}{cut}", "  ".repeat(row.depth), printable(&row.name));
    let times = [row.total_ns, row.total_ns / row.calls.max(1), row.self_ns, row.off_cpu_ns, row.interrupt_ns];
    let times = times.map(|ns| if ns == 0 { String::new() } else { whole_time(ns) });
    [row.calls.to_string()].into_iter().chain(times).chain([name]).collect()
}

/// It shows the `most_rows` dearest paths, and those that tie with the last.
fn table(title: &str, rows: &[Row], most_rows: usize) -> String {
    let size = |row: &Row| (row.total_ns, row.calls);
    let mut sizes: Vec<_> = rows.iter().map(size).collect();
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    let least = sizes.get(most_rows - 1).copied().unwrap_or_default();
    let mut lines = vec![cells(["calls", "total", "each", "self", "off CPU", "interrupts", title])];
    // A row that is hidden takes its callees with it.
    let mut deepest = 0;
    for row in rows {
        if row.depth <= deepest {
            deepest = row.depth + usize::from(size(row) >= least);
            lines.extend((size(row) >= least).then(|| cells_of(row)));
        }
    }
    let mut text = aligned(&lines, 0..6);
    if let hidden @ 1.. = rows.len() + 1 - lines.len() {
        text += &format!("{hidden} cheaper paths are hidden; --threshold 0 shows all.\n");
    }
    text + "\n"
}

pub fn text(tree: &CallTree, shows_all: bool) -> String {
    let header = tree.recording.as_ref();
    let mut text = format!("{} invocations", tree.invocations);
    text.extend(header.map(|header| format!(" by {} in {:.2} s", printable(&header.subject), header.duration_s)));
    text.extend((tree.total_ns > 0).then(|| format!(" took {}, timed under tracing", whole_time(tree.total_ns))));
    text += ".\n\n";
    let [call_rows, interrupt_rows] = if shows_all { [usize::MAX; 2] } else { [CALL_ROWS, INTERRUPT_ROWS] };
    text.extend((tree.invocations > 0).then(|| table("function", &tree.tree, call_rows)));
    text.extend((tree.interrupt_count > 0).then(|| table("interrupt", &tree.interrupts, interrupt_rows)));
    text += &tasks_text(&tree.tasks);
    if text.contains(" cut)") {
        text += "A cut call has its start or its end outside the trace, so some of its callees are missing.\n";
    }
    if let Some(inflation) = tree.inflation {
        text += &inflation_text(inflation, header);
    } else if tree.total_ns > 0 {
        text += "These times include the tracing, and this trace cannot show how much that is.\n";
    }
    text + &paragraphs(&tree.notes)
}

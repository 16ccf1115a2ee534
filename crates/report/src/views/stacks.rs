//! Call stacks: `profile`, `dive`, and folded stacks.

use systoll_observe::flame::{KERNEL_MARK, Stacks};
use systoll_observe::profile::{Profile, Samples};
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Basis, Blocks, Chart, Frame, FrameKind, Section};
use systoll_units::{percent, time};

use super::{add_notes, proof};
use crate::node::{self, Node};
use crate::words::{many, number, signed, whole};

/// Drawing recurses, so a deeper stack is refused. A trace or a profile has at most half as many frames.
pub const DEEPEST: usize = 2048;
/// A frame narrower than the first of these shares is left out, or than a later one if the page would grow too large.
const LEAST_SHARES: [f64; 4] = [0.001, 0.004, 0.02, 0.1];
const MOST_FRAMES: usize = 5000;
const FUNCTIONS_SHOWN: usize = 15;
const TREE_ROWS: usize = 60;
/// Weights are whole numbers, so shares are scaled up by this.
const PARTS: f64 = 1e6;
const HOW_TO_READ: &str = "Each box sits on its caller, and its width is its share. Kernel functions are blue.";

fn flame(stacks: &Stacks<'_>, all_are_kernel: bool, show: &dyn Fn(f64) -> String) -> Chart {
    let mut placed = Vec::new();
    for share in LEAST_SHARES {
        placed = stacks.frames(share);
        if placed.len() <= MOST_FRAMES {
            break;
        }
    }
    let whole = placed[0].3.max(1) as f64;
    let frame = |(name, row, start, weight): (&str, usize, u64, u64)| Frame {
        name: name.strip_suffix(KERNEL_MARK).unwrap_or(name).to_owned(),
        kind: match name {
            _ if name.starts_with('[') => FrameKind::Other,
            _ if all_are_kernel || name.ends_with(KERNEL_MARK) => FrameKind::Kernel,
            _ => FrameKind::User,
        },
        row,
        start: start as f64 / whole,
        width: weight as f64 / whole,
        shown: show(weight as f64),
    };
    Chart::Flame(placed.into_iter().map(frame).collect())
}

pub fn folded(lines: &[(String, f64)]) -> Section {
    let total: f64 = lines.iter().map(|line| line.1).sum();
    let (mut stacks, scale) = (Stacks::new(""), PARTS * PARTS / total);
    lines.iter().for_each(|(stack, weight)| stacks.add(stack.split(';'), (weight * scale).round() as u64));
    let headline = format!("{}, with a weight of {} in all.", many(lines.len() as f64, "stack"), number(total));
    let mut section = Section::new("Call stacks", None, &headline);
    let caption =
        format!("{HOW_TO_READ} The weights are the file's, which does not say whether they are samples or time.");
    section.body.figure(
        "Flame graph",
        Basis::Counted,
        &caption,
        flame(&stacks, false, &|weight| number(weight / scale)),
    );
    section
}

/// The output of `perf script` or `perf report`. Unlike the JSON of `profile`, it has every stack.
pub fn perf(events: &[Samples], note: Option<String>) -> anyhow::Result<Section> {
    let others = events[1..].iter().map(|other| format!("The event {} is left out.", other.event));
    let mut json = serde_json::json!(Profile::of(&events[0], FUNCTIONS_SHOWN));
    json["notes"] = note.into_iter().chain(others).collect();
    let stacks = events[0].weighted_stacks();
    let chart = flame(&stacks, false, &|weight| format!("{} {}", whole(weight), stacks.unit()));
    node::read(&json, |result| profile_with(result, chart, ""))
}

pub fn profile(result: Node<'_>) -> Section {
    let (mut stacks, mut rest) = (Stacks::new(""), 1.0);
    for stack in result.items("stacks") {
        let frames = stack.items("frames").into_iter().take(DEEPEST).map(Node::as_text);
        stacks.add(frames, (stack.number("share") * PARTS).round() as u64);
        rest -= stack.number("share");
    }
    let is_partial = (0.001..1.0).contains(&rest);
    stacks.add(["[other stacks]"].into_iter(), if is_partial { (rest * PARTS) as u64 } else { 0 });
    let samples = result.maybe_number("samples");
    let show = |weight: f64| samples.map_or("samples".to_owned(), |all| many((all * weight / PARTS).round(), "sample"));
    let caution = if is_partial { " The file has only the top stacks; `profile --folded` saves all." } else { "" };
    profile_with(result, flame(&stacks, false, &show), caution)
}

fn add_skew(body: &mut Blocks, skew: Node<'_>) {
    let [a, b] = skew.both("events").map(Node::as_text);
    let verdict = if skew.is("skewed") { "disagree" } else { "agree, within five points or the noise" };
    let title = format!("{a} and {b} {verdict}: {} of the samples fall elsewhere", percent(skew.number("moved_share")));
    let mut rows = skew.rows("functions", &|function| {
        let [first, second] = function.both("shares").map(|share| percent(share.as_number()));
        vec![function.text("name"), first, second, if function.is("skewed") { "skewed" } else { "" }.to_owned()]
    });
    rows.truncate(FUNCTIONS_SHOWN);
    body.table(&title, Some(Basis::Sampled), &[(Code, "Function"), (Number, a), (Number, b), (Text, "")], rows);
}

fn profile_with(result: Node<'_>, chart: Chart, caution: &str) -> Section {
    let samples = result.maybe_number("samples").map_or("Samples".to_owned(), |count| many(count, "sample"));
    let of =
        result.maybe("recording").map(|recording| format!(" of {}", recording.text("subject"))).unwrap_or_default();
    let (event, kernel) = (result.text("event"), percent(result.number("kernel_share")));
    let mut section =
        Section::new("Profile", None, &format!("{samples}{of} by {event}, {kernel} of them in the kernel."));
    let body = &mut section.body;
    body.figure("Flame graph", Basis::Sampled, &format!("{HOW_TO_READ}{caution}"), chart);
    let mut rows = result.rows("functions", &|one| {
        vec![
            one.text("name"),
            one.text("binary"),
            percent(one.number("self_share")),
            percent(one.number("total_share")),
        ]
    });
    rows.truncate(FUNCTIONS_SHOWN);
    let columns = [(Code, "Function"), (Text, "In"), (Number, "Self"), (Number, "With callees")];
    body.table("The top functions", Some(Basis::Sampled), &columns, rows);
    result.maybe("skew").into_iter().for_each(|skew| add_skew(body, skew));
    let pile_ups = result.lines("pile_ups", &|one| {
        let (share, function, spent_on) = (percent(one.number("share")), one.text("function"), one.text("likely_spent_on"));
        format!("{share} of the timer's samples are where {function} lets interrupts in again. That time more likely went to {spent_on}.")
    });
    body.list("Where the samples mislead", Text, pile_ups);
    add_notes(body, result);
    section
}

/// A row's own weight is what its callees do not account for, so that a tree with rows left out still adds up.
fn add_tree<'a>(stacks: &mut Stacks<'a>, root: Option<&'a str>, rows: &[Node<'a>], is_timed: bool) {
    let mut own: Vec<[f64; 2]> = rows.iter().map(|row| [row.number("total_ns"), row.number("off_cpu_ns")]).collect();
    let mut path: Vec<usize> = Vec::new();
    let depth = |row: &Node<'_>| (row.number("depth") as usize).min(DEEPEST);
    for (index, row) in rows.iter().enumerate() {
        path.truncate(depth(row));
        if let Some(&caller) = path.last() {
            own[caller] = [0, 1].map(|part| own[caller][part] - own[index][part]);
        }
        path.push(index);
    }
    let mut names = Vec::new();
    for (row, [total, off_cpu]) in rows.iter().zip(own) {
        names.truncate(depth(row));
        names.push(row.at("name").as_text());
        let stack = || root.into_iter().chain(names.iter().copied());
        stacks.add(stack(), if is_timed { total - off_cpu } else { row.number("calls") } as u64);
        stacks.add(stack().chain(["[off CPU]"]), off_cpu as u64);
    }
}

pub fn dive(result: Node<'_>) -> Section {
    let (tree, total, invocations) = (result.items("tree"), result.number("total_ns"), result.number("invocations"));
    let by = result.maybe("recording").map(|header| format!(" by {}", header.text("subject"))).unwrap_or_default();
    let (basis, show, took): (_, fn(f64) -> String, _) = match total > 0.0 {
        true => (Basis::Timed, time, format!(" took {} each, timed under tracing", time(total / invocations.max(1.0)))),
        false => (Basis::Counted, |calls| many(calls, "call"), String::new()),
    };
    let mut section =
        Section::new("The kernel's call tree", None, &format!("{}{by}{took}.", many(invocations, "invocation")));
    let mut stacks = Stacks::new("");
    add_tree(&mut stacks, None, &tree, total > 0.0);
    add_tree(&mut stacks, Some("[interrupts]"), &result.items("interrupts"), total > 0.0);
    let inflation = result.maybe("inflation").map(|inflation| {
        let basis = if inflation.text("basis") == "untraced" { Basis::Timed } else { Basis::Modelled };
        let [added, traced] = ["added_ns", "traced_ns"].map(|key| time(inflation.number(key)));
        format!(" Tracing makes up about {added} of an invocation's {traced} ({}).", basis.words())
    });
    let body = &mut section.body;
    body.figure(
        "Flame graph",
        basis,
        &(HOW_TO_READ.to_owned() + &inflation.unwrap_or_default()),
        flame(&stacks, true, &show),
    );
    body.folded("The dearest paths", &|inner| {
        let mut sizes: Vec<f64> = tree.iter().map(|row| row.number("total_ns")).collect();
        sizes.sort_by(|a, b| b.total_cmp(a));
        let least = sizes.get(TREE_ROWS - 1).copied().unwrap_or(0.0);
        let rows = tree.iter().filter(|row| row.number("total_ns") >= least).map(|row| {
            let name = "· ".repeat((row.number("depth") as usize).min(TREE_ROWS)) + &row.text("name");
            [
                vec![name, row.count("calls")],
                ["total_ns", "self_ns", "off_cpu_ns"].map(|key| time(row.number(key))).into(),
            ]
            .concat()
        });
        let columns = [(Code, "Function"), (Number, "Calls"), (Number, "Total"), (Number, "Self"), (Number, "Off CPU")];
        inner.table("", Some(basis), &columns[..if total > 0.0 { 5 } else { 2 }], rows.collect());
    });
    add_notes(body, result);
    section
}

pub fn dive_diff(result: Node<'_>) -> Section {
    let same = ("same", "The common paths are the same, and no change in time is shown.");
    let different = format!("{} in the kernel's path.", many(result.items("changes").len() as f64, "change"));
    let mut section = proof::judged("Two call trees", result, [same, ("different", &different), ("undecided", "")]);
    let roots = result.rows("roots", &|root| {
        let [a, b] = root.both("mean_ns").map(|mean| mean.value.as_f64().map(time).unwrap_or_default());
        vec![root.text("name"), a, b, root.both("invocations").map(|count| whole(count.as_number())).join(" and ")]
    });
    let columns = [(Code, "Function"), (Number, "A"), (Number, "B"), (Number, "Invocations")];
    section.body.table("An invocation, under tracing", Some(Basis::Timed), &columns, roots);
    let changes = result.rows("changes", &|change| {
        let interval = change.interval("interval_ns").map(|ends| ends.map(|end| signed(end, time)).join(" to "));
        let path = [change.texts("callers"), vec![change.text("name")]].concat().join(" > ");
        let kind = change.text("change").replace('-', " ") + if change.is("rare") { ", rare" } else { "" };
        vec![path, kind, signed(change.number("gained_ns"), time), interval.unwrap_or_default()]
    });
    let columns = [(Code, "Call"), (Text, "Change"), (Number, "An invocation"), (Number, "Interval, a call")];
    section.body.table("What changed", Some(Basis::Timed), &columns, changes);
    add_notes(&mut section.body, result);
    section
}

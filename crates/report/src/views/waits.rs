//! Distributions of times: `sleep`, `func` and `clock`.

use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Axis, Bar, BarGroup, Basis, Blocks, Chart, Layer, Plot, Scale, Section, Series};
use systoll_units::time;

use super::{add_notes, ranking};
use crate::node::Node;
use crate::words::{many, ns, whole};

const THREADS_SHOWN: usize = 20;

/// `100 µs` and `2 ms`, for an axis.
fn round_time(ns: f64) -> String {
    time(ns).replace(".00 ", " ").replace(".0 ", " ")
}

/// A histogram and a row of percentiles for each name and its times.
fn add_times(body: &mut Blocks, title: &str, all: &[(String, Node<'_>)]) {
    let all: Vec<_> = all.iter().filter(|one| one.1.number("count") > 0.0).collect();
    let plots = all.iter().map(|(name, times)| {
        let bins = times.items("histogram").into_iter().filter(|bin| bin.number("from_ns") <= times.number("p99_ns"));
        let columns = bins.map(|bin| [bin.number("from_ns"), bin.number("to_ns") + 1.0, bin.number("count")]);
        let layers = vec![
            Layer::Columns(Series::Main, columns.collect()),
            Layer::MarkX(times.number("median_ns"), "median".to_owned()),
        ];
        (name.clone(), Plot::new(Axis::new("", round_time).logarithmic(), Axis::unmarked(), layers))
    });
    let caption = "Up to the 99th percentile, each on a logarithmic scale of its own.";
    body.figure(title, Basis::Timed, caption, Chart::Plots(Vec::new(), plots.collect()));
    let rows = all.iter().map(|(name, times)| {
        let figures = ["min_ns", "median_ns", "p90_ns", "p99_ns", "max_ns"].map(|key| time(times.number(key)));
        [vec![name.clone(), times.count("count")], figures.into()].concat()
    });
    let columns = [
        (Text, ""),
        (Number, "Count"),
        (Number, "Min"),
        (Number, "Median"),
        (Number, "p90"),
        (Number, "p99"),
        (Number, "Max"),
    ];
    body.table("Percentiles", Some(Basis::Timed), &columns, rows.collect());
}

pub fn sleep(result: Node<'_>) -> Section {
    let variants = result.items("variants");
    let headline = variants.first().map(|first| {
        format!(
            "A sleep of {} takes {} (timed).",
            round_time(first.number("asked_ns")),
            time(first.number("median_ns"))
        )
    });
    let mut section = Section::new("Why sleeps take too long", None, &headline.unwrap_or_default());
    let body = &mut section.body;
    let splits = result.items("splits").into_iter().map(|split| {
        let parts = [
            ("timer slack", "slack_ns"),
            ("timer and wake-up", "timer_and_wakeup_ns"),
            ("waiting for a CPU", "run_queue_ns"),
        ];
        let bars = parts.into_iter().filter_map(|(label, key)| {
            split.maybe_number(key).map(|part| Bar::new(label, Series::Main, part, time(part)))
        });
        BarGroup::new(&format!("A sleep of {}", round_time(split.number("asked_ns"))), bars.collect())
    });
    body.figure("Where the oversleep goes", Basis::Timed, "", Chart::Bars(Scale::Shared, splits.collect()));
    let name = |variant: Node<'_>| format!("{}, {}", variant.text("name"), round_time(variant.number("asked_ns")));
    add_times(
        body,
        "The whole sleep",
        &variants.into_iter().map(|variant| (name(variant), variant)).collect::<Vec<_>>(),
    );
    let lines = [
        ("asked_ns", Series::Base, "asked"),
        ("default_ns", Series::Main, "default"),
        ("no_slack_ns", Series::Other, "no slack"),
    ];
    let layers = lines.map(|(key, series, _)| {
        let point = |step: Node<'_>| Some([step.number("asked_ns"), step.maybe_number(key)?]);
        Layer::Line(series, result.items("sweep").into_iter().filter_map(point).collect())
    });
    let [x, y] = ["asked", "slept"].map(|title| Axis::new(title, round_time).logarithmic());
    let legend = lines.map(|(_, series, name)| (series, name.to_owned())).into();
    body.figure(
        "Asked and slept",
        Basis::Timed,
        "Medians.",
        Chart::Plot(Plot { legend, ..Plot::new(x, y, layers.into()) }),
    );
    add_notes(body, result);
    section
}

pub fn wakeups(result: Node<'_>) -> Section {
    let delay = result.at("delay");
    let [median, most] = ["median_ns", "max_ns"].map(|key| time(delay.number(key)));
    let (count, subject) = (many(delay.number("count"), "wake-up"), result.text("subject"));
    let headline = format!("In {count}, {subject} waited a median of {median} for a CPU, and at most {most} (timed).");
    let mut section = Section::new("Wake-ups", None, &headline);
    let parts = [("wait", "asleep"), ("delay", "waiting for a CPU"), ("run", "running")];
    add_times(&mut section.body, "Each wake-up", &parts.map(|(key, name)| (name.to_owned(), result.at(key))));
    let mut rows = result.rows("threads", &|thread| {
        let times = ["wait_ns", "delay_ns", "max_delay_ns", "run_ns"].map(|key| time(thread.number(key)));
        [vec![format!("{} {}", thread.number("thread"), thread.text("name")), thread.count("wakeups")], times.into()]
            .concat()
    });
    let title =
        if rows.len() > THREADS_SHOWN { format!("The first {THREADS_SHOWN} threads") } else { "Threads".to_owned() };
    rows.truncate(THREADS_SHOWN);
    let columns = [
        (Code, "Thread"),
        (Number, "Wake-ups"),
        (Number, "Asleep"),
        (Number, "Waiting"),
        (Number, "Longest"),
        (Number, "Running"),
    ];
    section.body.table(&title, Some(Basis::Timed), &columns, rows);
    add_notes(&mut section.body, result);
    section
}

pub fn func(result: Node<'_>) -> Section {
    let functions = result.items("functions");
    let calls = many(functions.iter().map(|function| function.number("calls")).sum(), "call");
    let headline = format!("{calls} by {} in {:.2} s.", result.text("subject"), result.number("duration_s"));
    let mut section =
        Section::new("Latency of functions", None, if result.is("dry_run") { "A dry run." } else { &headline });
    let body = &mut section.body;
    let named: Vec<_> = functions.iter().map(|function| (function.text("name"), function.at("corrected"))).collect();
    add_times(body, "A call, less the probes' own time", &named);
    let rows = result.rows("functions", &|function| {
        let caution = match function.text("timed_by") == "not-timed" {
            true => "only counted",
            false if function.is("too_short") => "too short to measure: most of its time is the probes'",
            false => "",
        };
        vec![function.text("name"), function.maybe_text("binary"), function.count("calls"), caution.to_owned()]
    });
    body.table("Calls", Some(Basis::Counted), &[(Code, "Function"), (Text, "In"), (Number, "Calls"), (Text, "")], rows);
    add_notes(body, result);
    section
}

pub fn clock(result: Node<'_>) -> Section {
    let way = match result.at("falls_back").value.as_bool() {
        Some(true) => "Reading it enters the kernel",
        Some(false) => "It is read without entering the kernel",
        None => "Whether reading it enters the kernel is not known",
    };
    let source = result.maybe("clock_source").map_or("unknown", Node::as_text);
    let mut section = Section::new("Clocks", None, &format!("The clock source is {source}. {way}."));
    let bars = result.items("clocks").into_iter().map(|clock| {
        let (series, cost) =
            (if clock.at("in_vdso").value == false { Series::Other } else { Series::Main }, clock.number("read_ns"));
        Bar::new(&clock.text("name"), series, cost, ns(cost))
    });
    section.body.figure(
        "One reading",
        Basis::Timed,
        "Amber clocks were seen to enter the kernel.",
        ranking(bars.collect()),
    );
    if let Some(usage) = result.maybe("usage") {
        let rows = usage.rows("readings", &|reading| {
            let cost = reading.maybe_number("modelled_ns_per_second").map(time).unwrap_or_default();
            vec![reading.text("name"), reading.count("reads"), whole(reading.number("per_second")), cost]
        });
        let columns =
            [(Code, "Clock"), (Number, "Readings"), (Number, "A second"), (Number, "Time a second, modelled")];
        section.body.table(&format!("Read by {}", usage.text("subject")), Some(Basis::Counted), &columns, rows);
    }
    add_notes(&mut section.body, result);
    section
}

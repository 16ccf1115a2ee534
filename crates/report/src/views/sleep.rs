//! `sleep`: its experiment, and a program's wake-ups.

use systoll_observe::sleep::{Experiment, WakeupLatencies};
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Axis, Bar, BarGroup, Basis, Chart, Layer, Plot, Scale, Section, Series};
use systoll_text::units::time;

use super::latencies::{self, round_time};
use crate::task_tables;
use crate::words::{many, whole};

const THREADS_SHOWN: usize = 20;

pub fn experiment(result: &Experiment) -> Section {
    let asked = |ns: u64| round_time(ns as f64);
    let headline = result.variants.first().map(|first| {
        format!("A sleep of {} takes {} (timed).", asked(first.asked_ns), time(first.took.median_ns as f64))
    });
    let mut section = Section::new("Why sleeps take too long", None, &headline.unwrap_or_default());
    let body = &mut section.body;
    let splits = result.splits.iter().map(|split| {
        let bar = |label, ns: u64| Bar::new(label, Series::Main, ns as f64, time(ns as f64));
        let mut bars = vec![bar("timer slack", split.slack_ns), bar("timer and wake-up", split.timer_and_wakeup_ns)];
        bars.extend(split.run_queue_ns.map(|ns| bar("waiting for a CPU", ns)));
        BarGroup::new(&format!("A sleep of {}", asked(split.asked_ns)), bars)
    });
    body.figure("Where the oversleep goes", Basis::Timed, "", Chart::Bars(Scale::Shared, splits.collect()));
    let variants = result.variants.iter().map(|one| (format!("{}, {}", one.name, asked(one.asked_ns)), &one.took));
    latencies::add(body, "The whole sleep", variants.collect());
    let lines = [(Series::Base, "asked"), (Series::Main, "default"), (Series::Other, "no slack")];
    let steps =
        || result.sweep.iter().map(|step| [step.asked_ns, step.default_ns, step.no_slack_ns].map(|ns| ns as f64));
    let layers = [0, 1, 2].map(|line| Layer::Line(lines[line].0, steps().map(|step| [step[0], step[line]]).collect()));
    let [x, y] = ["asked", "slept"].map(|title| Axis::new(title, round_time).logarithmic());
    let legend = lines.map(|(series, name)| (series, name.to_owned())).into();
    let plot = Plot { legend, ..Plot::new(x, y, layers.into()) };
    body.figure("Asked and slept", Basis::Timed, "Medians.", Chart::Plot(plot));
    body.list("Notes", Text, result.notes.clone());
    section
}

pub fn program(result: &WakeupLatencies) -> Section {
    let WakeupLatencies { subject, wait, delay, run, threads, .. } = result;
    let [median, most] = [delay.median_ns, delay.max_ns].map(|ns| time(ns as f64));
    let count = many(delay.count as f64, "wake-up");
    let headline = format!("In {count}, {subject} waited a median of {median} for a CPU, and at most {most} (timed).");
    let mut section = Section::new("Wake-ups", None, &headline);
    let parts = [("asleep", wait), ("waiting for a CPU", delay), ("running", run)];
    latencies::add(&mut section.body, "Each wake-up", parts.map(|(name, times)| (name.to_owned(), times)).into());
    let rows = threads.iter().take(THREADS_SHOWN).map(|one| {
        let times =
            [one.sums.wait_ns, one.sums.delay_ns, one.sums.max_delay_ns, one.sums.run_ns].map(|ns| time(ns as f64));
        [format!("{} {}", one.thread, one.name), whole(one.sums.wakeups as f64)].into_iter().chain(times).collect()
    });
    let title = if threads.len() > THREADS_SHOWN { &format!("The first {THREADS_SHOWN} threads") } else { "Threads" };
    let figures = ["Wake-ups", "Asleep", "Waiting", "Longest", "Running"].map(|title| (Number, title));
    section.body.table(title, Some(Basis::Timed), &[&[(Code, "Thread")], &figures[..]].concat(), rows.collect());
    task_tables::add(&mut section.body, "Wake-ups, by task", Basis::Timed, &result.tasks);
    section.body.list("Notes", Text, result.notes.clone());
    section
}

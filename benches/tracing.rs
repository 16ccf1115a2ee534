//! How far `sleep`, `func` and `profile` can be trusted, and how fast `dive show` is. All of it is timed.
//!
//! `scripts/bench-tracing [PART…]`. It needs root, changes nothing in tracefs, and exits 1 if a goal is missed.

#[path = "../tests/common/mod.rs"]
mod common;

use std::io::Write;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use common::traced::{compile, named, names, number};
use common::{SYSTOLL, Scratch, report_goal, synthetic};
use systoll_stats::median;

type Part = fn(&Scratch) -> Vec<bool>;
const PARTS: [(&str, Part); 4] = [("sleep", sleep), ("func", func), ("profile", profile), ("show", show)];
const ROUNDS: usize = 5;

fn tool(scratch: &Scratch, line: &str) -> String {
    let (program, words) = line.split_once(' ').unwrap();
    let mut command = Command::new(program);
    common::run(command.args(words.split(' ')).current_dir(scratch.path("")).env("HOME", scratch.path("")), b"")
        .exits(0)
        .stdout
}

fn sleep(scratch: &Scratch) -> Vec<bool> {
    let slack = |_| number(&scratch.systoll("sleep --json").exits(0).json()["splits"][0]["slack_ns"]) / 1e3;
    let slack_us = median(&(0..ROUNDS).map(slack).collect::<Vec<_>>());
    let mut goals = vec![report_goal(
        format!("a sleep of 1 µs: {slack_us:.1} µs are slack; goal 45 to 55"),
        (45.0..=55.0).contains(&slack_us),
    )];
    for us in [100, 1000] {
        let conditions = [("default", "--policy=other"), ("realtime", "--priority=1")];
        let mut medians = [(); 2].map(|()| [Vec::new(), Vec::new()]);
        for _ in 0..ROUNDS {
            let ours = scratch.systoll(&format!("sleep {us}us -n 300 --cpu 0 --json")).exits(0).json();
            for ((name, policy), medians) in conditions.iter().zip(&mut medians) {
                let lines =
                    tool(scratch, &format!("cyclictest --default-system -q -v -N -r -t1 -a0 -i{us} -l300 {policy}"));
                let theirs: Vec<f64> =
                    lines.lines().filter_map(|line| line.split(':').nth(2)?.trim().parse().ok()).collect();
                medians[0].push(number(&named(&ours["variants"], name)["oversleep_ns"]) / 1e3);
                medians[1].push(median(&theirs) / 1e3);
            }
        }
        for ((name, _), medians) in conditions.iter().zip(medians) {
            let [ours, theirs] = medians.map(|medians| median(&medians));
            let line =
                format!("{us} µs, {name}: {ours:.1} µs too long, and {theirs:.1} by cyclictest; goal within 20%");
            goals.push(report_goal(line, (ours / theirs - 1.0).abs() <= 0.2));
        }
    }
    goals
}

fn func(scratch: &Scratch) -> Vec<bool> {
    let one = |_| {
        let found = scratch.systoll("func spin --no-tracefs --json -- ./subject alone 10000 20").exits(0).json();
        let spin = &found["functions"][0];
        let [raw, corrected] = ["raw", "corrected"].map(|kind| number(&spin[kind]["median_ns"]) / 1e3);
        let line = format!(
            "{} of 10000 calls of 20 µs: {raw:.2} µs, corrected {corrected:.2}; goal exact, and within 10%",
            spin["calls"]
        );
        report_goal(line, spin["calls"] == 10_000 && (corrected / 20.0 - 1.0).abs() <= 0.1)
    };
    (0..ROUNDS).map(one).collect()
}

fn profile(scratch: &Scratch) -> Vec<bool> {
    let both = |work: &str| {
        let ours = scratch.systoll(&format!("profile --json --event cpu-clock -- ./subject {work}")).exits(0).json();
        tool(scratch, &format!("perf record -o perf.data -q -N -F 997 -e cpu-clock ./subject {work}"));
        let report = tool(scratch, "perf report -i perf.data --stdio -q --sort sym");
        let row = |line: &str| {
            Some((line.split_whitespace().nth(2)?.to_owned(), line.split('%').next()?.trim().parse::<f64>().ok()?))
        };
        (ours, report.lines().filter_map(row).take(5).collect::<Vec<_>>())
    };
    let (ours, theirs) = both("shares 20000");
    let apart = |(name, percent): &(String, f64)| {
        (100.0 * number(&named(&ours["functions"], name)["self_share"]) - percent).abs()
    };
    let (top, most) = (names(&ours["functions"], 5), theirs.iter().map(apart).fold(0.0, f64::max));
    let line = format!("the top five are {top:?}, at most {most:.1} points from perf report's; goal the same order");
    let same_order = report_goal(line, theirs.iter().map(|row| &row.0).eq(&top));

    let (ours, theirs) = both("locked 30000");
    let pile_up = &ours["pile_ups"][0];
    let line = format!(
        "perf report gives {} {}%; systoll flags {} with {:.1}%, behind {}",
        theirs[0].0,
        theirs[0].1,
        pile_up["function"],
        100.0 * pile_up["share"].as_f64().unwrap_or(0.0),
        pile_up["callers"][0]["callers"]
    );
    vec![same_order, report_goal(line, pile_up["function"] == theirs[0].0)]
}

fn show(scratch: &Scratch) -> Vec<bool> {
    const BYTES: usize = 1_000_000_000;
    let cases = [
        ("default columns", 3, false, ""),
        ("all columns", 3, true, ""),
        ("too many paths, as JSON", 40, false, "--json"),
    ];
    let one = |(case, choices, has_all_columns, flags): (&str, usize, bool, &str)| {
        let block = synthetic::trace(BYTES / 20, choices, has_all_columns);
        let mut file = std::fs::File::create(scratch.path("trace")).unwrap();
        (0..20).for_each(|_| file.write_all(block.as_bytes()).unwrap());
        file.sync_all().unwrap();

        let start = Instant::now();
        tool(scratch, "wc -w trace");
        let (words_s, start, mut peak_mb) = (start.elapsed().as_secs_f64(), Instant::now(), 0.0);
        let mut show = Command::new(SYSTOLL);
        show.args(format!("dive show trace {flags}").split_whitespace());
        let mut run = show.current_dir(scratch.path("")).stdout(Stdio::null()).spawn().unwrap();
        while run.try_wait().unwrap().is_none() {
            let status = std::fs::read_to_string(format!("/proc/{}/status", run.id())).unwrap_or_default();
            let peak = status
                .lines()
                .find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<f64>().ok());
            peak_mb = peak.map_or(peak_mb, |kb| kb * 1.024 / 1e3);
            std::thread::sleep(Duration::from_millis(2));
        }
        let seconds = start.elapsed().as_secs_f64();
        let speed = 20.0 * block.len() as f64 / 1e6 / seconds;
        let line = format!(
            "1 GB, {case}: {speed:.0} MB/s ({:.2} times the time of wc -w) in {peak_mb:.0} MB; goal 200 MB/s in 200 MB",
            seconds / words_s
        );
        report_goal(line, run.wait().unwrap().success() && speed >= 200.0 && peak_mb <= 200.0)
    };
    cases.map(one).into()
}

fn main() -> ExitCode {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    assert!(
        wanted.iter().all(|word| PARTS.iter().any(|part| part.0 == word)),
        "the parts are {:?}",
        PARTS.map(|part| part.0)
    );
    let scratch = Scratch::new();
    compile("subject.c", "", scratch.path("subject"));
    let parts = PARTS.iter().filter(|part| wanted.is_empty() || wanted.iter().any(|word| word == part.0));
    let goals: Vec<bool> = parts.flat_map(|part| part.1(&scratch)).collect();
    ExitCode::from(u8::from(goals.contains(&false)))
}

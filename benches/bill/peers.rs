//! `bill --latency` beside `perf trace -s` and `strace -c`.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use systoll_linux::child::TiedChild;
use systoll_stats::median;
use systoll_trace::procfs;

use crate::common::traced::{named, number};
use crate::common::{self, SYSTOLL, Scratch, report_goal};
use crate::servers::{Kind, Server};

const ROUNDS: usize = 5;
/// perf would leave tracefs mounted.
const PERF: &str = "unshare --mount perf trace -s";

fn command(words: &str, scratch: &Scratch) -> Command {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(scratch.path(""));
    command
}

/// The tools take turns, and each one's median is set against that of running alone.
fn slowdowns(what: &str, ns_under: impl Fn(Option<&str>) -> f64) -> bool {
    let ours = ["--latency", "", "--latency --no-bpf"].map(|flags| format!("{SYSTOLL} bill {flags}"));
    let peers = [format!("{PERF} -o /dev/null"), "strace -f -c -o /dev/null".to_owned()];
    let tools = Vec::from_iter([None].into_iter().chain(ours.iter().chain(&peers).map(|tool| Some(tool.as_str()))));
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| Vec::from_iter(tools.iter().map(|tool| ns_under(*tool)))));
    let [alone, latency, plain, rings, perf, strace] =
        std::array::from_fn(|tool| median(&Vec::from_iter(rounds.iter().map(|round| round[tool]))));
    let [latency, plain, rings, perf, strace] = [latency, plain, rings, perf, strace].map(|ns| ns / alone);
    let line = format!(
        "{what} takes {alone:.0} ns alone. Times that: bill --latency {latency:.2}, bill {plain:.2}, \
         bill --latency --no-bpf {rings:.2}, perf trace -s {perf:.2}, strace -c {strace:.2}"
    );
    report_goal(line, latency < perf && latency < strace)
}

pub fn overhead(_: &[PathBuf]) -> Vec<bool> {
    let (scratch, program) = (Scratch::new(), common::workload_program().display().to_string());
    // By the program's own clock, since a tool may work on after it has ended. Four tasks make `count` calls each.
    let of_loop = slowdowns("a call in a loop", |tool| {
        let count = if tool.is_some_and(|tool| tool.starts_with("strace")) { 5000 } else { 100_000 };
        let tool = String::from_iter(tool.map(|tool| format!("{tool} --")));
        common::run(&mut command(&format!("{tool} {program} rush {count}"), &scratch), b"").exits(0);
        scratch.read("took").parse::<f64>().unwrap() / f64::from(4 * count)
    });

    let cpu = systoll_measure::bench::choose_cpu(None).unwrap();
    let on_one_cpu = || {
        systoll_linux::process::pin_to(cpu).unwrap();
        let server = Server::start(Kind::Postgres, Some(&Server::postgres_data()));
        slowdowns("a transaction of pgbench -S", |tool| {
            // perf follows no child of a running process, so the client connects first.
            let load = server.load(3);
            std::thread::sleep(Duration::from_millis(100));
            let mut tool = tool.map(|tool| {
                let pids = Vec::from_iter(procfs::processes_under(&[server.pid()]).iter().map(i32::to_string));
                let mut tool = command(&format!("taskset -c 0-1023 {tool} -p {}", pids.join(",")), &scratch);
                TiedChild::spawn(tool.stdout(Stdio::null()).stderr(Stdio::null())).unwrap()
            });
            let ns = 1e9 / load.rate_in_second(2);
            if let Some(tool) = &mut tool {
                kill_process(Pid::from_child(&tool.0), Signal::INT).unwrap();
                tool.0.wait().unwrap();
            }
            ns
        })
    };
    vec![of_loop, std::thread::scope(|scope| scope.spawn(on_one_cpu).join().unwrap())]
}

/// perf's times hold its own cost, which is within the microsecond that it prints.
pub fn agreement(_: &[PathBuf]) -> Vec<bool> {
    let (scratch, program) = (Scratch::new(), common::workload_program().display().to_string());
    let cases = [
        ("clock_nanosleep", format!("{program} paced 500 0")),
        ("read", "dd if=/dev/urandom of=/dev/null bs=16K count=5000".to_owned()),
        ("read", "dd if=/dev/zero of=/dev/null bs=256K count=20000".to_owned()),
    ];
    let agrees = |(call, work): (&str, String)| {
        let mean_us = || {
            let ours = scratch.systoll(&format!("bill --latency --json -- {work}")).exits(0).json();
            let (ours, perf) = (named(&ours["syscalls"], call), format!("{PERF} -o summary -- {work}"));
            common::run(&mut command(&perf, &scratch), b"").exits(0);
            let summary = scratch.read("summary");
            let row = summary.lines().find_map(|line| line.trim().strip_prefix(&format!("{call} "))).unwrap();
            let cells = Vec::from_iter(row.split_whitespace().take(3).map(|cell| cell.parse::<f64>().unwrap()));
            [number(&ours["total_ns"]) / number(&ours["count"]) / 1e3, 1e3 * cells[2] / cells[0]]
        };
        let rounds = [(); ROUNDS].map(|()| mean_us());
        let [ours, perfs] = [0, 1].map(|tool| median(&rounds.map(|round| round[tool])));
        let line = format!("{call} takes {ours:.1} µs by bill, and {perfs:.1} by perf trace -s");
        report_goal(line, (ours - perfs).abs() <= 1.0 + 0.1 * perfs)
    };
    let mut goals = Vec::from(cases.map(agrees));

    let count = 3_000_000;
    let found = scratch.systoll(&format!("bill --latency --json -- {program} rush {count}")).exits(0).json();
    let is_exact = |name: &str| named(&found["syscalls"], name)["count"] == count;
    let (rate, lost) = (number(&found["total_calls"]) / number(&found["duration_s"]), &found["lost_calls"]);
    let line = format!("exact counts of {} calls at {rate:.0} a second, {lost} lost", found["total_calls"]);
    goals.push(report_goal(line, ["getppid", "getpgrp", "getsid", "getgid"].into_iter().all(is_exact)));
    goals
}

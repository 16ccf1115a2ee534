//! `audit log` on large logs, beside aureport and grep. All of it is timed.
//!
//! `scripts/bench-log`. It needs 11 GB in the temporary folder, and exits 1 if a goal is missed.

#[path = "../tests/common/mod.rs"]
mod common;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::{Command, ExitCode};
use std::time::Instant;

use common::{EXAMPLE, Scratch, report_goal, synthetic, timed};

const GB: usize = 1_000_000_000;

type Shape = fn(u64, &mut fastrand::Rng) -> String;

/// It returns the number of events.
fn write_log(scratch: &Scratch, bytes: usize, shape: Shape) -> u64 {
    let (mut file, mut random) =
        (BufWriter::new(File::create(scratch.path("audit.log")).unwrap()), fastrand::Rng::with_seed(1));
    let (mut written, mut events) = (0, 0);
    while written < bytes {
        events += 1;
        let records = shape(events, &mut random);
        file.write_all(records.as_bytes()).unwrap();
        written += records.len();
    }
    file.into_inner().unwrap().sync_all().unwrap();
    events
}

fn seconds(command: &mut Command) -> f64 {
    let start = Instant::now();
    common::run(command, b"").exits(0);
    start.elapsed().as_secs_f64()
}

fn check_memory(scratch: &Scratch, size: &str, events: u64) -> bool {
    let run = |flags: &&str| {
        let (run, seconds, megabytes) =
            timed(&scratch.command(&format!("log audit.log --rules source.rules --json {flags}")));
        let result = run.exits(0).json();
        assert_eq!([&result["events"], &result["attribution"]["settled"]["events"]], [events; 2]);
        report_goal(
            format!("{size}, {events} events {flags}: {seconds:.2} s and {megabytes:.0} MB, of 100 at most"),
            megabytes <= 100.0,
        )
    };
    ["", "--suggest --replay tuned.rules"].iter().map(run).fold(true, |all, is_met| all & is_met)
}

/// aureport is several times as slow on one shape as on the other, so each has its own goal.
fn check_speed(scratch: &Scratch, name: &str, rounds: usize) -> bool {
    let (log, mut least) = (scratch.path("audit.log"), [f64::MAX; 3]);
    for _ in 0..rounds {
        let times = [
            seconds(&mut scratch.command("log audit.log --rules source.rules")),
            seconds(common::auditd::aureport(&log).args(["--key", "--summary"])),
            seconds(Command::new("grep").env("LC_ALL", "C").args(["-c", "^type=SYSCALL"]).arg(&log)),
        ];
        least = [0, 1, 2].map(|at| least[at].min(times[at]));
    }
    let [own, aureport, grep] = least;
    println!("1 GB of {name}: {own:.2} s, which is {:.1} times the {grep:.2} s of grep -c", own / grep);
    report_goal(
        format!("aureport takes {aureport:.2} s, {:.1} times as long, of 5 at least", aureport / own),
        aureport >= 5.0 * own,
    )
}

fn main() -> ExitCode {
    let scratch = Scratch::staged_for(EXAMPLE.as_ref());
    scratch.audit("tune source.rules -o tuned.rules").exits(0);
    write_log(&scratch, GB, synthetic::repeated_event);
    let mut is_met = check_speed(&scratch, "the same few programs", 3);
    let events = write_log(&scratch, GB, synthetic::varied_event);
    is_met &= check_speed(&scratch, "different paths", 1) & check_memory(&scratch, "1 GB", events);
    is_met &= check_memory(&scratch, "10 GB", write_log(&scratch, 10 * GB, synthetic::varied_event));
    ExitCode::from(u8::from(!is_met))
}

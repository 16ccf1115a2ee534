//! `compare` and `report` on 1,000 hosts, each with two runs of `bench` at their real size, its facts and an attestation.
//!
//! `scripts/bench-fleet`. It exits 1 if a goal is missed.

#[path = "../tests/common/mod.rs"]
mod common;
#[path = "../tests/fleet_results/hosts.rs"]
mod hosts;

use std::process::ExitCode;

use common::{Run, Scratch, report_goal, stored};
use hosts::{Host, USUAL};
use serde_json::json;
use systoll_stats::median;

const HOSTS: usize = 1000;
const CANARIES: usize = 60;
const ROUNDS: usize = 5;
const SLOW: [usize; 3] = [111, 444, 888];
const DAMAGED: &str = "fleet/db0500/bench.json";

fn build(scratch: &Scratch) {
    scratch.systoll("bench -o real.json").exits(0);
    // Only the times differ between hosts, so the samples, which are slow to print, are printed once.
    let (mut real, mut samples) = (scratch.json("real.json"), Vec::new());
    for result in real["results"].as_array_mut().unwrap() {
        samples.push(std::mem::replace(&mut result["samples_ns"], json!("SAMPLES")).to_string());
    }
    let mut attest = stored("../results/attest.json");
    attest["verdict"] = json!("same");
    let (random, mut bytes) = (&mut fastrand::Rng::with_seed(1), 0);
    let mut save = |file: String, text: String| {
        bytes += text.len();
        scratch.write(&file, text);
    };
    for index in 0..HOSTS {
        let name = &format!("db{index:04}");
        let before =
            Host { name, kernel: ["5.14.0", "6.12.0"][index % 2], cpu: ["EPYC", "Xeon", "Altra"][index % 3], ..USUAL };
        let after = match index {
            ..CANARIES => Host { rules: "new", factor: &|_| 0.6, ..before },
            _ if SLOW.contains(&index) => Host { factor: &|_| 1.5, ..before },
            _ => before,
        };
        for (file, host) in [("bench-before", before), ("bench", after)] {
            let text = host.run(&real, random).to_string();
            let pieces = text.split("\"SAMPLES\"").zip(samples.iter().map(String::as_str).chain([""]));
            save(format!("fleet/{name}/{file}.json"), pieces.flat_map(<[&str; 2]>::from).collect());
        }
        save(format!("fleet/{name}/facts.json"), stored("facts-1.json").to_string());
        save(format!("fleet/{name}/attest.json"), attest.to_string());
    }
    scratch.write("fleet/canaries.txt", (0..CANARIES).map(|index| format!("db{index:04}\n")).collect::<String>());
    let whole = scratch.read(DAMAGED);
    scratch.write(DAMAGED, &whole[..whole.len() / 2]);
    println!(
        "{HOSTS} hosts, {:.0} MB in the page cache; a run of bench has {} kB",
        bytes as f64 / 1e6,
        whole.len() / 1000
    );
}

/// The last run, and whether the goals were met.
fn measure(scratch: &Scratch, words: &str) -> (Run, bool) {
    let mut rounds: Vec<_> = (0..ROUNDS).map(|_| common::timed(&scratch.plain_command(words))).collect();
    let seconds: Vec<f64> = rounds.iter().map(|round| round.1).collect();
    let peak_mb = rounds.iter().map(|round| round.2).fold(0.0, f64::max);
    let (last, slowest) = (rounds.pop().unwrap().0.exits(0), seconds.iter().copied().fold(0.0, f64::max));
    let line =
        format!("{words}: {:.2} s (slowest {slowest:.2} s) in {peak_mb:.0} MB; goal 5 s in 500 MB", median(&seconds));
    let is_met = report_goal(line, slowest <= 5.0 && peak_mb <= 500.0);
    let is_named = report_goal("  the damaged file is named".to_owned(), last.stderr.contains(DAMAGED));
    (last, is_met && is_named)
}

fn main() -> ExitCode {
    let scratch = Scratch::new();
    build(&scratch);
    let (compared, is_compare_met) = measure(&scratch, "compare fleet --fail-above 5% --json");
    let (_, is_report_met) = measure(&scratch, "report fleet -o report.html");
    let found = compared.json();
    let used: u64 = found["groups"].as_array().unwrap().iter().map(|group| group["hosts"].as_u64().unwrap()).sum();
    let mut outliers: Vec<&str> =
        found["outliers"].as_array().unwrap().iter().map(|one| one["host"].as_str().unwrap()).collect();
    outliers.sort_unstable();
    let page_kb = scratch.read("report.html").len() / 1000;
    let goals = [
        is_compare_met,
        is_report_met,
        report_goal(format!("{used} hosts are used"), used as usize == HOSTS - 1),
        report_goal(format!("the outliers are {outliers:?}"), outliers == SLOW.map(|index| format!("db{index:04}"))),
        report_goal(format!("the page has {page_kb} kB; goal 1,000 kB"), page_kb <= 1000),
    ];
    ExitCode::from(u8::from(goals.contains(&false)))
}

//! How far `systoll`, `why` and `audit cache` can be trusted. All of it is timed.
//!
//! `scripts/bench-observe RULES [PART…]`. It needs root on a machine where audit is unused, and exits 1 if a goal is missed.

#[path = "../tests/common/mod.rs"]
mod common;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Instant;

use common::{SYSTOLL, Scratch, report_goal};
use serde_json::Value;

type Part = fn(&Scratch) -> Vec<bool>;
const PARTS: [(&str, Part); 3] = [("overview", overview), ("why", why), ("cache", cache)];

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn seconds_of(command: &mut Command) -> f64 {
    let start = Instant::now();
    common::run(command, b"").exits(0);
    start.elapsed().as_secs_f64()
}

fn overview(scratch: &Scratch) -> Vec<bool> {
    let most = (0..5).map(|_| seconds_of(&mut scratch.plain_command(""))).fold(0.0, f64::max);
    vec![report_goal(format!("systoll took at most {most:.2} s; goal 3 s"), most <= 3.0)]
}

fn why(scratch: &Scratch) -> Vec<bool> {
    let in_trial = |probe: &str| {
        let found =
            scratch.systoll(&format!("why {probe} --rules source.rules --keep-going --yes --json")).exits(0).json();
        let parts = found["parts"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|part| part["name"].as_str().unwrap().starts_with("audit"));
        let (sampled, paired) =
            (parts.map(|part| number(&part["share"])).sum::<f64>(), number(&found["paired_audit_share"]));
        let line = format!(
            "{probe}: audit's share is {:.1}% sampled and {:.1}% paired; goal within 15%",
            100.0 * sampled,
            100.0 * paired
        );
        report_goal(line, (sampled / paired - 1.0).abs() <= 0.15)
    };
    let mut goals: Vec<bool> = ["getpid", "read", "open+close"].map(in_trial).into();
    let filtered =
        common::run(Command::new(common::workload_program()).args(["filtered", SYSTOLL, "why", "--json"]), b"");
    for (case, run, due) in
        [("under a seccomp filter", filtered, r#"["seccomp"]"#), ("with neither", scratch.systoll("why --json"), "[]")]
    {
        let blamed = run.exits(0).json()["blamed"].to_string();
        goals.push(report_goal(format!("{case} it blames {blamed}"), blamed == due));
    }
    goals
}

fn cache(scratch: &Scratch) -> Vec<bool> {
    let sweep = &scratch.systoll("audit cache --sweep --yes --json").exits(0).json()["sweep"];
    let (cliff, range) = (&sweep["cliff"], &sweep["predicted_range"]);
    let is_within = cliff["entries"].as_f64().is_some_and(|at| (number(&range[0])..=number(&range[1])).contains(&at));
    vec![report_goal(format!("the cliff is {cliff}; the populations predict {range}"), is_within)]
}

fn main() -> ExitCode {
    systoll_measure::serve_if_helper();
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let (rules, wanted) = words.split_first().expect("name a rule file");
    let scratch = Scratch::staged_for(Path::new(rules));
    let parts = PARTS.iter().filter(|part| wanted.is_empty() || wanted.iter().any(|word| word == part.0));
    let goals: Vec<bool> = parts.flat_map(|part| part.1(&scratch)).collect();
    if goals.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

//! How far `systoll`, `why`, `bill` and `audit cache` can be trusted. All of it is timed.
//!
//! `scripts/bench-observe RULES [PART…]`. It needs root on a machine where audit is unused, and exits 1 if a goal is missed.

#[path = "../tests/common/mod.rs"]
mod common;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use common::{SYSTOLL, Scratch, report_goal};
use serde_json::Value;
use systoll_host::scratch::ScratchRoot;
use systoll_linux::child::TiedChild;
use systoll_measure::trial::{self, Availability, Testbed};
use systoll_rules::cost::Caller;
use systoll_rules::rule::Rule;
use systoll_rules::source::Source;
use systoll_stats::{Estimate, median};

type Part = fn(&Scratch) -> Vec<bool>;
const PARTS: [(&str, Part); 5] =
    [("overview", overview), ("why", why), ("bill", bill), ("cache", cache), ("server", server)];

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

fn bill(scratch: &Scratch) -> Vec<bool> {
    let program = common::workload_program().display().to_string();
    // By the program's own clock, since a tool may work on after it has ended. Four tasks make `count` calls each.
    let ns_per_call = |tool: &str, count: u32| {
        let words: Vec<String> =
            format!("{tool} {program} rush {count}").split_whitespace().map(str::to_owned).collect();
        median(&[(); 3].map(|()| {
            seconds_of(Command::new(&words[0]).args(&words[1..]).current_dir(scratch.path("")));
            scratch.read("took").parse::<f64>().unwrap() / f64::from(4 * count)
        }))
    };
    let [alone, ours, perf, strace] = [
        ("", 100_000),
        (&format!("{SYSTOLL} bill --"), 100_000),
        // perf would leave tracefs mounted.
        ("unshare --mount perf trace -s -o /dev/null --", 100_000),
        ("strace -f -c -o /dev/null", 10_000),
    ]
    .map(|(tool, count)| ns_per_call(tool, count));
    let line = format!(
        "wall time a call: alone {alone:.0} ns, bill {ours:.0}, perf trace -s {perf:.0}, strace -c {strace:.0}"
    );
    let mut goals = vec![report_goal(line, ours < perf && ours < strace)];

    let count = 3_000_000;
    let found = scratch.systoll(&format!("bill --json -- {program} rush {count}")).exits(0).json();
    let is_exact = |name: &str| {
        found["syscalls"].as_array().unwrap().iter().any(|call| call["name"] == name && call["count"] == count)
    };
    let (rate, lost) = (number(&found["total_calls"]) / number(&found["duration_s"]), &found["lost_calls"]);
    let line = format!(
        "exact counts of {} calls at {rate:.0} a second, {lost} lost; counting costs {} ns a call",
        found["total_calls"], found["counting_ns_per_call"]
    );
    goals.push(report_goal(line, ["getppid", "getpgrp", "getsid", "getgid"].into_iter().all(is_exact)));
    goals.push(report_goal("that rate is a million a second".to_owned(), rate >= 1e6));
    goals
}

fn cache(scratch: &Scratch) -> Vec<bool> {
    let sweep = &scratch.systoll("audit cache --sweep --yes --json").exits(0).json()["sweep"];
    let (cliff, range) = (&sweep["cliff"], &sweep["predicted_range"]);
    let is_within = cliff["entries"].as_f64().is_some_and(|at| (number(&range[0])..=number(&range[1])).contains(&at));
    vec![report_goal(format!("the cliff is {cliff}; the populations predict {range}"), is_within)]
}

const ROUNDS: usize = 6;
const BURSTS: usize = 6;
const REQUESTS: &str = "15000";
const SETS: [&str; 4] = ["source.rules", "none", "safe", "wide"];

/// One Redis on loopback, on the trial's CPU, under the cost model's account. Its client shares that CPU: on
/// another, the client sets the pace, and gains when a busier server needs waking less often.
struct Redis {
    process: TiedChild,
    port: String,
}

impl Redis {
    fn start() -> Redis {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        // Debian's redis-tools has the server under another name, without the service that redis-server would start.
        let mut server = Command::new("redis-check-rdb");
        server.arg0("redis-server").args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]).current_dir("/");
        let process = TiedChild::spawn(server.uid(Caller::SERVICE_ID).stdout(Stdio::null())).unwrap();
        while std::net::TcpStream::connect(format!("127.0.0.1:{port}")).is_err() {
            std::thread::sleep(Duration::from_millis(20));
        }
        Redis { process, port }
    }

    fn client(&self, requests: &str) -> Command {
        let mut client = Command::new("taskset");
        client.args([
            "-c",
            &systoll_measure::bench::choose_cpu(None).unwrap().to_string(),
            "redis-benchmark",
            "-h",
            "127.0.0.1",
            "-p",
            &self.port,
            "-t",
            "get",
            "-n",
            requests,
            "--csv",
        ]);
        client
    }

    fn cpu_ns(&self) -> f64 {
        let figures = std::fs::read_to_string(format!("/proc/{}/schedstat", self.process.0.id())).unwrap();
        figures.split(' ').next().unwrap().parse().unwrap()
    }

    /// Requests a second, and the server's CPU nanoseconds for each.
    fn burst(&self) -> [f64; 2] {
        let before_ns = self.cpu_ns();
        let table = common::run(&mut self.client(REQUESTS), b"").exits(0).stdout;
        let rate = table.lines().last().unwrap().split(',').nth(1).unwrap().trim_matches('"').parse().unwrap();
        [rate, (self.cpu_ns() - before_ns) / REQUESTS.parse::<f64>().unwrap()]
    }

    /// Audit's nanoseconds for each request, by `bill`. A request is one write.
    fn predicted_ns(&self, scratch: &Scratch, set: &str) -> f64 {
        let _load = TiedChild::spawn(self.client("100000000").stdout(Stdio::null())).unwrap();
        let words = format!(
            "bill --json --duration 2 -p {} --rules {set} --keep-going --calibration calibration",
            self.process.0.id()
        );
        let found = scratch.systoll(&words).exits(0).json();
        let writes = found["syscalls"].as_array().unwrap().iter().find(|call| call["name"] == "write").unwrap();
        number(&found["price"]["modelled_ns_per_second"]) / number(&writes["per_second"])
    }
}

/// For each set and round: the medians of the audited server's bursts and of its twin's, which take turns.
fn race(sets: &[Vec<Rule>], stage: &ScratchRoot) -> Vec<Vec<[[f64; 2]; 2]>> {
    let Availability::Free(permit) = trial::availability().unwrap() else { panic!("audit is in use here") };
    let cpu = systoll_measure::bench::choose_cpu(None).unwrap();
    let raced = Testbed::with(permit, stage, cpu, |testbed| {
        let mut rounds = vec![Vec::new(); sets.len()];
        for round in 0..ROUNDS {
            let servers = [testbed.audited(Redis::start)?, Redis::start()];
            for set in (0..sets.len()).map(|turn| (turn + round) % sets.len()) {
                testbed.load(&sets[set])?;
                let mut bursts = Vec::new();
                for _ in 0..BURSTS {
                    bursts.push(servers.each_ref().map(Redis::burst));
                    testbed.check()?;
                }
                let middle = |server: usize, figure: usize| {
                    median(&bursts.iter().map(|burst| burst[server][figure]).collect::<Vec<_>>())
                };
                rounds[set].push([0, 1].map(|server| [0, 1].map(|figure| middle(server, figure))));
            }
        }
        Ok(rounds)
    });
    raced.unwrap()
}

fn server(scratch: &Scratch) -> Vec<bool> {
    for level in &SETS[1..] {
        scratch.tune_as_bundle(level, &format!("--guard {level}"));
    }
    scratch.write("floor", systoll_referee::count::FLOOR_RULES);
    scratch.audit("cost floor --live --yes --calls getpid,stat --loads 2 --calibrate calibration").exits(0);
    let staged = SETS.map(|set| scratch.read(set)).map(|text| Source::from_text("rules", &text).unwrap());
    let target = systoll_host::loaded::running_target().unwrap();
    let stage = ScratchRoot::for_sources(&staged.each_ref(), &target);
    let target = stage.as_target(&staged.each_ref(), &target);
    let sets =
        staged.each_ref().map(|source| systoll_rules::load::load(source, &target, true).set.rules().cloned().collect());
    let rounds = race(&sets, &stage);

    let shown = |values: Vec<f64>, decimals: usize| {
        let estimate = Estimate::of(&values);
        format!("{:.decimals$} ± {:.decimals$}", estimate.mean, estimate.interval(0.95).unwrap().high - estimate.mean)
    };
    let twins = |figure: usize| rounds.iter().flatten().map(|round| round[1][figure]).collect();
    println!("unaudited: {} requests a second, {} ns of the server's CPU each", shown(twins(0), 0), shown(twins(1), 0));
    let redis = Redis::start();
    for (set, rounds) in SETS.iter().zip(&rounds) {
        println!(
            "{set}: {} requests a second, {}% of its twin's; {} ns more CPU a request; bill predicts {:.0} ns",
            shown(rounds.iter().map(|round| round[0][0]).collect(), 0),
            shown(rounds.iter().map(|round| 100.0 * round[0][0] / round[1][0]).collect(), 1),
            shown(rounds.iter().map(|round| round[0][1] - round[1][1]).collect(), 0),
            redis.predicted_ns(scratch, set)
        );
    }
    Vec::new()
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

//! The price against the CPU time that a server takes more than its unaudited twin.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;
use systoll_host::scratch::ScratchRoot;
use systoll_linux::child::TiedChild;
use systoll_measure::trial::{self, Availability, Testbed};
use systoll_rules::emit;
use systoll_rules::rule::{List, Rule};
use systoll_rules::source::Source;

use crate::common::traced::{named, number};
use crate::common::{self, SYSTOLL, Scratch, report_goal};
use crate::mean_of;
use crate::servers::{Kind, Server};

const ROUNDS: usize = 20;
/// A price varies less than a difference of two times.
const PRICED_EVERY: usize = 5;
const SECONDS: u32 = 2;
/// The factors for a cold cache are fitted on these, and on no database.
const OTHERS: [&str; 5] = [
    "dd if=/dev/zero of=/dev/null bs=64 count=1000000",
    "dd if=/dev/zero of=/dev/null bs=128K count=100000",
    "for i in 1 2 3; do grep -r -c nowhere /usr/include; done",
    "for ((i = 0; i < 60000; i++)); do printf '%d %s' $((i * i)) ${PATH//:/ } 3>&1; done",
    "perl -e 'for (1..100000) { %h = map { $_, sprintf q(%5.2f), $_ } 1..6; syswrite STDOUT, join q(,), sort %h }'",
];
const OTHER_ROUNDS: usize = 6;

/// The sets as a trial loads them. Files named 0 and 1 have the same rules for `--rules`, with paths that exist here.
struct Sets {
    rules: Vec<Vec<Rule>>,
    stage: ScratchRoot,
    scratch: Scratch,
}

impl Sets {
    fn read(paths: &[PathBuf]) -> Sets {
        let read =
            |path: &PathBuf| Source::from_text("rules", &Scratch::staged_for(path).read("source.rules")).unwrap();
        let (sources, scratch) = (Vec::from_iter(paths.iter().map(read)), Scratch::new());
        let (sources, target) = (Vec::from_iter(&sources), systoll_host::loaded::running_target().unwrap());
        let (stage, root) = (ScratchRoot::for_sources(&sources, &target), scratch.path("root"));
        let target = stage.as_target(&sources, &target);
        let load =
            |source: &&Source| Vec::from_iter(systoll_rules::load::load(source, &target, true).set.rules().cloned());
        let rules = Vec::from_iter(sources.iter().map(load));
        stage.build_in(&root, b"").unwrap();
        for (name, rules) in rules.iter().enumerate() {
            let moved = rules.iter().filter(|rule| rule.list == List::Exit);
            let moved = moved.map(|rule| ScratchRoot::moved_under(rule, root.to_str().unwrap()));
            scratch.write(
                &name.to_string(),
                String::from_iter(moved.map(|it| emit::rule_text(&it, target.machine) + "\n")),
            );
        }
        Sets { rules, stage, scratch }
    }

    fn in_trial<T: Send>(&self, work: impl FnOnce(&mut Testbed) -> anyhow::Result<T> + Send) -> T {
        let Availability::Free(permit) = trial::availability().unwrap() else { panic!("audit is in use here") };
        Testbed::with(permit, &self.stage, systoll_measure::bench::choose_cpu(None).unwrap(), work).unwrap()
    }

    /// systoll may use any CPU, as it would outside a trial.
    fn bill(&self, pid: i32, flags: &str) -> Value {
        let words = format!("-c 0-1023 {SYSTOLL} bill --json --duration {SECONDS} -p {pid} {flags}");
        common::run(Command::new("taskset").args(words.split_whitespace()).current_dir(self.scratch.path("")), b"")
            .exits(0)
            .json()
    }

    /// For each request, of the first server. Both are under load, as when they are timed.
    fn price_ns(&self, kind: Kind, servers: &[Server; 2], flags: &str, basis: &str) -> f64 {
        let _loads = servers.each_ref().map(|server| server.load(100));
        std::thread::sleep(Duration::from_millis(200));
        let bill = self.bill(servers[0].pid(), flags);
        assert_eq!(bill["price"]["basis"], basis, "{}", bill["notes"]);
        // A trial writes no records, so there are none to price.
        number(&bill["price"]["modelled_ns_per_second"])
            / number(&named(&bill["syscalls"], kind.reply_call())["per_second"])
    }
}

/// For the audited side and its twin. Whichever goes first may have an edge, so they take turns at that.
fn in_order<T>(first: usize, mut make: impl FnMut(usize) -> T) -> [T; 2] {
    let mut made = [make(first), make(1 - first)];
    made.rotate_left(first);
    made
}

/// Each one's CPU time for a request. They run side by side, so that both meet the same noise.
fn race(servers: &[Server; 2], first: usize) -> [f64; 2] {
    let before_ns = servers.each_ref().map(Server::cpu_ns);
    let loads = in_order(first, |side| servers[side].load(SECONDS));
    std::thread::sleep(Duration::from_secs(SECONDS.into()));
    let requests = loads.map(|load| load.end());
    [0, 1].map(|side| (servers[side].cpu_ns() - before_ns[side]) / requests[side])
}

/// Nanoseconds of a request, in one round under one set.
#[derive(Default)]
struct Round {
    audited: f64,
    twin: f64,
    measured: Option<f64>,
    /// By `--rules`, while the other set is loaded.
    scaled: Option<f64>,
}

fn rounds_of(kind: Kind, sets: &Sets, data: &Scratch) -> Vec<[Round; 2]> {
    sets.in_trial(|testbed| {
        let mut rounds = Vec::new();
        for turn in 0..ROUNDS {
            let start = || Server::start(kind, Some(data));
            let (first, mut round) = (turn / 2 % 2, <[Round; 2]>::default());
            let servers = in_order(first, |side| if side == 0 { testbed.audited(start).unwrap() } else { start() });
            for set in [turn % 2, 1 - turn % 2] {
                testbed.load(&sets.rules[set])?;
                [round[set].audited, round[set].twin] = race(&servers, first);
                testbed.check()?;
                if turn % PRICED_EVERY == 0 {
                    round[set].measured = Some(sets.price_ns(kind, &servers, "", "measured"));
                    testbed.check()?;
                    let flags = format!("--keep-going --rules {}", 1 - set);
                    round[1 - set].scaled = Some(sets.price_ns(kind, &servers, &flags, "scaled"));
                    testbed.check()?;
                }
            }
            rounds.push(round);
        }
        Ok(rounds)
    })
}

pub fn of_server(kind: Kind, paths: &[PathBuf]) -> Vec<bool> {
    let (sets, data, mut goals) = (Sets::read(paths), Server::postgres_data(), Vec::new());
    let rounds = rounds_of(kind, &sets, &data);
    for (set, path) in paths.iter().enumerate() {
        let unaudited = || {
            systoll_linux::process::pin_to(systoll_measure::bench::choose_cpu(None).unwrap()).unwrap();
            let servers = [(); 2].map(|()| Server::start(kind, Some(&data)));
            sets.price_ns(kind, &servers, &format!("--keep-going --rules {set}"), "modelled")
        };
        let modelled = std::thread::scope(|scope| scope.spawn(unaudited).join().unwrap());
        let of = |figure: fn(&Round) -> Option<f64>| mean_of(rounds.iter().filter_map(|round| figure(&round[set])));
        let ([extra, margin], [twin, _]) = (of(|it| Some(it.audited - it.twin)), of(|it| Some(it.twin)));
        println!(
            "{kind:?} under {}: a request takes {twin:.0} ns unaudited, and {extra:.0} ± {margin:.0} more",
            path.display()
        );
        let prices = [("measured", of(|it| it.measured)[0]), ("scaled", of(|it| it.scaled)[0]), ("modelled", modelled)];
        for (basis, ns) in prices {
            let line = format!("  the {basis} price is {ns:.0} ns, or {:.0}% of that", 100.0 * ns / extra);
            goals.push(report_goal(line, (ns - extra).abs() <= margin.max(0.25 * extra)));
        }
    }
    goals
}

/// A line of bash at work. It ends by printing its CPU time.
fn start_other(line: &str) -> TiedChild {
    let mut shell = Command::new("bash");
    shell.args(["-c", &format!("{{ {line}; }} >/dev/null 2>&1; times")]);
    TiedChild::spawn(shell.stdout(Stdio::piped())).unwrap()
}

fn cpu_ns_of(mut other: TiedChild) -> f64 {
    let times = std::io::read_to_string(other.0.stdout.take().unwrap()).unwrap();
    let seconds = |time: &str| time.trim_start_matches("0m").trim_end_matches('s').parse::<f64>().unwrap();
    1e9 * times.split_whitespace().map(seconds).sum::<f64>()
}

/// For everyday programs: the extra time against a twin, what the samples show of it, and the price.
pub fn of_others(paths: &[PathBuf]) -> Vec<bool> {
    let sets = Sets::read(paths);
    for (set, path) in paths.iter().enumerate() {
        println!(
            "Under {}, nanoseconds of a call: unaudited; more, timed; sampled; its fixed work; the price",
            path.display()
        );
        sets.in_trial(|testbed| {
            testbed.load(&sets.rules[set])?;
            for line in OTHERS {
                let mut rounds = Vec::new();
                for turn in 0..OTHER_ROUNDS {
                    let start = || start_other(line);
                    let sides =
                        in_order(turn % 2, |side| if side == 0 { testbed.audited(start).unwrap() } else { start() });
                    rounds.push(sides.map(cpu_ns_of));
                    testbed.check()?;
                }
                // The task list judges a process by its parent's group, so the command is audited too.
                let mut bill = Command::new(SYSTOLL);
                bill.args(["bill", "--json", "--", "bash", "-c", &format!("{{ {line}; }} >/dev/null 2>&1")]);
                let bill = testbed.audited(|| common::run(&mut bill, b""))?.exits(0).json();
                let (calls, measured, price) = (number(&bill["total_calls"]), &bill["measured"], &bill["price"]);
                let each = |ns: &Value| number(ns) * number(&bill["duration_s"]) / calls;
                let sampled = each(&measured["rule_ns_per_second"]) + each(&measured["fixed_ns_per_second"]);
                let [fixed, priced] = [&price["fixed_ns_per_second"], &price["modelled_ns_per_second"]].map(each);
                let [own, _] = mean_of(rounds.iter().map(|round| round[1] / calls));
                let [extra, margin] = mean_of(rounds.iter().map(|round| (round[0] - round[1]) / calls));
                println!("{own:7.0} {extra:5.0} ± {margin:<4.0} {sampled:5.0} {fixed:5.0} {priced:5.0}  {line:.40}");
            }
            Ok(())
        });
    }
    Vec::new()
}

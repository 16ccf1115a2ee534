//! Against a real kernel and auditd: the same work is done under several sets, and the logs are held to what was said.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, mount};
use serde_json::Value;
use systoll_guest::Clock;
use systoll_host::scratch::{Node, ScratchRoot};
use systoll_referee::job::{rules_text, unlocked};
use systoll_rules::load::load;
use systoll_rules::source::Source;
use systoll_rules::target::Target;

use crate::common::auditd::{in_each_stage, log_through, start_auditd, tool, with_sets, write_for_root};
use crate::common::inside::{auditctl, run_in_guest};
use crate::common::{self, Run, Scratch};
use crate::records::count;

const LOG: &str = "/tools/audit.log";
const PROGRAM: &str = "exe=\"/tools/server/program\"";

/// The work's events, each as its lines.
struct Log(Vec<Vec<String>>);

fn field<'a>(line: &'a str, name: &str) -> &'a str {
    line.split([' ', '\x1d']).find_map(|word| word.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
}

fn head(event: &[String]) -> &str {
    event.iter().find(|line| line.starts_with("type=SYSCALL")).map_or("", String::as_str)
}

impl Log {
    fn under(rules: &[String], paths: &str) -> Log {
        write_for_root("/loaded.rules", &rules.join("\n"));
        fs::File::options().write(true).open(LOG).unwrap().set_len(0).unwrap();
        tool("auditctl", "-R /loaded.rules");
        assert_eq!(tool("server", &format!("/procfs {paths}")).exits(0).stderr, "");
        auditctl("-D");
        let mut events: BTreeMap<u32, Vec<String>> = BTreeMap::new();
        for line in log_through(&format!("mark{}", fastrand::u64(..))).lines() {
            let serial = field(line, "msg").trim_end_matches("):").rsplit(':').next().unwrap().parse().unwrap();
            events.entry(serial).or_default().push(format!("{line}\n"));
        }
        assert!(auditctl("-s").contains("\nlost 0\n"));
        Log(events.into_values().filter(|event| head(event).contains(PROGRAM)).collect())
    }

    fn text(&self) -> String {
        self.0.concat().concat()
    }

    /// As the host's own log, under `/set.rules`.
    fn audit(&self, flags: &str) -> Run {
        fs::write("/tools/work.log", self.text()).unwrap();
        tool("systoll", &format!("audit log /tools/work.log --rules /set.rules --auditctl 3.0.9 --json {flags}"))
    }

    /// How many events it has in common with another log, if these fields of their heads must agree too.
    fn shared_with(&self, other: &Log, fields: &str) -> u64 {
        let [own, others] = [self, other].map(|log| {
            let mut counts: BTreeMap<Vec<&str>, u64> = BTreeMap::new();
            for event in &log.0 {
                let names = "arch syscall success auid uid".split(' ').chain(fields.split_whitespace());
                let paths = event.iter().map(|line| field(line, "name"));
                *counts.entry(names.map(|name| field(head(event), name)).chain(paths).collect()).or_default() += 1;
            }
            counts
        });
        own.iter().map(|(event, count)| *count.min(others.get(event).unwrap_or(&0))).sum()
    }
}

fn is_logging_rule(line: &str) -> bool {
    let is_of_calls = line.contains("always") && (line.contains(",exit") || line.contains("exit,"));
    line.starts_with("-w") || is_of_calls
}

fn with_key(line: &str, key: &str) -> String {
    let words: Vec<&str> = line.split_whitespace().collect();
    let is_key = |at: usize| words[at] == "-k" || words.get(at + 1).is_some_and(|next| next.starts_with("key="));
    let kept = (0..words.len()).filter(|at| !is_key(*at) && (*at == 0 || !is_key(at - 1)));
    format!("{} -k {key}", Vec::from_iter(kept.map(|at| words[at])).join(" "))
}

/// By line, with 0 for the events that need no rule.
fn volumes(result: &Value) -> BTreeMap<u64, [u64; 2]> {
    let volume = |row: &Value| ["events", "bytes"].map(|name| count(&row[name]));
    let rows = result["by_rule"].as_array().unwrap().iter().map(|row| (count(&row["line"]), volume(row)));
    rows.chain([(0, volume(&result["attribution"]["needing_no_rule"]))]).filter(|row| row.1[0] > 0).collect()
}

/// The truth is the key in a run in which each rule has its own. It returns how many events are settled.
fn check_lines(rules: &[String], paths: &str, log: &Log, result: &Value) -> u64 {
    let set = load(&Source::from_text("set", &rules.join("\n")).unwrap(), &Target::default(), true).set;
    let lines =
        set.entries.iter().filter(|entry| is_logging_rule(&entry.lines[0].text)).map(|entry| entry.lines[0].number);
    // A line that the kernel refuses as a duplicate would load beside a twin with another key.
    let mut unique =
        Vec::from_iter(rules.iter().map(|line| if is_logging_rule(line) { String::new() } else { line.clone() }));
    lines.for_each(|line| unique[line - 1] = with_key(&rules[line - 1], &format!("L{line}")));
    let mut second = Log::under(&unique, paths);
    assert_eq!([second.0.len() as u64, second.shared_with(log, "")], [log.0.len() as u64; 2]);

    // With the first run's keys in it, the second log can be held to the truth byte for byte.
    let mut truth: BTreeMap<u64, [u64; 2]> = BTreeMap::new();
    for (event, first) in second.0.iter_mut().zip(&log.0) {
        let [own_key, first_key] = [&*event, first].map(|event| format!(" key={}", field(head(event), "key")));
        assert_eq!(field(head(event), "syscall"), field(head(first), "syscall"));
        event.iter_mut().for_each(|line| *line = line.replace(&own_key, &first_key));
        let sum = truth.entry(own_key.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0)).or_default();
        *sum = [sum[0] + 1, sum[1] + event.concat().len() as u64];
    }
    for (result, measures) in [(result, 1), (&second.audit("").exits(0).json(), 2)] {
        let attribution = &result["attribution"];
        assert_eq!(attribution["unexplained"]["events"], 0, "{:#}", attribution["unexplained_rows"]);
        let is_open = |line: u64| {
            attribution["unsettled_rows"].as_array().unwrap().iter().any(|row| {
                let is_named = row["lines"].as_array().unwrap().iter().any(|it| it["line"] == line);
                is_named || row["more_lines"] != 0 || (line == 0 && row["may_need_no_rule"] == true)
            })
        };
        let found = volumes(result);
        for line in BTreeSet::from_iter(found.keys().chain(truth.keys())) {
            let [found, due] = [&found, &truth].map(|all| all.get(line).copied().unwrap_or_default());
            let is_right = (0..measures).all(|at| found[at] == due[at] || (found[at] < due[at] && is_open(*line)));
            assert!(is_right, "line {line} has {found:?} for {due:?}: {}", rules[(*line).max(1) as usize - 1]);
        }
        let idle = attribution["never_fired"].as_array().unwrap();
        assert!(idle.iter().all(|rule| !truth.contains_key(&count(&rule["line"]))));
    }
    volumes(result).values().map(|volume| volume[0]).sum()
}

fn check_replay(rules: &[String], paths: &str, log: &Log) -> String {
    let changed = |(at, line): (usize, &String)| match at % 7 {
        0 | 3 if is_logging_rule(line) => String::new(),
        1 if is_logging_rule(line) => with_key(line, "changed"),
        _ => line.clone(),
    };
    let other: Vec<String> = rules.iter().enumerate().map(changed).collect();
    write_for_root("/other.rules", &other.join("\n"));
    let replay = log.audit("--replay /other.rules").exits(1).json()["replay"].take();
    let real = Log::under(&other, paths);
    let (kept, logged) = (log.shared_with(&real, "key"), log.shared_with(&real, ""));
    let fates = [("kept", kept), ("rekeyed", logged - kept), ("lost", log.0.len() as u64 - logged)];
    for (fate, due) in fates {
        let said = count(&replay[fate]);
        assert!(said <= due && due <= said + count(&replay["unknown"]), "{due} are {fate}, not {said}: {replay:#}");
    }
    let told = fates.map(|(fate, due)| format!("{fate} {} of {due}", replay[fate])).join(", ");
    format!("replay: {told}, unknown {}", replay["unknown"])
}

fn check_tuned(log: &Log) -> String {
    tool("systoll", "audit tune /set.rules --auditctl 3.0.9 -o /tuned.rules").exits(0);
    let replay = log.audit("--replay /tuned.rules").exits(0).json()["replay"].take();
    assert!(["lost", "rekeyed", "trimmed"].iter().all(|fate| replay[fate] == 0), "{replay:#}");
    format!("tuned: lost {}, unknown {}", replay["lost"], replay["unknown"])
}

fn check_suggestion(rules: &[String], paths: &str, log: &Log, result: &Value) -> String {
    let suggestion = result["suggestions"].as_array().unwrap().iter().find(|it| it["rule"].is_string());
    let suggestion = suggestion.unwrap_or_else(|| panic!("no rule is suggested: {:#}", result["withheld"]));
    let (rule, mut changed) = (suggestion["rule"].as_str().unwrap(), rules.to_vec());
    changed.insert(count(&suggestion["place"]["line"]) as usize - 1, rule.to_owned());
    let real = Log::under(&changed, paths);
    let [events, bytes] = [log.0.len() - real.0.len(), log.text().len() - real.text().len()].map(|saved| saved as u64);
    assert_eq!((events, real.shared_with(log, "key")), (count(&suggestion["events"]), real.0.len() as u64), "{rule}");
    // Pids, inodes and addresses have more digits in one run than in another.
    assert!(bytes.abs_diff(count(&suggestion["bytes"])) < log.text().len() as u64 / 100, "{bytes}: {suggestion:#}");
    format!("`{rule}` saved {events} events of {} and {bytes} bytes of {}", suggestion["events"], suggestion["bytes"])
}

/// On the set's own files, of which it works on at most so many.
fn check_set(name: &str, source: &Source, stage: &ScratchRoot, most_paths: usize) -> (String, [u64; 2]) {
    for folder in ["/procfs", "/scratch", "/spool/agent/in", "/spool/agent/out"] {
        fs::create_dir_all(folder).unwrap();
    }
    mount("proc", "/procfs", "proc", MountFlags::empty(), None).unwrap();
    ["/secret", "/spool/agent/in/job", "/spool/agent/out/job"].iter().for_each(|file| write_for_root(file, ""));
    [("/", 0o755), ("/scratch", 0o777)]
        .iter()
        .for_each(|it| fs::set_permissions(it.0, Permissions::from_mode(it.1)).unwrap());
    write_for_root("/etc/audit/auditd.conf", &format!("log_file = {LOG}\n"));
    let rules: Vec<String> = unlocked(&rules_text(source, true)).lines().map(str::to_owned).collect();
    write_for_root("/set.rules", &rules.join("\n"));

    let set = load(source, &stage.as_target(&[source], &Target::default()), true).set;
    let spelled = |path: &str| {
        Some(path.trim_end_matches('/').to_owned() + if stage.node(path)? == Node::Directory { "/" } else { "" })
    };
    let paths: BTreeSet<String> = set.rules().filter_map(|rule| spelled(rule.watched_path()?)).collect();
    let paths = Vec::from_iter(paths.iter().map(String::as_str).step_by(paths.len() / most_paths + 1)).join(" ");
    let log = Log::under(&rules, &paths);
    let result = log.audit("--suggest").exits(0).json();
    assert_eq!([&result["events"], &result["bytes"]], [log.0.len(), log.text().len()]);
    let tuned = check_tuned(&log);
    let replay = check_replay(&rules, &paths, &log);
    let (events, settled) = (log.0.len() as u64, check_lines(&rules, &paths, &log, &result));
    let suggested = check_suggestion(&rules, &paths, &log, &result);
    let open = result["attribution"]["unsettled_rows"].as_array().unwrap().iter().map(|row| {
        let lines = Vec::from_iter(row["lines"].as_array().unwrap().iter().map(|line| line["text"].as_str().unwrap()));
        format!("\n  {} unsettled, such as {}: {}", row["events"], row["example"]["event"], lines.join(" | "))
    });
    let open: String = open.take(8).collect();
    (format!("{name}: {settled} of {events} settled\n  {replay}\n  {tuned}\n  {suggested}{open}\n"), [settled, events])
}

fn check_every_set(most_paths: usize) -> String {
    let _daemon = start_auditd();
    auditctl("-b 0");
    // The kernel would run the empty /sbin/modprobe of a set's root to find out how to run an empty file, for ever.
    fs::write("/proc/sys/kernel/modprobe", "\n").unwrap();
    let results = in_each_stage(|name, source, stage| check_set(name, source, stage, most_paths));
    let told: String = results.iter().map(|result| &*result.0).collect();
    assert!(results.iter().all(|(_, [settled, events])| *events > 300 && 100 * settled >= 99 * events), "{told}");
    told
}

/// Each set, or each folder's, as one file.
fn tools(sets: &[PathBuf]) -> Vec<(String, PathBuf)> {
    let merged = sets.iter().map(|set| {
        let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(set.file_stem().unwrap()).with_extension("rules");
        fs::write(&file, Scratch::staged_for(set).read("source.rules")).unwrap();
        file
    });
    [with_sets(merged.collect()), vec![("server".to_owned(), common::compiled("server"))]].concat()
}

#[test]
fn the_kernel_bears_out_the_lines_a_replay_and_a_suggestion() {
    run_in_guest("6.1", Clock::Real, "audit=1", || tools(&[common::EXAMPLE.into()]), || check_every_set(6));
}

#[test]
#[ignore = "needs the corpus: run scripts/test-corpus FOLDER"]
fn the_kernel_bears_them_out_under_public_sets() {
    let sets = || {
        let folder = crate::samples::shared();
        let of_corpus = ["neo23x0", "gardenlinux-stig", "vmware-stig-ubuntu2204"]
            .map(|name| folder.join(format!("corpus/{name}.rules")));
        tools(&[common::profiles(&folder), of_corpus.to_vec()].concat())
    };
    run_in_guest("6.12", Clock::Real, "audit=1 --ignored", sets, || check_every_set(60));
}

//! `audit show`, `loaded:`, `lint` and `explain` against the real kernel, auditctl, auditd and ausearch, in a guest.

mod common;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use common::auditd::{in_each_stage, log_through, start_auditd, tool, with_sets, write_for_root};
use common::inside::{auditctl, run_in_guest};
use common::{Run, Scratch, rule_files, rules_of};
use serde_json::{Value, json};
use systoll_guest::{Clock, inside};
use systoll_host::scratch::{Node, ScratchRoot};
use systoll_referee::agent::syslog::{refused_lines, with_syslog};
use systoll_referee::job::{rules_text, unlocked};
use systoll_rules::load::load;
use systoll_rules::source::Source;
use systoll_rules::target::Target;

const WATCHES_TRIED: usize = 8;

fn audit(words: &str) -> Run {
    static VERSION: OnceLock<String> = OnceLock::new();
    let version = VERSION.get_or_init(|| auditctl("-v").split_whitespace().last().unwrap().to_owned());
    let flag = if words.starts_with("show") { String::new() } else { format!("--auditctl {version}") };
    tool("systoll", &format!("audit {words} {flag}"))
}

/// By whole path, by a relative one, and by a descriptor.
fn work_on(path: &str, is_directory: bool) {
    let file = if is_directory { format!("{path}/new file") } else { path.to_owned() };
    let opened = File::options().create(true).append(true).open(&file).unwrap();
    opened.set_permissions(Permissions::from_mode(0o777)).unwrap();
    std::env::set_current_dir(Path::new(&file).parent().unwrap()).unwrap();
    let name = Path::new(&file).file_name().unwrap();
    File::open(name).unwrap();
    std::os::unix::fs::chown(name, Some(0), Some(0)).unwrap();
    if is_directory {
        fs::rename(name, "moved").unwrap();
        fs::remove_file("moved").unwrap();
    } else {
        // It is no program, so this fails once the kernel has looked at it.
        let _ = std::process::Command::new(&file).output();
    }
    std::env::set_current_dir("/").unwrap();
}

/// How many records with a key were explained, and how many of them by one line alone.
fn check_explanations(name: &str) -> [usize; 2] {
    let run = audit(&format!("explain /set.rules --records {name} --json"));
    let events = run.json()["events"].take();
    let events = events.as_array().unwrap_or_else(|| panic!("{run:#?}"));
    let wrong = events.iter().find(|event| event["agrees"] != true);
    let records_of = |event: &Value| {
        fs::read_to_string(name)
            .unwrap()
            .lines()
            .filter(|line| line.contains(event["stamp"].as_str().unwrap()))
            .collect::<Vec<_>>()
            .join("\n")
    };
    assert!(run.code == 0 && wrong.is_none(), "{name}: {wrong:#?}\n{}", wrong.map_or(run.stderr, records_of));
    let keyed: Vec<&Value> = events.iter().filter(|event| event["recorded_key"].is_string()).collect();
    for event in &keyed {
        let last_key = event["recorded_key"].as_str().unwrap().rsplit(',').next().unwrap();
        let mut lines =
            event["cases"].as_array().unwrap().iter().map(|case| case["decided_by"]["text"].as_str().unwrap());
        assert!(lines.any(|line| line.contains(last_key)), "{name}: {event:#}");
    }
    [keyed.len(), keyed.iter().filter(|event| event["decided_by"].is_object()).count()]
}

/// On its own files, as the root of this process.
fn check_set(name: &str, source: &Source, stage: &ScratchRoot) -> [usize; 2] {
    write_for_root("/set.rules", &unlocked(&rules_text(source, true)));
    let (loading, syslog) = with_syslog(|| tool("auditctl", "-R /set.rules")).unwrap();
    let complaints = syslog + &loading.stderr;
    let findings = audit("lint /set.rules --json").json()["findings"].take();
    let unloaded = findings
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["reason"].as_str().unwrap().ends_with("The line is not loaded"));
    assert_eq!(
        unloaded.map(|finding| finding["line"].as_u64().unwrap() as usize).collect::<Vec<_>>(),
        refused_lines(&complaints),
        "{name}: {complaints}"
    );

    fs::write("/shown.rules", audit("show").exits(0).stdout).unwrap();
    // What is shown gives every setting, also those that the set leaves alone.
    let found = audit("diff /set.rules /shown.rules --json").json();
    let is_left_alone = |mismatch: &Value| mismatch["kind"] == "setting" && mismatch["a"].is_null();
    let is_same = found["differences"] == json!([]) && found["doubts"] == json!([]);
    assert!(is_same && found["mismatches"].as_array().unwrap().iter().all(is_left_alone), "{name}: {found:#}");

    let before = log_through(&format!("{name}-loaded")).len();
    let set = load(source, &stage.as_target(&[source], &Target::default()), true).set;
    let watched: Vec<&str> = set
        .rules()
        .filter_map(|rule| rule.watched_path())
        .filter(|path| !path.starts_with("/etc/passwd") && !path.starts_with("/etc/group"))
        .collect();
    for path in watched.iter().step_by(watched.len() / WATCHES_TRIED + 1).filter(|path| stage.node(path).is_some()) {
        work_on(path, stage.node(path) == Some(Node::Directory));
    }
    work_on("/", true);
    let _ =
        (File::open("/missing"), std::net::TcpStream::connect("127.0.0.1:9"), rustix::system::sethostname(b"guest"));
    let log = log_through(&format!("{name}-worked"));
    auditctl("-D");
    fs::write("/raw.log", &log[before..]).unwrap();
    fs::write("/interpreted.log", tool("ausearch", "-i -if /raw.log").exits(0).stdout).unwrap();
    let [raw, interpreted] = ["/raw.log", "/interpreted.log"].map(check_explanations);
    assert_eq!(raw[0], interpreted[0], "{name}");
    raw
}

/// Returns a line of figures.
fn check_every_set() -> String {
    fs::write("/proc/thread-self/loginuid", "1000").unwrap();
    let _daemon = start_auditd();
    let counts = in_each_stage(check_set);
    let (sets, totals) = (counts.len(), [0, 1].map(|kind| counts.iter().map(|of_set| of_set[kind]).sum::<usize>()));
    let figures = format!("{sets} sets; {} records with a key, {} of them put to a single line", totals[0], totals[1]);
    assert!(totals[0] > 5 * sets && totals[1] * 10 > totals[0] * 8, "{figures}");
    figures
}

#[test]
fn our_own_sets_are_shown_linted_and_explained_as_the_real_tools_see_them() {
    let sets = || {
        with_sets(
            [common::EXAMPLE, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/loaded")]
                .iter()
                .flat_map(|folder| rule_files(folder.as_ref()))
                .collect(),
        )
    };
    run_in_guest("6.12", Clock::Real, "audit=1", sets, check_every_set);
}

#[test]
#[ignore = "needs the corpus: run scripts/test-corpus FOLDER"]
fn the_corpus_is_shown_linted_and_explained_as_the_real_tools_see_it() {
    let folder = || PathBuf::from(std::env::var_os("SYSTOLL_CORPUS").expect("run scripts/test-corpus FOLDER"));
    run_in_guest(
        "6.12",
        Clock::Real,
        "audit=1 --ignored",
        || with_sets(rule_files(&folder().join("corpus"))),
        check_every_set,
    );
}

#[test]
fn show_hides_nothing_that_a_listing_does_and_drift_is_found() {
    run_in_guest("6.1", Clock::Real, "", Vec::new, || {
        let rules = "-b 321\n-f 0\n-r 7\n--backlog_wait_time 50\n--loginuid-immutable\n-a never,exit -F path=/tmp/x -F perm=x\n\
                     -a always,exit -F arch=b64 -S mount -F exe!=/tmp/y -F filetype=dir -k a -k b\n-A always,exit -F dir=/tmp -F perm=wa -k first\n-e 1\n";
        write_for_root("/d/a.rules", rules);
        assert_eq!(audit("show --json").exits(0).json()["status"]["enabled"], 0);
        assert!(audit("diff loaded: /d").exits(1).stdout.contains("A has auditing off"));
        auditctl("-R /d/a.rules");

        let shown = audit("show").exits(0).stdout;
        assert_eq!(
            rules_of(&shown),
            [
                "-D",
                "-b 321",
                "-f 0",
                "-r 7",
                "--backlog_wait_time 50",
                "--loginuid-immutable",
                "-a always,exit -F dir=/tmp -F perm=wa -S all -k first",
                "-a never,exit -F path=/tmp/x -F perm=x -S all",
                "-a always,exit -F arch=b64 -F exe!=/tmp/y -F filetype=dir -S mount -k a -k b",
                "-e 1"
            ]
        );
        audit("diff loaded: /d").exits(0);
        ["tune loaded:", "cost loaded:", "lint loaded: --allow one-abi,small-backlog,way-around,busy-rule"]
            .iter()
            .for_each(|words| drop(audit(words).exits(0)));
        let explained = audit("explain loaded: --syscall unlink --path /tmp/z --json").exits(0).json();
        let line = &explained["events"][0]["decided_by"];
        assert_eq!(line["text"], shown.lines().nth(line["line"].as_u64().unwrap() as usize - 1).unwrap());

        fs::write("/listing", auditctl("-l")).unwrap();
        let from_listing = audit("diff /listing loaded:").exits(1);
        assert!(
            from_listing.stderr.contains("output of `auditctl -l`") && from_listing.stdout.contains("-w /tmp/x -p x"),
            "{from_listing:#?}"
        );

        write_for_root("/shown.rules", &shown);
        auditctl("-R /shown.rules");
        assert_eq!(rules_of(&audit("show").stdout), rules_of(&shown));
        auditctl("-a always,exit -F arch=b64 -S swapon -k by-hand");
        let drift = audit("diff loaded: /d --json").exits(1).json();
        assert_eq!(drift["differences"][0]["a"]["key"], "by-hand");

        let mut odd = inside::tool(inside::TOOLS.as_ref(), "auditctl");
        common::run(odd.args(["-w", "/tmp/a\n-D"]), b"").exits(0);
        assert_eq!(audit("show --json").exits(3).json()["left_out"], json!(1));
        assert!(audit("diff loaded: /d").exits(2).stderr.contains("cannot be written as text"));
    });
}

#[test]
fn without_root_the_loaded_rules_are_refused_in_words() {
    let scratch = Scratch::new();
    for words in ["audit show", "audit lint loaded:"] {
        assert!(scratch.without_root(&scratch.plain_command(words)).exits(2).stderr.contains("takes root"));
    }
}

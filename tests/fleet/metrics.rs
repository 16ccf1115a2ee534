//! `metrics`, against the real promtool and node_exporter, and against a real kernel's audit state in a guest.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;
use systoll_guest::Clock;
use systoll_linux::child::TiedChild;

use crate::common::auditd::write_for_root;
use crate::common::inside::{auditctl, run_in_guest, systoll};
use crate::common::{Scratch, stored};
use crate::{assert_has, shell, unpacked};

const QUICK: &str = "getpid --processes 2 --time 0.01";

fn value(text: &str, series: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(&format!("systoll_{series} "))).map(|value| value.parse().unwrap())
}

fn promtool(scratch: &Scratch, words: &str) -> String {
    shell(scratch, &format!("{:?} {words} 2>&1", unpacked("prometheus/usr/bin/promtool"))).exits(0).stdout
}

/// By both of Prometheus's parsers. The one for OpenMetrics is reached by an import, which wants timestamps.
fn check_format(text: &str) {
    let scratch = Scratch::new();
    scratch.write("plain", text);
    assert_eq!(promtool(&scratch, "check metrics <plain"), "");
    let stamped = text.lines().map(|line| format!("{line}{}\n", if line.starts_with('#') { "" } else { " 1" }));
    scratch.write("stamped", stamped.collect::<String>());
    assert_has(promtool(&scratch, "tsdb create-blocks-from openmetrics stamped blocks"), "NUM SERIES");
}

fn scrape(scratch: &Scratch) -> String {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut exporter = Command::new(unpacked("prometheus/usr/bin/prometheus-node-exporter"));
    exporter.args(["--collector.disable-defaults", "--collector.textfile", "--collector.textfile.directory=."]);
    exporter.arg(format!("--web.listen-address={address}")).current_dir(scratch.path("")).stderr(Stdio::null());
    let (_exporter, start) = (TiedChild::spawn(&mut exporter).unwrap(), Instant::now());
    let mut stream = loop {
        match TcpStream::connect(address) {
            Ok(stream) => break stream,
            Err(error) => assert!(start.elapsed() < Duration::from_secs(60), "node_exporter: {error}"),
        }
        std::thread::sleep(Duration::from_millis(20));
    };
    let mut page = String::new();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut page)).unwrap();
    page
}

#[test]
fn node_exporter_serves_the_latency_and_a_label_stays_text() {
    let scratch = Scratch::new();
    let timed = scratch.systoll(&format!("metrics {QUICK} -o systoll.prom --json")).exits(0).json();
    let quiet_ns = timed["latency"]["probes"][0]["quiet_ns"].as_f64().unwrap();
    let served = value(&scrape(&scratch), "latency_seconds{probe=\"getpid\"}").unwrap();
    assert!(quiet_ns > 0.0 && (served * 1e9 - quiet_ns).abs() < 0.01, "{served} {quiet_ns}");

    let mut run = stored("bench-1.json");
    run["results"][0]["probe"] = json!("a\"} 1\nforged{b=\"\\\u{1b}\r");
    run["results"][0]["quiet_ns"] = json!(123.45);
    scratch.write("bench.json", run.to_string());
    assert_eq!(scratch.systoll("metrics --bench bench.json -o systoll.prom").exits(0).stdout, "");
    check_format(&scratch.read("systoll.prom"));
    let page = scrape(&scratch);
    assert_has(&page, "\nnode_textfile_scrape_error 0\n");
    assert_eq!(
        value(&page, "latency_seconds{probe=\"a\\\"} 1\\nforged{b=\\\"\\\\\u{fffd}\u{fffd}\"}"),
        Some(123.45e-9)
    );

    run["results"] = json!([run["results"][0], run["results"][0]]);
    scratch.write("bench.json", run.to_string());
    assert_has(&scratch.systoll("metrics --bench bench.json").exits(2).stderr, "a probe twice");
    run["method"] = json!("counted");
    scratch.write("bench.json", run.to_string());
    assert_has(&scratch.systoll("metrics --bench bench.json").exits(2).stderr, "under emulation");
    assert_has(&scratch.systoll("metrics getpid --no-latency").exits(2).stderr, "cannot be used with");
}

#[test]
fn what_cannot_be_read_is_left_out_and_not_called_zero() {
    let scratch = Scratch::new();
    let run = scratch.without_root(&scratch.plain_command(&format!("metrics {QUICK}"))).exits(0);
    check_format(&run.stdout);
    assert_has(&run.stderr, "takes root");
    let known = ["latency", "audit", "drift"].map(|part| value(&run.stdout, &format!("part_known{{part=\"{part}\"}}")));
    assert_eq!(known, [1.0, 0.0, 0.0].map(Some));
    assert!(!run.stdout.contains("systoll_audit_"), "{}", run.stdout);
}

#[test]
fn the_file_is_replaced_whole_and_never_through_a_link() {
    let scratch = Scratch::new();
    let write = || shell(&scratch, "umask 077; $SYSTOLL metrics --no-latency -o root/m.prom");
    let file = || scratch.path("root/m.prom").metadata().unwrap();
    write().exits(0);
    let first = file();
    shell(&scratch, "ln root/m.prom first; chmod 640 first").exits(0);
    write().exits(0);
    assert_eq!([first.mode() & 0o777, file().mode() & 0o777], [0o644, 0o640]);
    assert!(file().ino() != first.ino() && fs::read_dir(scratch.path("root")).unwrap().count() == 1);

    scratch.write("victim", "precious");
    fs::remove_file(scratch.path("root/m.prom")).unwrap();
    symlink("../victim", scratch.path("root/m.prom")).unwrap();
    assert_has(&write().exits(2).stderr, "symbolic link");
    assert_eq!(scratch.read("victim"), "precious");
}

/// Gives metrics that have every family.
fn follow_the_kernel() -> String {
    const FILE: &str = "/etc/audit/rules.d/site.rules";
    const RULES: &str = "-D\n-i\n-w /tmp -p wa -k tmp\n-w /absent/file -p wa -k absent\n-w /etc/absent -p wa -k later\n\
        -a always,exit -F arch=b64 -S sethostname -k name\n-a always,exclude -F msgtype=CWD\n-e 1\n";
    const AGENT: &str = "-a always,exit -F arch=b64 -S swapon -k agent";
    #[track_caller]
    fn expect(wanted: &[(&str, Option<u32>)]) {
        let run = systoll("metrics --no-latency").exits(0);
        for (series, wanted) in wanted {
            assert_eq!(value(&run.stdout, series), wanted.map(f64::from), "{series}: {run:#?}");
        }
    }
    let [lost, gained] = ["lost", "gained"].map(|change| format!("audit_drift_differences{{change=\"{change}\"}}"));
    expect(&[("audit_rules", Some(0)), ("audit_lost_records", Some(0)), ("audit_drift", None)]);

    fs::create_dir_all("/usr/sbin").unwrap();
    symlink("/tools/auditctl/program", "/usr/sbin/auditctl").unwrap();
    write_for_root(FILE, RULES);
    auditctl(&format!("-R {FILE}"));
    expect(&[("audit_rules", Some(4)), ("audit_exit_list_entries", Some(2)), ("audit_drift", Some(0))]);
    auditctl("-d always,exit -F arch=b64 -S sethostname -k name");
    expect(&[("audit_rules", Some(3)), ("audit_drift", Some(1)), (&lost, Some(1)), (&gained, Some(0))]);

    // What a bundle's approval allows is no drift: other rules that log the same, wide guards, and an agent's rules.
    write_for_root("/agent.rules", AGENT);
    systoll("audit tune --guard wide --foreign /agent.rules --bundle /b").exits(0);
    systoll("audit apply /b --yes").exits(0);
    auditctl(AGENT);
    expect(&[("audit_drift", Some(0)), ("bundle_attested", Some(1)), ("bundle_loads_at_boot", Some(0))]);
    auditctl("-A always,exit -F arch=b64 -S swapoff -k stray");

    auditctl("-f 0");
    auditctl("-r 1");
    (0..5).for_each(|_| drop(auditctl("-m over-the-limit")));
    let status = auditctl("-s");
    let lost_records: f64 = status.lines().find_map(|line| line.strip_prefix("lost ")).unwrap().parse().unwrap();
    let text = systoll(&format!("metrics {QUICK}")).exits(0).stdout;
    assert!(lost_records > 0.0 && value(&text, "audit_lost_records") == Some(lost_records), "{status}{text}");
    assert_eq!([value(&text, &gained), value(&text, "bundle_attested")], [Some(1.0), Some(0.0)], "{text}");

    // A folder's link that is not root's is taken for planted.
    symlink("/usr", "/etc/planted").unwrap();
    std::os::unix::fs::lchown("/etc/planted", Some(1000), None).unwrap();
    assert_has(&systoll("metrics --no-latency -o /etc/planted/m.prom").exits(2).stderr, "link of user 1000");
    text
}

#[test]
fn rule_counts_drift_and_lost_records_follow_a_real_kernel() {
    if systoll_guest::inside::is_guest("test") || std::env::var_os("SYSTOLL_RELAY").is_some() {
        return run_in_guest("6.12", Clock::Real, "", Vec::new, follow_the_kernel);
    }
    // The guest's answer is printed, so a second run of this test relays it.
    let name = std::thread::current().name().unwrap().to_owned();
    let mut again = Command::new(std::env::current_exe().unwrap());
    let printed = crate::common::run(again.env("SYSTOLL_RELAY", "").args([&name, "--nocapture"]), b"").exits(0).stdout;
    let text = &printed[printed.find("# HELP").unwrap()..printed.find("# EOF\n").unwrap() + "# EOF\n".len()];
    check_format(text);

    // The alerts and the manual speak of these very metrics.
    let (alerts, manual) = (include_str!("../../fleet/alerts.yml"), include_str!("../../docs/reference.md"));
    let named = alerts.split([' ', '(', '[', '{']).filter(|word| word.starts_with("systoll_"));
    named.for_each(|name| assert_has(text, &format!("# TYPE {name} ")));
    let families = text.lines().filter_map(|line| line.strip_prefix("# TYPE systoll_")?.strip_suffix(" gauge"));
    families.for_each(|name| assert_has(manual, &format!("`{name}")));
    assert_has(promtool(&Scratch::new(), "check rules $PROJECT/fleet/alerts.yml"), "SUCCESS");
}

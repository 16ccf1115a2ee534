//! The timing trial and the audit client, against a real kernel. Each test boots a guest whose init is this very
//! test program, and runs there, so that nothing here touches the audit state of the machine that runs the tests.

mod common;

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use common::inside::{auditctl, command, run_in_guest, systoll};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use systoll_guest::Clock;
use systoll_host::loaded::Loaded;
use systoll_linux::audit::{Client, Setting};
use systoll_rules::rule::{List, Rule};
use systoll_rules::wire;

const RULES: &str = "-D\n-f 2\n-a always,exit -S all -F uid=0 -k everything\n-w /etc/shadow -p wa\n-w /srv/tree/ -p wa\n\
                     -a always,task\n-a never,exclude -F msgtype=AVC\n-a always,exit -S all -F exe=/usr/bin/x\n-e 2\n";
/// Long enough never to end by itself.
const ENDLESS: &str = "audit cost --live --yes --loads 1000 /tmp/rules";

fn in_guest(kernel: &str, clock: Clock, test: fn()) {
    run_in_guest(kernel, clock, "", Vec::new, || {
        fs::write("/tmp/rules", RULES).unwrap();
        test();
    });
}

fn loaded_rules() -> Vec<Rule> {
    Loaded::read().unwrap().rules().unwrap()
}

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(
            start.elapsed().as_secs() < 120,
            "it never came true that {what}: {}{}",
            auditctl("-s"),
            auditctl("-l")
        );
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// The live processes whose name starts so.
fn processes(name: &str) -> Vec<Pid> {
    let is_named =
        |pid: &i32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|command| command.starts_with(name.as_bytes()));
    let all = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.unwrap().file_name().to_str()?.parse().ok());
    all.filter(is_named).filter_map(Pid::from_raw).collect()
}

/// A trial that has got as far as the user's own rules.
fn running_trial() -> Child {
    let trial = command(ENDLESS).process_group(0).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the trial loads the set", || {
        loaded_rules().iter().any(|rule| rule.key.as_deref() == Some("everything"))
    });
    trial
}

fn complaint_of(trial: Child) -> String {
    let ended = trial.wait_with_output().unwrap();
    assert_eq!(ended.status.code(), Some(2));
    String::from_utf8(ended.stderr).unwrap()
}

/// By the real auditctl's word.
#[track_caller]
fn assert_restored() {
    wait_until("the helpers end", || processes("audit-watchdog").is_empty() && processes("systoll-probe").is_empty());
    assert_eq!(auditctl("-l"), "No rules\n");
    assert!(auditctl("-s").starts_with("enabled 0\nfailure 1\npid 0\n"), "{}", auditctl("-s"));
    assert_eq!(fs::read_dir("/tmp").unwrap().count(), 1);
    assert_eq!(fs::read_to_string("/proc/mounts").unwrap().matches("systoll").count(), 0);
}

/// The types of the records that the kernel has written. Without a daemon they go to its own log.
fn record_types() -> Vec<u32> {
    use std::io::Read;
    use std::os::unix::fs::OpenOptionsExt;
    let mut log = fs::File::options()
        .read(true)
        .custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32)
        .open("/dev/kmsg")
        .unwrap();
    let mut buffer = [0; 8192];
    let lines = std::iter::from_fn(|| {
        log.read(&mut buffer).ok().map(|length| String::from_utf8_lossy(&buffer[..length]).into_owned())
    });
    lines.filter_map(|line| line.split_once("audit: type=")?.1.split(' ').next()?.parse().ok()).collect()
}

#[test]
fn the_audit_state_comes_back_however_a_trial_ends() {
    in_guest("6.12", Clock::Real, || {
        let asked = systoll("audit cost --live /tmp/rules").exits(2);
        assert!(asked.stderr.contains("can never be audited") && asked.stderr.contains("--yes"), "{asked:?}");
        assert_eq!(systoll("audit cost --live --dry-run --json /tmp/rules").exits(0).json()["live"]["mode"], "dry-run");
        let whole = systoll("audit cost --live --yes --loads 2 --calls getpid /tmp/rules").exits(0);
        assert!(whole.stderr.contains("without its task rules"), "{whole:?}");
        assert_restored();

        for signal in [Signal::INT, Signal::TERM, Signal::ABORT, Signal::KILL] {
            let mut trial = running_trial();
            kill_process_group(Pid::from_child(&trial), signal).unwrap();
            assert!(!trial.wait().unwrap().success());
            assert_restored();
        }
        for helper in ["audit-watchdog", "systoll-probe"] {
            let trial = running_trial();
            // Probes come and go, so one may have ended already, and another may take its place.
            wait_until("the trial notices", || {
                for pid in processes(helper) {
                    let _ = kill_process(pid, Signal::KILL);
                }
                processes("/tools/systoll").is_empty()
            });
            assert!(complaint_of(trial).contains(&format!("{helper} ended early")));
            assert_restored();
        }

        let trial = running_trial();
        assert!(systoll(ENDLESS).exits(2).stderr.contains("another timing trial"));
        kill_process(Pid::from_child(&trial), Signal::STOP).unwrap();
        wait_until("the watchdog gives up on a stopped trial", || loaded_rules().is_empty());
        kill_process(Pid::from_child(&trial), Signal::CONT).unwrap();
        assert!(complaint_of(trial).contains("was stopped"));
        assert_restored();

        // With both dead nobody is left to tidy up, so the next trial does.
        let mut trial = running_trial();
        let both = [Pid::from_child(&trial), processes("audit-watchdog")[0]];
        [Signal::STOP, Signal::KILL]
            .iter()
            .for_each(|signal| both.iter().for_each(|pid| kill_process(*pid, *signal).unwrap()));
        trial.wait().unwrap();
        wait_until("the watchdog is gone", || processes("audit-watchdog").is_empty());
        assert!(loaded_rules().iter().any(|rule| rule.list == List::Task));
        assert!(
            systoll("audit cost --live --yes --loads 2 --calls getpid /tmp/rules")
                .exits(0)
                .stderr
                .contains("left its rules")
        );
        assert_restored();
        assert!(!record_types().iter().any(|kind| (1300..1400).contains(kind)), "{:?}", record_types());
    });
}

#[test]
fn a_trial_logs_nobody_and_yields_to_whoever_comes_to_use_audit() {
    in_guest("6.1", Clock::Real, || {
        // Once audit has been on, a new process has a context, and the set's rule for all of root's calls applies to it.
        auditctl("-e 1");
        assert!(
            systoll("audit cost --live --json --calls getpid /tmp/rules").exits(0).json()["live"]["reason"]
                == "it is enabled"
        );
        auditctl("-e 0");
        let (before, older) = (record_types().len(), std::thread::Builder::new());
        assert!(record_types().contains(&1305), "records cannot be seen here");
        let (stop, stopped) = std::sync::mpsc::channel::<()>();
        let older = older.spawn(move || while stopped.recv_timeout(Duration::from_millis(20)).is_err() {}).unwrap();
        let mut trial = running_trial();
        let on_plain_lists = loaded_rules().into_iter().filter(|rule| rule.list != List::Exit).count();
        std::thread::sleep(Duration::from_secs(1));
        trial.kill().unwrap();
        trial.wait().unwrap();
        assert_restored();
        assert_eq!((on_plain_lists, record_types().len()), (2, before));
        assert_eq!(Loaded::read().unwrap().status.lost, 0);
        stop.send(()).unwrap();
        older.join().unwrap();

        let trial = running_trial();
        auditctl("-a always,exit -F arch=b64 -S mount");
        assert!(complaint_of(trial).contains("audit came into use"));
        assert_eq!(auditctl("-l"), "-a always,exit -F arch=b64 -S mount\n");
        assert!(auditctl("-s").starts_with("enabled 1"));
        auditctl("-D");
        auditctl("-e 0");

        // With the command stopped, the watchdog changes no rule until it sees that someone else does.
        fs::write("/theirs", "-D\n-a always,exit -F arch=b64 -S mount\n").unwrap();
        fs::write(
            "/tmp/rules",
            RULES.to_owned().replace("-e 2\n", "")
                + &(1..80).map(|id| format!("-a always,exit -S all -F uid={id}\n")).collect::<String>(),
        )
        .unwrap();
        let trial = running_trial();
        kill_process(Pid::from_child(&trial), Signal::STOP).unwrap();
        wait_until("the set is loaded whole", || loaded_rules().len() == 85);
        auditctl("-R /theirs");
        kill_process(Pid::from_child(&trial), Signal::CONT).unwrap();
        assert!(complaint_of(trial).contains("load them again"));
        assert_eq!(auditctl("-l"), "-a always,exit -F arch=b64 -S mount\n");
        auditctl("-D");
        auditctl("-e 0");

        let trial = running_trial();
        let _daemon = Client::open().unwrap().into_daemon().unwrap();
        assert!(complaint_of(trial).contains("its daemon is process 1"));
        assert_eq!(auditctl("-l"), "No rules\n");
        assert!(auditctl("-s").starts_with("enabled 1\nfailure 1\npid 1\n"));
    });
}

#[test]
fn where_audit_is_in_use_nothing_changes_and_no_loop_is_logged() {
    in_guest("6.12", Clock::Instructions, || {
        for index in 0..20 {
            fs::create_dir(format!("/d{index}")).unwrap();
            auditctl(&format!("-w /d{index} -p wa"));
        }
        auditctl("-w /tmp -p r -k reads");
        auditctl("-a always,exit -F arch=b64 -S futex");
        fs::copy("/tmp/rules", "/rules").unwrap();
        let daemon = Client::open().unwrap().into_daemon().unwrap();
        Client::open().unwrap().set(Setting::Enabled, 1).unwrap();
        let before = (auditctl("-l"), auditctl("-s").lines().take(3).collect::<String>());

        let result = systoll("audit cost --live --json --calibrate /calibration /rules").exits(0).json();
        assert_eq!(
            (&result["live"]["mode"], &result["calibration"]["basis"]),
            (&"in-use".into(), &"loaded-rules".into())
        );
        let timed = |call: usize| result["live"]["loaded"]["calls"][call]["timed_ns"].as_f64();
        assert!(timed(0).unwrap() > 2000.0 && timed(1).is_none() && timed(5).is_none(), "{result:#}");
        assert!(
            systoll("audit cost /rules --keep-going --calibration /calibration")
                .exits(0)
                .stdout
                .contains("roughly calibrated")
        );
        let bench = systoll("bench getpid futex open+close --time 0.001 --processes 2 --json").exits(0).json();
        assert_eq!(
            (bench["skipped"].as_array().unwrap().len(), &bench["fingerprint"]["audit"]["rules"]),
            (2, &22.into())
        );

        let mut records = Vec::new();
        std::thread::sleep(Duration::from_millis(200));
        daemon.collect(&mut records).unwrap();
        let of_probes = |records: &[(u16, String)]| {
            records.iter().filter(|record| record.1.contains("comm=\"systoll-probe\"")).count()
        };
        // Each process of stat makes its file in /tmp, once.
        assert_eq!(of_probes(&records), 17, "{records:?}");
        assert_eq!((auditctl("-l"), auditctl("-s").lines().take(3).collect::<String>()), before);
        systoll("bench futex --allow-logged --time 0.0001 --processes 2").exits(0);
        daemon.collect(&mut records).unwrap();
        assert!(of_probes(&records) > 30);

        // Who may not read the rules finds out by trying.
        let mut as_nobody = command("bench getpid futex --time 0.001 --processes 2 --json");
        let bench = common::run(as_nobody.uid(65534).gid(65534), b"").exits(0).json();
        assert_eq!((&bench["results"][0]["probe"], &bench["skipped"][0]["probe"]), (&"getpid".into(), &"futex".into()));
        auditctl("-D");
        auditctl("-a never,exit -S all -F exe=/tools/systoll/program");
        auditctl("-a always,exit -F arch=b64 -S execve");
        assert!(systoll("bench exec").exits(2).stderr.contains("may log it"));
    });
}

#[test]
fn our_client_sends_the_kernel_what_auditctl_sends() {
    in_guest("6.1", Clock::Real, || {
        let text = include_str!("data/every-field.rules");
        fs::write("/tmp/rules", text).unwrap();
        let source = systoll_rules::source::Source::from_text("t", text).unwrap();
        let like = systoll_rules::target::Target { auditctl: "3.0.9".parse().ok(), ..Default::default() };
        let stage = systoll_host::scratch::ScratchRoot::for_sources(&[&source], &like);
        fs::create_dir_all("/srv/tree").unwrap();
        let load = systoll_rules::load::load(&source, &stage.as_target(&[&source], &like), false);
        assert!(load.refusals.is_empty(), "{:?}", load.refusals);

        auditctl("-R /tmp/rules");
        let theirs = (auditctl("-l"), loaded_rules());
        assert_eq!(theirs.1.len(), load.set.entries.len());
        load.set.rules().for_each(|rule| assert!(theirs.1.contains(rule), "{rule:?} is not in {:#?}", theirs.1));
        auditctl("-D");
        load.set.rules().for_each(|rule| Client::open().unwrap().add_rule(&wire::encode(rule).unwrap()).unwrap());
        assert_eq!((auditctl("-l"), loaded_rules()), theirs);
    });
}

/// `scripts/test --all` runs these.
mod slow {
    use super::*;

    /// The guest's clock counts instructions here, so what is "timed" repeats, and can be held against the model's count.
    #[test]
    fn a_trial_finds_what_the_rules_cost_and_what_tuning_saves() {
        in_guest("6.12", Clock::Instructions, || {
            let watches = (0..20).map(|index| format!("-w /srv/d{index}/ -p wa -k k{index}\n"));
            fs::write("/tmp/rules", watches.collect::<String>()).unwrap();
            (0..20).for_each(|index| fs::create_dir_all(format!("/srv/d{index}")).unwrap());
            let tuned =
                systoll("audit tune /tmp/rules --measure --yes --loads 2 --calls getpid,read --json").exits(0).json();
            let figure = |set: &str, name: &str| tuned[set]["calls"][0][name].as_f64().unwrap();
            let ratio = figure("before", "timed_rule_ns") / figure("before", "modelled_instructions");
            assert!((0.7..1.4).contains(&ratio) && figure("after", "timed_rule_ns") < 150.0, "{tuned:#}");
            let floor = &tuned["live"]["floor"][0];
            assert!(floor["timed_ns"].as_f64().unwrap() > 1.5 * floor["unaudited_ns"].as_f64().unwrap(), "{floor}");
            assert_eq!(tuned["after"]["calls"][0]["versus_first"]["verdict"], "faster");
            assert_restored();
        });
    }
}

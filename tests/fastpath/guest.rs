//! The module and the command on Debian's kernels.

use std::ffi::CString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::mount::{MountFlags, mount};
use serde_json::json;
use systoll_guest::{Clock, inside};

use crate::Built;
use crate::building::build_with_renamed;
use crate::common::auditd::{log_through, start_auditd, tool, with_sets};
use crate::common::inside::{auditctl, run_in_guest, systoll};
use crate::common::{self, Scratch, run, wait_until};

const ON: &str = "fastpath on --yes --module /tools/module/program";

fn kept(name: &str, from: &Path) -> (String, PathBuf) {
    let test = std::thread::current().name().unwrap().replace(':', "-");
    let to = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{test}-{name}"));
    fs::copy(from, &to).unwrap();
    (name.to_owned(), to)
}

fn tools(built: &Built) -> Vec<(String, PathBuf)> {
    [with_sets(Vec::new()), vec![kept("module", &built.module), ("actor".to_owned(), common::compiled("actor"))]]
        .concat()
}

fn state() -> String {
    systoll("fastpath --json").exits(0).json()["state"].as_str().unwrap().to_owned()
}

fn taint() -> u32 {
    fs::read_to_string("/proc/sys/kernel/tainted").unwrap().trim().parse().unwrap()
}

/// A rule fires from the moment that it is added, and the module goes on and off under locked rules.
fn goes_on_and_off() {
    let _daemon = start_auditd();
    auditctl("-b 8192");
    auditctl("-a always,exit -F arch=b64 -S mount -k mounts");
    assert!(systoll(&format!("{ON} --dry-run")).exits(0).stdout.contains("TAINTS"));
    assert!(systoll(&ON.replace("--yes", "")).exits(2).stderr.contains("pass --yes"));
    assert!(systoll("fastpath on --yes").exits(2).stderr.contains("no module has been built"));
    assert!(systoll(&ON.replace("module/", "actor/")).exits(2).stderr.contains("is not the fast path's module"));
    assert_eq!((state(), taint()), ("off".to_owned(), 0));

    assert!(systoll(ON).exits(0).stderr.contains("vendor"));
    assert_eq!(systoll(&format!("{ON} --json")).exits(0).json()["changed"], false);
    assert_eq!(fs::read_to_string("/sys/module/systoll_fastpath/parameters/index").unwrap(), "current\n");
    auditctl("-a always,exit -F arch=b64 -S getpid -F uid=5 -k late");
    tool("actor", "files").exits(0);
    assert!(systoll("metrics --no-latency").exits(0).stdout.contains("systoll_fastpath_info{state=\"on\"} 1"));
    assert!(systoll("").exits(0).stdout.contains("with the fast path"));
    let price = systoll("bill --json -- /tools/actor/program files").exits(0).json()["price"].take();
    assert!(price["has_fastpath"] == true && price["fastpath_saves_ns_per_second"].is_number(), "{price}");

    auditctl("-e 2");
    for (words, due) in
        [("fastpath off --dry-run", "on"), ("fastpath off --yes", "off"), (ON, "on"), ("fastpath off --yes", "off")]
    {
        systoll(words).exits(0);
        assert_eq!(state(), due, "{words}");
    }
    assert!(!Path::new("/sys/module/systoll_fastpath").exists());
    let log = log_through("done");
    let counts =
        ["op=systoll-fastpath-on", "op=systoll-fastpath-off", "res=failed"].map(|words| log.matches(words).count());
    assert_eq!(counts, [2, 2, 0]);
    assert_eq!(log.lines().filter(|line| line.starts_with("type=SYSCALL") && line.contains("key=\"late\"")).count(), 2);
    // Live-patched, out of tree and unsigned, and no warning.
    assert_eq!(taint(), 1 << 15 | 1 << 12 | 1 << 13);
}

#[test]
fn it_goes_on_and_off_on_linux_6_12() {
    run_in_guest("6.12", Clock::Real, "audit=1", || tools(&Built::for_series("6.12")), goes_on_and_off);
}

#[test]
fn it_goes_on_and_off_on_linux_6_1() {
    run_in_guest("6.1", Clock::Real, "audit=1", || tools(&Built::for_series("6.1")), goes_on_and_off);
}

fn tools_for_refusals() -> Vec<(String, PathBuf)> {
    let (built, scratch) = (Built::for_series("6.12"), Scratch::new());
    build_with_renamed(&built, "tcp_congestion_ops", &scratch).exits(0);
    scratch.write("other.c", include_str!("../data/other-patch.c"));
    scratch.write("Kbuild", "obj-m := other.o\n");
    let mut make = Command::new("make");
    make.arg("-C").arg(built.headers()).arg(format!("M={}", scratch.path("").display()));
    run(make.args(["CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"]), b"").exits(0);
    let others = [
        ("stranger", scratch.path("module.ko")),
        ("other", scratch.path("other.ko")),
        ("older", Built::for_series("6.1").module),
    ];
    [tools(&built), others.map(|(name, file)| kept(name, &file)).to_vec()].concat()
}

/// Somebody else's live patch is in force while the work is done.
fn with_other_patch(parameters: &str, work: impl FnOnce()) {
    rustix::system::finit_module(File::open("/tools/other/program").unwrap(), &CString::new(parameters).unwrap(), 0)
        .unwrap();
    wait_until("the other patch is on", || fs::read("/sys/kernel/livepatch/other/transition").unwrap() == b"0\n");
    work();
    fs::write("/sys/kernel/livepatch/other/enabled", "0").unwrap();
    wait_until("the other patch is gone", || rustix::system::delete_module(c"other", 0).is_ok());
}

#[test]
fn it_refuses_another_kernel_and_another_patch_and_undoes_a_stall() {
    run_in_guest("6.12", Clock::Real, "audit=1", tools_for_refusals, || {
        let _daemon = start_auditd();
        let refuses = |words: &str, cause: &str| {
            let error = systoll(words).exits(2).stderr;
            assert!(error.contains(cause) && !Path::new("/sys/module/systoll_fastpath").exists(), "{error}");
        };
        refuses(&ON.replace("module/", "older/"), "is built for Linux 6.1.");
        refuses(&ON.replace("module/", "stranger/"), "built for another kernel");
        mount("none", "/sys/kernel/tracing", "tracefs", MountFlags::empty(), None).unwrap();
        fs::write("/sys/kernel/tracing/set_ftrace_filter", "__audit_syscall_exit").unwrap();
        fs::write("/sys/kernel/tracing/current_tracer", "function").unwrap();
        refuses(ON, "patched or traced");
        fs::write("/sys/kernel/tracing/current_tracer", "nop").unwrap();
        with_other_patch("function=audit_log_session_info", || {
            refuses(ON, "other has replaced audit_log_session_info");
            let by_hand = systoll_linux::livepatch::load(&File::open("/tools/module/program").unwrap());
            assert_eq!(by_hand.unwrap_err().kind(), std::io::ErrorKind::ResourceBusy);
        });

        // A logged call sleeps in the function that is to be patched, and later below the module's own.
        auditctl("-a always,exit -F arch=b64 -S kill -F uid=0 -F pid!=1 -k slow");
        with_other_patch("function=get_cmdline", || {
            let hold = |value: &str| fs::write("/sys/module/other/parameters/hold", value).unwrap();
            let sleeper = || {
                hold("1");
                let actor = inside::tool(inside::TOOLS.as_ref(), "actor").arg("files").spawn().unwrap();
                let stack = format!("/proc/{}/stack", actor.id());
                wait_until("the actor is held", || fs::read_to_string(&stack).unwrap().contains("[other]"));
                actor
            };
            let mut first = sleeper();
            refuses(&format!("{ON} --timeout 1s"), "stalled on these tasks: program");
            let mut waiting = crate::common::inside::command(ON).spawn().unwrap();
            wait_until("the transition starts", || Path::new("/sys/kernel/livepatch/systoll_fastpath").exists());
            rustix::process::kill_process(rustix::process::Pid::from_child(&waiting), rustix::process::Signal::INT)
                .unwrap();
            assert_eq!((waiting.wait().unwrap().code(), state()), (Some(2), "off".to_owned()));
            hold("0");
            first.wait().unwrap();
            systoll(ON).exits(0);
            let mut second = sleeper();
            assert!(systoll("fastpath off --yes --timeout 1s").exits(2).stderr.contains("still turning off"));
            assert_eq!(state(), "turning-off");
            hold("0");
            systoll("fastpath off --yes").exits(0);
            second.wait().unwrap();
        });

        systoll(ON).exits(0);
        with_other_patch("function=get_cmdline replace=1", || {
            let overview = systoll("--json").exits(0).json();
            assert_eq!(
                json!([state(), overview["fingerprint"]["fastpath"], overview["next"]["command"]]),
                json!(["replaced", "replaced", "systoll fastpath"])
            );
            systoll(ON).exits(0);
            assert_eq!(state(), "on");
        });
        assert!(
            log_through("done").contains("op=systoll-fastpath-on version=0.1.0 res=failed") && taint() & 1 << 9 == 0
        );
    });
}

#[test]
fn an_unsigned_module_is_not_offered_to_a_kernel_that_wants_a_signature() {
    run_in_guest(
        "6.12",
        Clock::Real,
        "module.sig_enforce=1",
        || tools(&Built::for_series("6.12")),
        || {
            assert!(systoll(ON).exits(2).stderr.contains("--sign-key"));
            assert_eq!(taint(), 0);
        },
    );
}

/// `scripts/check-kernel` does this for many more sets.
fn logs_the_same_and_costs_less(series: &str) {
    let (built, scratch) = (Built::for_series(series), Scratch::staged_for(common::EXAMPLE.as_ref()));
    let flags = format!("--kernel-image {} --fastpath {} --json", built.kernel.display(), built.module.display());
    let counts =
        scratch.audit(&format!("cost source.rules --guest {flags}")).exits(0).json()["sets"][0]["calls"].take();
    assert!(counts[0]["counted_instructions"].as_f64() < Some(750.0), "{counts:#}");
    let corners = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/kernel/data/corners");
    let rules: String =
        common::rule_files(corners.as_ref()).iter().take(1).map(|file| fs::read_to_string(file).unwrap()).collect();
    scratch.write("corner.rules", rules);
    assert_eq!(scratch.audit(&format!("verify corner.rules --keep-going {flags}")).exits(0).json()["verdict"], "same");
}

#[test]
fn the_kernel_logs_the_same_with_it_and_a_call_costs_less() {
    logs_the_same_and_costs_less("6.12");
}

/// `scripts/test --all` runs these.
mod slow {
    #[test]
    fn so_it_is_on_linux_6_1_and_7_3() {
        ["6.1", "7.3"].into_iter().for_each(super::logs_the_same_and_costs_less);
    }
}

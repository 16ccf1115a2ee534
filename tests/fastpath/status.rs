//! What `fastpath` says of a copy of a machine's `/sys`.

use serde_json::{Value, json};

use crate::common::Scratch;

const OWN: &str = "sys/kernel/livepatch/systoll_fastpath";

/// Each file as `path=text`.
fn machine(files: &[&str]) -> Scratch {
    let scratch = Scratch::with(&["/sys/kernel/livepatch/", "/sys/kernel/btf/vmlinux", "/etc/passwd"]);
    let usual = [
        "proc/sys/kernel/osrelease=6.12.9-amd64",
        "proc/sys/kernel/arch=x86_64",
        "etc/audit/rules.d/a.rules=-w /etc -p wa",
    ];
    for (path, text) in usual.iter().chain(files).map(|file| file.split_once('=').unwrap()) {
        scratch.write(&format!("root/{}", path.replace("OWN", OWN)), format!("{text}\n"));
    }
    scratch
}

fn status(files: &[&str]) -> Value {
    machine(files).systoll("fastpath --root root --json").exits(0).json()
}

#[test]
fn each_state_is_told() {
    let (loaded, later) =
        ("sys/module/systoll_fastpath/refcnt=1", "sys/kernel/livepatch/fix/vmlinux/__audit_syscall_exit,1/x=");
    for (files, state) in [
        (&[][..], "off"),
        (&[loaded], "off"),
        (&[loaded, "OWN/enabled=1", "OWN/transition=1"], "turning-on"),
        (&[loaded, "OWN/enabled=1", "OWN/transition=0", "sys/kernel/livepatch/fix/vmlinux/vfs_read,1/x="], "on"),
        (&[loaded, "OWN/enabled=0", "OWN/transition=1"], "turning-off"),
        (&[loaded, "OWN/enabled=1", "OWN/transition=0", later], "replaced"),
        (&[loaded, "sys/kernel/livepatch/fix/replace=1"], "replaced"),
        (&[loaded, "sys/kernel/livepatch/fix/replace=0"], "off"),
    ] {
        assert_eq!(status(files)["state"], state, "{files:?}");
    }
}

#[test]
fn each_obstacle_is_named() {
    assert_eq!(status(&[])["obstacles"], json!([]));
    assert_eq!(status(&["proc/sys/kernel/arch=aarch64", "proc/sys/kernel/osrelease=7.3.1"])["obstacles"], json!([]));
    for (file, words) in [
        ("proc/sys/kernel/osrelease=5.14.0-427.el9", "and this is 5.14"),
        ("proc/sys/kernel/arch=aarch64", "On aarch64 it has been checked against Linux 7.3, and this is 6.12"),
        ("proc/sys/kernel/arch=s390x", "this is s390x"),
        ("proc/sys/kernel/modules_disabled=1", "modules_disabled"),
        ("sys/kernel/livepatch/fix/vmlinux/audit_filter_inodes,1/x=", "fix has replaced audit_filter_inodes."),
    ] {
        assert!(status(&[file])["obstacles"][0].as_str().unwrap().contains(words), "{file}");
    }
    assert_eq!(status(&["sys/kernel/security/lockdown=none [integrity] confidentiality"])["needs_signature"], true);
    assert_eq!(status(&["sys/kernel/security/lockdown=[none] integrity"])["needs_signature"], false);
}

#[test]
fn a_rule_that_may_match_any_call_makes_it_a_loss() {
    let saving = |rule: &str| status(&[&format!("etc/audit/rules.d/b.rules={rule}")])["saving"].take();
    let spared = saving("-a always,exit -S all -F auid>=1000 -F auid!=-1");
    assert!(spared["removed_share"].as_f64() > Some(0.2) && spared["unspared_calls"] == json!([]), "{spared}");
    let unspared = saving("-a always,exit -S all -F exe=/etc/passwd");
    assert!(unspared["removed_share"].as_f64() < Some(0.0) && unspared["unspared_calls"][0] == "getpid", "{unspared}");
}

#[test]
fn tune_judges_by_what_the_fast_path_leaves() {
    let words = format!("tune {} --keep-going --json", crate::common::EXAMPLE);
    let on = ["sys/module/systoll_fastpath/refcnt=1", "OWN/enabled=1", "OWN/transition=0"];
    let [without, with] = [&[][..], &on].map(|files| machine(files).audit(&words).exits(0).json()["toll"].take());
    assert!(without["fastpath_removes_share"].as_f64() > without["removed_share"].as_f64(), "{without}");
    assert_eq!(
        json!([without["has_fastpath"], with["has_fastpath"], with["worth_deploying"]]),
        json!([false, true, false])
    );
}

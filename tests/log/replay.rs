//! `--replay`.

use serde_json::json;

use crate::records::{CHMOD, Event, log, scratch, spelled};

const RULES: &str = "-w /etc/shadow -p wa -k identity\n-w /etc/passwd -p wa -k identity\nA -S chmod -k modes\n";

#[test]
fn each_event_is_kept_lost_rekeyed_or_unknown() {
    let shadow = Event { path: "/etc/shadow", key: "identity", ..CHMOD };
    let message = "type=USER_LOGIN msg=audit(1798588800.000:99): pid=1 uid=0 auid=7 msg='res=success'\n";
    let text = log(&[(4, CHMOD), (2, shadow), (1, Event { call: 91, path: "", ..shadow })]) + message;
    let with = |line: &str| format!("{line}\n{RULES}");
    for (other, code, due) in [
        (RULES.to_owned(), 0, [8, 0, 0, 0, 0]),
        (
            "-w /etc/passwd -p aw -k identity\n-w /etc/shadow -k identity\nA -S chmod,chown -k modes\n".to_owned(),
            0,
            [8, 0, 0, 0, 0],
        ),
        (RULES.replace("modes", "perm_mod"), 0, [4, 0, 4, 0, 0]),
        (RULES.replace("-S chmod", "-S chmod -F auid>=1000 -F auid!=-1"), 1, [4, 4, 0, 0, 0]),
        (RULES.replace("-w /etc/shadow", "#"), 3, [5, 0, 2, 1, 0]),
        (with("N -S chmod -F exe=/usr/sbin/agent"), 1, [2, 6, 0, 0, 0]),
        (with("-a always,exclude -F msgtype=CWD"), 1, [8, 0, 0, 0, 7]),
        (with("-a never,user -F auid=7"), 1, [7, 1, 0, 0, 0]),
        (with("-a never,task"), 1, [1, 7, 0, 0, 0]),
        (with("-e 0"), 1, [0, 8, 0, 0, 0]),
        (with("-r 5"), 1, [8, 0, 0, 0, 0]),
        (with("A -S no_such_call"), 1, [1, 7, 0, 0, 0]),
        (with("-w /no/such/folder/file"), 1, [1, 7, 0, 0, 0]),
    ] {
        let (scratch, other) = (scratch(RULES, &text), spelled(&other));
        scratch.write("b.rules", &other);
        let replay =
            scratch.audit("log a.log --rules a.rules --replay b.rules --json").exits(code).json()["replay"].take();
        assert_eq!(
            json!(["kept", "lost", "rekeyed", "unknown", "trimmed"].map(|fate| &replay[fate])),
            json!(due),
            "{other}"
        );
        assert!(
            scratch
                .audit("log a.log --rules a.rules --replay b.rules")
                .stdout
                .contains("cannot show what these rules would add")
        );
    }
}

#[test]
fn a_loss_names_its_rule_its_program_and_an_example() {
    let scratch = scratch(RULES, &log(&[(1, Event { path: "/etc/shadow", key: "identity", ..CHMOD }), (3, CHMOD)]));
    scratch.write("b.rules", "-w /etc/shadow -p wa -k identity\n");
    for (flags, rule) in [("--rules a.rules", json!(3)), ("", json!(null))] {
        let row =
            scratch.audit(&format!("log a.log {flags} --replay b.rules --json")).exits(1).json()["replay"]["rows"][0]
                .take();
        assert_eq!(
            json!([row["fate"], row["rule"]["line"], row["program"], row["example"]["line"]]),
            json!(["lost", rule, CHMOD.exe, 4])
        );
    }
}

#[test]
fn no_loss_passes_unseen_and_the_same_rules_lose_nothing() {
    let one = |event: Event| event.records(1);
    let (chmod, sockets) = ("A -S chmod -k modes\n", "-a always,exclude -F msgtype=SOCKADDR\nA -S connect -k modes\n");
    let signal = one(Event { call: 424, ..CHMOD }) + "type=OBJ_PID msg=audit(1798588800.000:1): opid=5\n";
    let message = "type=USER_START msg=audit(1.000:5): pid=9 uid=0 auid=1000 msg='res=success'\n".to_owned();
    let denial =
        one(Event { key: "", ..CHMOD }) + "type=AVC msg=audit(1798588800.000:1): avc:  denied  { read } for pid=1\n";
    let in_debugfs = one(Event { path: "/sys/kernel/debug/x", ..CHMOD }).replace("dev=08:01", "dev=00:07");
    for (own, other, text, code) in [
        (&*format!("{chmod}-w /gone/x\n"), &*format!("-w /gone/x\n{chmod}"), one(CHMOD), 3),
        (chmod, "-i\nA -S chmod -F exe!=/gone/agent -k modes\n", one(CHMOD), 1),
        (chmod, "-D\n", one(CHMOD).split_once('\n').unwrap().1.to_owned(), 3),
        (chmod, &format!("-a never,filesystem -F fstype=debugfs\n{chmod}"), in_debugfs, 3),
        (sockets, &format!("N -S connect -F saddr_fam=2\n{sockets}"), one(Event { call: 42, ..CHMOD }), 3),
        ("A -S 424 -k modes\n-w /etc/passwd\n", "A -S 424 -k modes\n", signal, 1),
        ("-a always,user -F auid=1000\n-a never,user -F gid=0\n", "-a never,user -F gid=0\n", message, 3),
        (&format!("{chmod}-e 0\n"), "-e 0\n", one(CHMOD), 1),
        ("-D\n", "-a never,task\n", denial, 1),
    ] {
        let scratch = scratch(own, &text);
        scratch.write("b.rules", spelled(other));
        assert_eq!(scratch.audit("log a.log --rules a.rules --replay b.rules").code, code, "{own}to\n{other}");
        scratch.audit("log a.log --rules a.rules --replay a.rules").exits(0);
    }
    let of_riscv = scratch(chmod, &one(CHMOD).replace("c000003e", "c00000f3"));
    assert!(of_riscv.audit("log a.log --replay a.rules").exits(3).stdout.contains("another architecture"));
}

#[test]
fn an_event_that_neither_set_logs_is_excused_only_by_rules_that_were_named() {
    let scratch = scratch("A -S swapon\n", "");
    scratch.write("root/var/log/audit/audit.log", log(&[(1, CHMOD)]));
    scratch.write("root/etc/audit/rules.d/a.rules", scratch.read("a.rules"));
    assert!(
        scratch.audit("log --rules a.rules --replay a.rules").exits(0).stdout.contains("Neither set would log 1 event")
    );
    scratch.audit("log --replay a.rules").exits(3);
}

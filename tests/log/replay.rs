//! `--replay`.

use serde_json::json;

use crate::records::{CHMOD, Event, log, scratch};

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
        let (scratch, other) = (scratch(RULES, &text), scratch(&other, "").read("a.rules"));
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

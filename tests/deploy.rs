//! Facts, bundles, maps and staging, on scratch roots. Nothing here touches the kernel.

mod common;

use std::fs;

use common::{Scratch, rules_of};
use serde_json::{Value, json};

const SITE: &str = "root/etc/audit/rules.d/site.rules";
const RULES: &str = "-D\n-w /srv/data -p wa -k data\n-a always,exit -F arch=b64 -S chmod -F uid=db -k modes\n\
    -a always,exit -F arch=b64 -S chown -F uid=db -k modes\n-e 2\n";
const OLD_UNIT: (&str, &str) =
    ("auditd.service", "[Service]\nExecStart=/sbin/auditd\nExecStartPost=-/sbin/augenrules --load\n");
const NEW_UNIT: (&str, &str) =
    ("audit-rules.service", "[Service]\nType=oneshot\nExecStart=/usr/sbin/augenrules --load\n");

fn host() -> Scratch {
    let scratch = Scratch::with(&["/srv/data/"]);
    scratch.write("root/usr/bin/systoll", "a program");
    scratch.write(SITE, RULES);
    scratch.write("root/etc/passwd", "root:x:0:0\ndb:x:26:26\n");
    scratch
}

fn with_unit(scratch: &Scratch, (name, text): (&str, &str)) {
    scratch.write(&format!("root/usr/lib/systemd/system/{name}"), text);
}

#[track_caller]
fn fails(scratch: &Scratch, words: &str, reason: &str) {
    let run = scratch.audit(words).exits(2);
    assert!(run.stderr.contains(reason), "{}", run.stderr);
}

#[test]
fn saved_facts_give_what_the_host_itself_does() {
    let scratch = host();
    scratch.write("agent.rules", "-w /srv/agent -p wa -k agent\n");
    scratch.audit("facts agent.rules -o facts.json").exits(0);
    scratch.audit("tune --foreign agent.rules --bundle here").exits(0);
    fs::remove_dir_all(scratch.path("root")).unwrap();
    assert_eq!(scratch.audit("tune --foreign agent.rules --facts facts.json --bundle elsewhere").exits(0).stderr, "");
    assert_eq!(rules_of(&scratch.read("here/audit.rules")), rules_of(&scratch.read("elsewhere/audit.rules")));
    assert!(scratch.read("elsewhere/audit.rules").contains("-F dir=/srv/data"));

    scratch.write("other.rules", "-w /etc -p wa -k here-but-not-there\n");
    assert!(scratch.audit("tune other.rules --facts facts.json -o other").exits(0).stderr.contains("say nothing of"));
    assert!(rules_of(&scratch.read("other")).contains(&"-w /etc -p wa -k here-but-not-there"));
    fails(&scratch, "lint loaded: --facts facts.json", "hold no loaded rules");
    fails(&scratch, "tune --facts facts.json -o facts.json", "would be lost");
    fails(&scratch, "tune --facts agent.rules", "agent.rules");
}

#[test]
fn one_bundle_serves_a_class_of_hosts_and_no_other() {
    let scratch = host();
    let save = |name: &str, flags: &str| drop(scratch.audit(&format!("facts -o {name} {flags}")).exits(0));
    save("first", "");
    scratch.write("root/etc/passwd", "root:x:0:0\ndb:x:26:26\nunrelated:x:9:9\n");
    save("alike", "--kernel 6.12.40");
    save("kernel", "--kernel 6.1");
    scratch.write("root/etc/passwd", "db:x:27:27\n");
    save("user", "");
    let classes = scratch.audit("facts --classify kernel first user alike --json").exits(0).json()["classes"].take();
    let files = |class: &Value| class["hosts"].as_array().unwrap().iter().map(|host| host["file"].clone()).collect();
    assert_eq!(
        classes.as_array().unwrap().iter().map(files).collect::<Vec<Value>>(),
        [json!(["first", "alike"]), json!(["kernel"]), json!(["user"])]
    );
    assert_eq!(classes[2]["differences"][0], "the user db is 27");

    scratch.audit("tune --facts first --bundle b").exits(0);
    let codes =
        ["first", "alike", "kernel", "user"].map(|facts| scratch.audit(&format!("attest b --facts {facts}")).code);
    assert_eq!(codes, [3, 3, 1, 1]);
}

#[test]
fn attest_names_each_kind_of_drift() {
    let scratch = host();
    let id = scratch.audit("tune --bundle b --json").exits(0).json()["bundle"]["sha256"].take();
    assert_eq!(id, systoll_store::sha256(scratch.read("b/bundle.json").as_bytes()));
    assert_eq!(scratch.audit("tune --bundle again --json").exits(0).json()["bundle"]["sha256"], id);
    scratch.audit(&format!("attest b --expect {}", id.as_str().unwrap())).exits(3);
    scratch.audit("attest b --expect 0123").exits(1);

    scratch.write(SITE, format!("# Reviewed.\n{RULES}"));
    let inputs = scratch.audit("attest b --json").exits(1).json()["inputs"].take();
    assert_eq!([&inputs["changes"][0], &inputs["meaning"]["verdict"]], ["site.rules has changed", "same"]);
    scratch.write(SITE, RULES);
    scratch.write("root/etc/audit/rules.d/z.rules", "-a always,exit -F arch=b64 -S swapon -k swap\n");
    assert_eq!(
        scratch.audit("attest b --json").exits(1).json()["inputs"]["meaning"]["differences"][0]["b"]["key"],
        "swap"
    );
    fs::remove_file(scratch.path("root/etc/audit/rules.d/z.rules")).unwrap();

    fs::remove_dir(scratch.path("root/srv/data")).unwrap();
    scratch.write("root/srv/data", "");
    let found = scratch.audit("attest b --json").exits(1).json();
    assert_eq!(found["changed_facts"], json!(["/srv/data was a directory, and is a file"]));
    assert_ne!(found["objections"], json!([]));

    for name in ["audit.rules", "map.md", "source.rules"] {
        let (file, text) = (format!("again/{name}"), scratch.read(&format!("again/{name}")));
        scratch.write(&file, text.clone() + "\n");
        assert!(scratch.audit("attest again").exits(1).stdout.contains(&format!("{name} has been changed")));
        scratch.write(&file, text);
    }
    fails(&scratch, "attest root", "is not a bundle");
}

#[test]
fn staging_that_fails_leaves_the_staged_bundle() {
    let scratch = host();
    with_unit(&scratch, OLD_UNIT);
    scratch.audit("tune --bundle first").exits(0);
    scratch.audit("tune --guard wide --bundle second").exits(0);
    let drop_in = scratch.audit("apply first --next-boot --json").exits(0).json()["files"][1].take();
    let (drop_in, staged) =
        (scratch.path(&format!("root{}", drop_in.as_str().unwrap())), "root/etc/audit/systoll-staged.json");
    fs::rename(&drop_in, scratch.path("root/elsewhere")).unwrap();
    std::os::unix::fs::symlink("/elsewhere", &drop_in).unwrap();
    let before = scratch.read(staged);
    fails(&scratch, "apply second --next-boot --boot-timeout 30", "nothing was staged");
    assert!(scratch.read(staged) == before && drop_in.is_symlink());
}

#[test]
fn a_bundle_relies_on_no_folder_that_may_come_after_the_load() {
    let scratch = host();
    let late =
        ["/run/containerd", "/var/run/faillock", "/tmp/app", "/nfs/conf", "/usb/conf", "/by-hand/conf", "/home/db"];
    let folders = late.iter().chain(&["/srv/data", "/var/log/app"]);
    scratch.write(SITE, folders.clone().map(|folder| format!("-w {folder} -p wa -k k\n")).collect::<String>());
    folders.for_each(|folder| fs::create_dir_all(scratch.path(&format!("root{folder}"))).unwrap());
    scratch
        .write("root/etc/fstab", "/dev/a /var/log xfs nodev 0 0\ndb:/x /nfs nfs rw 0 0\n/dev/b /usb ext4 nofail 0 0\n");
    scratch.write("root/proc/self/mounts", "/dev/a /var/log xfs rw 0 0\n/dev/c /by-hand ext4 rw 0 0\n");
    with_unit(&scratch, (OLD_UNIT.0, &format!("{}ProtectHome=true\n", OLD_UNIT.1)));
    scratch.audit("facts -o facts.json").exits(0);
    for words in ["tune --bundle b", "tune --bundle b --facts facts.json"] {
        scratch.audit(words).exits(0);
        assert_eq!(scratch.json("b/bundle.json")["facts"]["directories"], json!(["/srv/data", "/var/log/app"]));
    }
    late.iter().for_each(|folder| fs::remove_dir(scratch.path(&format!("root{folder}"))).unwrap());
    scratch.audit("apply b --next-boot").exits(0);
}

#[test]
fn an_upgrade_of_auditctl_breaks_a_bundle_only_if_it_changes_the_meaning() {
    let scratch = host();
    let attests = |line: &str, from: &str, to: &str| {
        scratch.write(SITE, RULES.replace("-e 2", line));
        scratch.audit(&format!("tune --bundle b -o plain --auditctl {from}")).exits(0);
        scratch.audit(&format!("diff {SITE} plain --auditctl {to}")).exits(0);
        scratch.audit(&format!("attest b --auditctl {to}")).code == 3
    };
    let (some_calls, every_call) = (
        "-a always,exit -F arch=b64 -S openat -F dir=/srv -F perm=wa",
        "-a always,exit -F arch=b64 -F dir=/srv -F perm=x",
    );
    assert!(
        attests(some_calls, "3.0.9", "4.2")
            && attests(every_call, "3.0.9", "3.1.2")
            && attests(every_call, "3.1.5", "4.2")
    );
    assert!(!attests(every_call, "3.0.9", "4.0.2"));
}

#[test]
fn a_bundle_whose_hashes_fit_is_still_proved_again() {
    let scratch = host();
    with_unit(&scratch, OLD_UNIT);
    scratch.audit("tune --bundle b").exits(0);
    let hash = |text: &str| systoll_store::sha256(text.as_bytes());
    let (honest, manifest) = (scratch.read("b/audit.rules"), scratch.read("b/bundle.json"));
    for weaker in [honest.replace("chmod,", ""), honest.replace("-e 2", "-e 1"), honest.replace("-D\n", "-D\n-f 2\n")] {
        scratch.write("b/audit.rules", &weaker);
        scratch.write("b/bundle.json", manifest.replace(&hash(&honest), &hash(&weaker)));
        scratch.audit("attest b").exits(1);
        fails(&scratch, "apply b --next-boot", "the proof no longer holds");
    }
}

#[test]
fn a_bundle_of_a_copy_answers_for_the_hosts_own_files() {
    let scratch = host();
    scratch.write("copy/site.rules", RULES);
    scratch.write("next/site.rules", RULES.replace("chown", "fchown"));
    ["copy", "next"]
        .iter()
        .for_each(|folder| drop(scratch.audit(&format!("tune {folder} --bundle of-{folder}")).exits(0)));
    scratch.write("root/etc/audit/rules.d/more.rules", "-a always,exit -F arch=b64 -S swapon\n");
    scratch.audit("attest of-copy").exits(1);
    assert_eq!(scratch.audit("attest of-next --json").exits(3).json()["inputs"]["boots_otherwise"], true);
}

#[test]
fn what_would_fall_back_at_every_boot_is_told_beforehand() {
    let scratch = host();
    with_unit(&scratch, OLD_UNIT);
    scratch.write("root/root/.ssh/keys", "");
    scratch.write(SITE, format!("-w /root/.ssh -p wa -k ssh\n{RULES}"));
    scratch.audit("tune --bundle b").exits(0);
    scratch.audit("apply b --next-boot").exits(0);
    let (other, fault) =
        ("root/etc/systemd/system/auditd.service.d/override.conf", || scratch.audit("apply --status").exits(1).stdout);
    scratch.write(other, "[Service]\nExecStartPost=/opt/agent/load\n");
    scratch.audit("apply --status").exits(0);
    scratch.write(other, "[Service]\nExecStartPost=\nExecStartPost=/sbin/augenrules --load\n");
    assert!(fault().contains("stage the bundle again"));
    scratch.write(other, "[Service]\nProtectHome=true\n");
    assert!(fault().contains("ProtectHome"));
    fails(&scratch, "apply b --next-boot", "ProtectHome");
    scratch.write("root/usr/bin/systoll", "");
    assert!(fault().contains("missing or empty"));
}

#[test]
fn outputs_never_take_the_place_of_inputs_or_of_each_other() {
    let scratch = host();
    scratch.write("agent.rules", "-w /srv/agent -p wa\n");
    fails(&scratch, &format!("tune {SITE} --map {SITE}"), "would be lost");
    fails(&scratch, "tune --foreign agent.rules -o agent.rules", "would be lost");
    fails(&scratch, "tune -o same --map ./same", "written twice");
    fails(&scratch, "tune --bundle root", "neither empty nor a bundle");
    scratch.audit("tune --bundle b").exits(0);
    fails(&scratch, "tune b/source.rules --bundle b", "would be lost");
    fails(&scratch, "tune -o fresh --map nowhere/map.md", "cannot write");
    assert!(!scratch.path("fresh").exists() && scratch.read(SITE) == RULES);
}

#[test]
fn the_map_keeps_users_text_as_text() {
    let scratch = host();
    scratch.write("=odd|<b>.rules", format!("-w /srv/a|b`<i>*[x](y) -p wa -k =1+1\n{}", RULES.replace("-D\n", "")));
    scratch.audit("tune =odd|<b>.rules -o tuned.rules --map map.md").exits(0);
    let map = scratch.read("map.md");
    let rows: Vec<&str> = map.lines().filter(|line| line.starts_with('|')).collect();
    assert!(rows.iter().all(|row| row.replace("\\|", "").matches('|').count() == 6), "{map}");
    assert!(!map.replace("\\<", "").replace("<br>", "").contains('<') && map.contains("look up no path"), "{map}");

    scratch.audit("tune =odd|<b>.rules -o tuned.rules --map map.CSV").exits(0);
    let rows: Vec<csv::StringRecord> =
        csv::Reader::from_path(scratch.path("map.CSV")).unwrap().records().map(Result::unwrap).collect();
    assert!(rows.iter().flatten().all(|cell| !cell.starts_with(['=', '-', '+', '@'])));
    let chown = rows.iter().find(|row| row[1].contains("-S chown")).unwrap();
    let number: usize = chown[3].strip_prefix("tuned.rules:").unwrap().parse().unwrap();
    assert_eq!([&chown[2], &chown[4][1..]], ["merged", scratch.read("tuned.rules").lines().nth(number - 1).unwrap()]);
    assert!(rows.iter().any(|row| &row[2] == "fact" && &row[5] == "the user db is 26"));
}

#[test]
fn tuning_says_what_it_keeps_and_what_that_costs() {
    let scratch = Scratch::new();
    let scanner_safe =
        |flags: &str| scratch.audit(&format!("tune {} --scanner-safe {flags}", common::EXAMPLE)).exits(0);
    for flags in ["--json", "--json --guard safe"] {
        let report = scanner_safe(flags).json();
        assert!(report["if_not_scanner_safe"]["rules"].as_u64() < report["before"]["rules"].as_u64());
        assert_eq!(report["after"], report["before"], "a guard would make read dearer");
    }
    assert!(scanner_safe("--guard safe").stdout.contains("--allow-dearer"));
    assert_ne!(scanner_safe("--json --guard safe --allow-dearer").json()["guarded_calls"], json!([]));

    let scratch = host();
    scratch.write("baseline", "-a always,exit -F arch=b64 -S chmod -F uid=26\r\n-w /etc/shadow -p wa\r\n");
    let run = scratch.audit("tune --baseline baseline --keep-key nothing --bundle b").exits(0);
    assert!(
        run.stderr.contains("baseline:2: the source has no rule") && run.stderr.contains("no rule has the key"),
        "{}",
        run.stderr
    );
    let tuned = scratch.read("b/audit.rules");
    assert!(tuned.contains(RULES.lines().nth(2).unwrap()) && !tuned.contains("\n-w "));

    let source = format!("{}/30-system.rules", common::EXAMPLE);
    scratch.write("agent", "-a always,exit -F arch=b64 -S getpid -k agent\n");
    scratch.audit(&format!("tune {source} -o out --guard safe")).exits(0);
    scratch.audit(&format!("diff {source} out --guard safe")).exits(0);
    scratch.audit(&format!("diff {source} out --foreign agent --guard safe")).exits(1);
    scratch.write("both", scratch.read("out") + &scratch.read("agent"));
    assert!(scratch.audit("lint both").exits(1).stdout.contains("[hidden-by-guard]"));
    scratch.audit(&format!("tune {source} --foreign agent -o out --guard safe")).exits(0);
    scratch.audit(&format!("diff {source} out --foreign agent --guard safe")).exits(0);
    scratch.write("agent", "-a always,exit -S getpdi\n");
    fails(&scratch, "tune --foreign agent", "agent:1");
}

#[test]
fn a_bundle_is_staged_in_either_layout_and_unstaged_without_a_trace() {
    for unit in [OLD_UNIT, NEW_UNIT] {
        let scratch = host();
        let status = |code: i32| scratch.audit("apply --status --json").exits(code).json();
        scratch.audit("tune --bundle b").exits(0);
        fails(&scratch, "apply b --next-boot", "no step to replace");
        with_unit(&scratch, unit);
        scratch.audit("apply b --next-boot --dry-run").exits(0);
        assert_eq!(status(0)["status"], "none");

        let outcome = || scratch.audit("apply b --next-boot --json").exits(0).json()["outcome"].take();
        assert_eq!([outcome(), outcome()], ["staged", "unchanged"]);
        let drop_ins = format!("root/etc/systemd/system/{}.d", unit.0);
        assert!(
            scratch.read(&format!("{drop_ins}/00-systoll.conf")).contains("/usr/bin/systoll audit apply --at-boot")
        );
        assert_eq!([&status(0)["status"], &status(0)["next_boot"]], ["pending", "bundle"]);
        scratch.audit("attest").exits(3);

        scratch.write(SITE, format!("{RULES}# Edited.\n"));
        assert_eq!(status(1)["faults"], json!(["site.rules has changed"]));
        fails(&scratch, "apply b --next-boot", "site.rules has changed");
        scratch.write(SITE, RULES);
        if unit == OLD_UNIT {
            with_unit(&scratch, NEW_UNIT);
            assert!(status(1)["faults"][0].as_str().unwrap().contains("stage the bundle again"));
        }
        scratch.audit("apply --unstage").exits(0);
        assert!(
            !scratch.path(&drop_ins).exists() && fs::read_dir(scratch.path("root/etc/audit")).unwrap().count() == 1
        );
    }
}

#[test]
fn nothing_is_sent_to_this_kernel_for_another_root_or_without_root() {
    let scratch = host();
    fails(&scratch, &format!("apply {SITE} --dry-run"), "takes no --root");
    fails(&scratch, "apply --rollback --dry-run", "takes no --root");
    scratch.write("plain.rules", "-a always,exit -S swapon\n");
    let run = scratch.without_root(&scratch.plain_command("audit apply plain.rules --dry-run"));
    assert!(run.exits(2).stderr.contains("takes root"));
}

#[test]
fn stored_formats_open() {
    let scratch = host();
    let copy = |name: &str, to: &str| scratch.write(to, common::stored(name).to_string());
    copy("facts-1.json", "facts.json");
    copy("staged-1.json", "root/etc/audit/systoll-staged.json");
    for (name, text) in common::stored("staged-1.json")["files"].as_object().unwrap() {
        scratch.write(&format!("b/{name}"), text.as_str().unwrap());
    }
    scratch.audit("attest b --facts facts.json").exits(0);
    assert_eq!(scratch.audit("attest --json").exits(1).json()["altered"], Value::Null);
    copy("apply-1.json", "apply.json");
    let record: systoll_deploy::journal::Record = systoll_store::open(&scratch.path("apply.json")).unwrap();
    assert_eq!(systoll_store::to_json(&record), common::stored("apply-1.json"));
}

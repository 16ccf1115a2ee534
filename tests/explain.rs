//! `audit explain` on logs as people paste them, and on files that have more than one name.

mod common;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::process::{Command, Stdio};

use common::auditd::{log_through, start_auditd, tool, with_sets, write_for_root};
use common::inside::{auditctl, run_in_guest};
use common::{Run, Scratch, run};
use serde_json::{Value, json};
use systoll_guest::{Clock, inside};

const WATCHES: &str = "-w /etc/motd -p wa -k motd\n-w /srv/www -p wa -k www\n";

fn scratch(rules: &str) -> Scratch {
    let scratch = Scratch::with(&["/etc/motd", "/srv/www/", "/tmp/", "/run/x", "/usr/bin/dash", "/proc/1/maps"]);
    symlink("usr/bin", scratch.path("root/bin")).unwrap();
    symlink("dash", scratch.path("root/usr/bin/sh")).unwrap();
    symlink("1", scratch.path("root/proc/self")).unwrap();
    symlink("../../run/x", scratch.path("root/srv/www/out")).unwrap();
    fs::hard_link(scratch.path("root/etc/motd"), scratch.path("root/tmp/twin")).unwrap();
    scratch.write("root/usr/bin/backup", "#!/bin/sh -e\n");
    scratch.write("root/usr/bin/report", "#! /usr/bin/env -S sh -e\n");
    scratch.write("a.rules", rules);
    scratch
}

/// Each case of each event, as `conditions: key@line`.
fn told(run: &Run) -> String {
    let case = |case: &Value| {
        let conditions: Vec<&str> = case["if"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect();
        let outcome = if case["logged"] == true { case["key"].as_str().unwrap_or("-") } else { "no" };
        let line = case["decided_by"]["line"].as_u64().map_or_else(String::new, |line| format!("@{line}"));
        format!("{}: {outcome}{line}", conditions.join(", ")).trim_start_matches(": ").to_owned()
    };
    let event = |event: &Value| Vec::from_iter(event["cases"].as_array().unwrap().iter().map(case)).join(" | ");
    Vec::from_iter(run.json()["events"].as_array().unwrap().iter().map(event)).join("; ")
}

fn explain(scratch: &Scratch, records: &str) -> Run {
    run(&mut scratch.command("explain a.rules --json"), records.as_bytes())
}

/// The records of a chmod, each as its type and its fields.
fn chmod(pid: u32, path: &str, key: &str) -> [(&'static str, String); 2] {
    [
        ("SYSCALL", format!("arch=c000003e syscall=90 success=yes exit=0 items=1 pid={pid} uid=0 key={key}")),
        ("PATH", format!("item=0 name=\"{path}\" inode=4 dev=00:2f mode=0100644 nametype=NORMAL")),
    ]
}

fn raw(records: &[(&str, String)]) -> String {
    records.iter().map(|(kind, fields)| format!("type={kind} msg=audit(1.000:7): {fields}\n")).collect()
}

#[test]
fn a_log_is_explained_alike_however_it_came() {
    let scratch = scratch(WATCHES);
    let events = [chmod(5, "/etc/motd", "\"motd\""), chmod(6, "/srv/www/ARCH=s390", "\"www\"")];
    for form in [
        "type={kind} msg=audit(1.000:{n}): {fields}#035OUID=\"root\"",
        "audit.log.1:4{n}:type={kind} msg=audit(1.000:{n}): {fields}",
        "Mar 01 09:00:0{n} web1 audit[5]: {kind} {fields}",
    ] {
        let line = |n: usize, (kind, fields): &(&str, String)| {
            form.replace("{n}", &n.to_string()).replace("{kind}", kind).replace("{fields}", fields) + "\n"
        };
        let mut lines: Vec<String> = (0..2).flat_map(|n| events[n].each_ref().map(|record| line(n, record))).collect();
        for wanted in ["motd@1; www@2", "www@2; motd@1"] {
            let found = explain(&scratch, &lines.concat()).exits(0);
            assert_eq!((&*told(&found), &*found.stderr), (wanted, ""), "{form}");
            lines.reverse();
        }
    }
    let cut =
        explain(&scratch, &format!("$ sudo ausearch\n{}", raw(&events[0]).replace("motd\" inode", "\n"))).exits(0);
    assert!(cut.stderr.contains("<stdin>:1: this is no audit record") && cut.stderr.contains(":3: this record is cut"));
    assert_eq!(told(&cut), "path=/etc/motd: motd@1");
    for kind in ["LANDLOCK_ACCESS", "UNKNOWN[1423]", "IPE_ACCESS"] {
        assert_eq!(told(&explain(&scratch, &raw(&[(kind, "domain=1".to_owned())])).exits(0)), "-");
    }
}

#[test]
fn the_exclude_list_counts_for_every_record_of_an_event() {
    let denial =
        [[("AVC", "avc:  denied  { setattr } for pid=5".to_owned())].as_slice(), &chmod(5, "/tmp/a", "(null)")]
            .concat();
    assert_eq!(told(&explain(&scratch("-a always,exclude -F msgtype=CWD\n"), &raw(&denial)).exits(0)), "-");
    let found = explain(&scratch("-a always,exclude -F msgtype=AVC\n"), &raw(&denial)).exits(1);
    let dropped = &found.json()["events"][0]["dropped_records"][0];
    assert_eq!(json!([told(&found), dropped["type"], dropped["line"]["line"]]), json!(["no", "AVC", 1]));

    let scratch = scratch(&format!("-a always,exclude -F msgtype=PATH -F uid=0\n{WATCHES}"));
    let text = |flags: &str| scratch.audit(&format!("explain a.rules --syscall chmod {flags}")).exits(0).stdout;
    assert!(text("--path /etc/motd --uid 0").contains("a.rules:1 drops its PATH records\n"));
    assert!(text("--path /etc/motd").contains("a.rules:1 drops its PATH records, if uid=0\n"));
    assert!(!text("--path /etc/motd --uid 5").contains("drops") && !text("--path /tmp/a --uid 0").contains("drops"));
    let records = chmod(5, "/etc/motd", "\"motd\"");
    explain(&scratch, &raw(&records)).exits(1);
    explain(&scratch, &raw(&records[..1])).exits(0);
}

#[test]
fn a_rule_is_about_a_file_and_not_its_name() {
    let by_exe = |test: &str| format!("-a always,exit -F arch=b64 -S unlinkat,execve -F exe{test} -k k\n");
    let (script, shell) = (by_exe("=/usr/bin/backup"), by_exe("=/usr/bin/dash"));
    let create = "--syscall openat --open w --path /srv/www/out";
    for (rules, event, wanted) in [
        (WATCHES, "--syscall chmod --path /tmp/twin", "motd@1"),
        (WATCHES, "--syscall unlink --path /tmp/twin --success yes", "motd@1"),
        (WATCHES, "--syscall chmod --path //etc/./motd", "motd@1"),
        (WATCHES, "--syscall chmod --path /proc/self/root/etc/motd", "motd@1"),
        (WATCHES, "--syscall chmod --path /proc/self/fd/3", "path=/etc/motd: motd@1 | dir=/srv/www: www@2 | no"),
        ("-w /etc//motd -k k\n", "--syscall chmod --path /etc/motd", "k@1"),
        ("-w /etc -k k\n", "--syscall chmod --path /tmp/twin", "no"),
        ("-w /proc/self/maps -k k\n", "--syscall openat --open r --path /proc/self/maps", "no"),
        ("-w /proc/self/maps -k k\n", "--syscall openat --open r --path /proc/1/maps", "no"),
        ("-w /proc/1/maps -k k\n", "--syscall openat --open r --path /proc/self/maps -F pid=1", "k@1"),
        ("-w /proc/1/maps -k k\n", "--syscall openat --open r --path /proc/self/maps -F pid=2", "no"),
        ("-w /proc/1/maps -k k\n", "--syscall openat --open r --path /proc/self/maps", "path=/proc/1/maps: k@1 | no"),
        ("-w /proc -k k\n", "--syscall openat --open r --path /proc/self/maps", "k@1"),
        (&script, "--syscall unlinkat --exe /usr/bin/backup", "no"),
        (&script, "--syscall unlinkat", "no"),
        (&by_exe("!=/usr/bin/backup"), "--syscall unlinkat", "k@1"),
        (&shell, "--syscall unlinkat --exe /bin/backup", "k@1"),
        (&shell, "--syscall unlinkat --exe /usr/bin/report", "k@1"),
        (&shell, "--syscall execve --exe /usr/bin/report", "no"),
        ("-w /usr/bin/dash -p x -k k\n", "--syscall execve --path /usr/bin/backup", "k@1"),
        (WATCHES, &format!("{create} --kernel 6.1 -F a2=0x41"), "www@2"),
        (WATCHES, &format!("{create} --kernel 6.1 --create no"), "no"),
        (WATCHES, &format!("{create} --kernel 6.1"), "the open has O_CREAT: www@2 | no"),
        (WATCHES, &format!("{create} --create yes"), "the name is not in the kernel's cache: www@2 | no"),
        ("-a always,exit -F path=/srv/www -F perm=w -k k\n", "--syscall creat --path /srv/www/new", "k@1"),
    ] {
        assert_eq!(
            told(&scratch(rules).audit(&format!("explain a.rules --json {event}")).exits(0)),
            wanted,
            "{rules}{event}"
        );
    }
    let scratch = scratch(&script);
    scratch.audit("facts a.rules -o facts.json").exits(0);
    for target in ["", "--facts facts.json"] {
        let text = scratch.audit(&format!("explain a.rules --syscall unlinkat {target}")).exits(0).stdout;
        assert!(text.contains("a.rules:1: /usr/bin/backup is a script"), "{text}");
    }
}

#[test]
fn a_containers_label_shows_that_its_files_are_not_the_hosts() {
    let scratch = scratch("-w /etc/motd -k motd\n-a always,exit -F arch=b64 -S chmod -k modes\n");
    let records = raw(&chmod(5, "/etc/motd", "\"modes\""));
    assert!(
        run(&mut scratch.command("explain a.rules"), records.as_bytes()).exits(1).stdout.contains("as in a container")
    );
    assert_eq!(told(&explain(&scratch, &records.replace(" key=", " subj=docker-default key=")).exits(0)), "modes@2");
}

const GUEST_RULES: &str = "-w /w/file -p wa -k file\n-w /w/tree -p wa -k tree\n-w /proc/self/environ -p r -k own\n\
    -w /sys/class/mem -p r -k class\n-w /w/actor -p x -k runs\n-a always,exit -F path=/w/folder -F perm=w -k folder\n\
    -a always,exit -F arch=b64 -S exit_group -F exe=/w/script -k script\n\
    -a always,exit -F arch=b64 -S exit_group -F exe=/w/actor -k interpreter\n\
    -a always,exit -F arch=b64 -S chmod -k modes\n";

/// Does something, and holds what `explain` says of its flags and of its records to what the kernel has logged.
fn check_in_guest(step: &str, flags: &str, is_cached: bool, act: impl FnOnce()) -> String {
    let explain = |words: &str| tool("systoll", &format!("audit explain /set.rules --json {words}"));
    let before = log_through(&format!("before-{step}")).len();
    act();
    let log = log_through(&format!("after-{step}"))[before..].to_owned();
    let call = format!("SYSCALL={} ", flags.split(' ').nth(1).unwrap());
    let logged =
        log.lines().find(|line| line.contains(&call)).and_then(|line| line.split("key=\"").nth(1)?.split('"').next());
    let cases = told(&explain(flags).exits(0));
    let case = cases.split(" | ").find(|case| !(is_cached && case.contains("cache"))).unwrap();
    assert_eq!(
        case.rsplit(": ").next().unwrap().split('@').next(),
        Some(logged.unwrap_or("no")),
        "{step}: {cases}\n{log}"
    );
    fs::write("/step.log", &log).unwrap();
    let of_records = explain("--records /step.log");
    assert_eq!(of_records.code, 0, "{step}: {}\n{log}", of_records.stdout);
    format!("{step}={}", logged.unwrap_or("no"))
}

/// `through_link` is the key of a write through a link in a watched tree, to a file outside of it.
fn check_objects(through_link: &str) {
    let _daemon = start_auditd();
    ["/w/tree", "/w/folder", "/w/view", "/jail"].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    ["/w/file", "/w/outside", "/w/tree/in", "/w/folder/old"].iter().for_each(|file| fs::write(file, "").unwrap());
    fs::hard_link("/w/file", "/w/twin").unwrap();
    fs::hard_link("/w/tree/in", "/w/escaped").unwrap();
    symlink("/w/outside", "/w/tree/link").unwrap();
    rustix::mount::mount_bind("/w/tree", "/w/view").unwrap();
    fs::copy("/tools/actor/program", "/w/actor").unwrap();
    fs::write("/w/script", "#!/w/actor\n").unwrap();
    let chmod = |path: &str| fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    ["/w/actor", "/w/script"].into_iter().for_each(chmod);

    // A process with a root of its own, on another device, that waits for its input.
    rustix::mount::mount("none", "/jail", "tmpfs", rustix::mount::MountFlags::empty(), None).unwrap();
    ["/jail/w", "/jail/tools"].iter().for_each(|folder| fs::create_dir(folder).unwrap());
    fs::write("/jail/w/file", "").unwrap();
    rustix::mount::mount_bind(inside::TOOLS, "/jail/tools").unwrap();
    let in_jail = |act: &mut dyn FnMut()| {
        let outside = File::open("/").unwrap();
        rustix::process::chroot("/jail").unwrap();
        act();
        rustix::process::fchdir(&outside).and_then(|()| rustix::process::chroot(".")).unwrap();
    };
    let mut waiting = None;
    let mut command = inside::tool(inside::TOOLS.as_ref(), "systoll");
    in_jail(&mut || waiting = Some(command.args(["audit", "lint", "-"]).stdin(Stdio::piped()).spawn().unwrap()));
    let jailed = format!("--syscall chmod --path /proc/{}/root/w/file", waiting.as_ref().unwrap().id());

    write_for_root("/set.rules", GUEST_RULES);
    auditctl("-R /set.rules");
    let open = |step: &str, path: &str, flags: u32, is_cached: bool| {
        let mut options = File::options();
        options.read(flags & 1 == 0).write(flags & 1 == 1).custom_flags(flags as i32);
        let flags = format!("--syscall openat --path {path} -F a2={flags}");
        check_in_guest(step, &flags, is_cached, || drop(options.open(path)))
    };
    let change =
        |step: &str, path: &str| check_in_guest(step, &format!("--syscall chmod --path {path}"), true, || chmod(path));
    let run_script = || drop(Command::new("/w/script").output().unwrap());
    let found = [
        change("hard-link", "/w/twin"),
        change("out-of-tree", "/w/escaped"),
        change("bind-mount", "/w/view/in"),
        open("self", "/proc/self/environ", 0, true),
        open("link", "/w/tree/link", 0o1, true),
        open("link-creat", "/w/tree/link", 0o101, true),
        open("in-folder", "/w/folder/old", 0o1, true),
        open("in-folder-creat", "/w/folder/old", 0o101, true),
        // sysfs makes its entries as they are looked up.
        open("uncached", "/sys/class/mem/zero", 0o100, false),
        check_in_guest("script", "--syscall exit_group --exe /w/script", true, run_script),
        check_in_guest("script-start", "--syscall execve --path /w/script", true, run_script),
        check_in_guest("container", &jailed, true, || in_jail(&mut || chmod("/w/file"))),
        check_in_guest("unlink", "--syscall unlink --path /w/file --success yes", true, || {
            fs::remove_file("/w/twin").unwrap()
        }),
    ];
    let of_folder = through_link.replace("tree", "folder");
    assert_eq!(
        found.join(" "),
        format!(
            "hard-link=file out-of-tree=modes bind-mount=tree self=no link=no link-creat={through_link} in-folder=no \
             in-folder-creat={of_folder} uncached=class script=interpreter script-start=runs container=modes unlink=file"
        )
    );
    waiting.unwrap().wait().unwrap();
}

fn guest_tools() -> Vec<(String, std::path::PathBuf)> {
    with_sets(vec![common::compiled("actor")])
}

#[test]
fn linux_6_1_agrees_on_links_scripts_and_containers() {
    run_in_guest("6.1", Clock::Real, "audit=1", guest_tools, || check_objects("tree"));
}

#[test]
fn linux_6_12_agrees_on_links_scripts_and_containers() {
    run_in_guest("6.12", Clock::Real, "audit=1", guest_tools, || check_objects("no"));
}

//! What `lint` finds, what it leaves alone, and that no rule it calls dead ever decides an event.

mod common;

use common::{random, source, target};
use fastrand::Rng;
use systoll_rules::abi::Machine;
use systoll_rules::calls::Kernels;
use systoll_rules::code::{Code, Severity};
use systoll_rules::interpret::Interpreter;
use systoll_rules::lint::{Allowances, Finding, Host, Job, Service};
use systoll_rules::load::load;
use systoll_rules::rule::{KEY_SEPARATOR, List};
use systoll_rules::set::Dependency;
use systoll_rules::source::{File, Source};
use systoll_rules::target::Target;

fn lint_on(source: &Source, target: &Target, service: &Service) -> Vec<Finding> {
    let report =
        Job { source, files: &[], target, host: &Host::with_service(service.clone()), keep_going: false }.run();
    assert_eq!(report.unjudged, []);
    report.findings
}

fn lint(short: &str) -> Vec<Finding> {
    lint_on(&source(short), &target(), &Service::SeesHomes)
}

/// `line:code` of each finding. Most sets here have one ABI and one common call only, which is beside their point.
fn codes(findings: &[Finding]) -> String {
    let aside = [Code::OneAbi, Code::WayAround, Code::BusyRule];
    let telling = findings.iter().filter(|finding| !aside.contains(&finding.code));
    telling.map(|finding| format!("{}:{}", finding.line.number, finding.code)).collect::<Vec<_>>().join(" ")
}

/// Each case is a set, its findings, and words that one of them has in its reason or fix.
#[track_caller]
fn check(cases: &[(&str, &str, &str)]) {
    for (set, wanted, words) in cases {
        let findings = lint(set);
        assert_eq!(codes(&findings), *wanted, "{set}\n{findings:#?}");
        let said: String = findings.iter().map(|finding| format!("{} {}\n", finding.reason, finding.fix)).collect();
        assert!(said.contains(words), "{set}: no `{words}` in\n{said}");
    }
}

#[test]
fn lines_that_do_not_load_are_named_with_what_they_lose() {
    check(&[
        ("A64 -S stime; -w /etc/f -p wa; -e 2", "1:unknown-syscall", "loses the 2 lines after it, `-e 2` included"),
        ("-i; A64 -S stime; -w /etc/f -p wa", "2:unknown-syscall", "The line is not loaded"),
        ("A64 -S mount -k m; A64 -S mount -k m; -w /etc/f", "2:duplicate", "loses the 1 line"),
        ("A64 -S mount -F auid!=-1; A64 -S mount -F auid!=4294967295", "2:duplicate", "t:1"),
        ("-w /gone/f -p wa; A64 -S mount", "1:missing-directory", "/gone does not exist"),
        ("-e 2; A64 -S mount", "2:after-lock", "make `-e 2` the last line"),
        ("A64 -S mount -F uid&1; A -F path>/etc/f", "1:bad-operator 2:bad-operator", "no bit test"),
        ("-a always,user -F path=/etc/f; -a always,task -S mount", "1:wrong-list 2:wrong-list", "user list"),
        ("A64 -S mount -F uid=ghost; -w /etc/f", "1:unknown-account", "Without it the load stops here"),
        ("-w /hidden/f", "1:may-not-load", "/hidden"),
        ("A64 -S mount -k -F x", "1:syntax", "put the key there"),
    ]);
    let twice = lint("A64 -S stime; -w /gone/f; -w /etc/f");
    assert!(twice[0].reason.contains("The load stops here") && twice[1].reason.contains("that got this far would"));
    let lost = &lint("A64 -S stime; -w /etc/f -p wa; -e 2")[0].related;
    assert_eq!(lost.iter().map(|line| line.number).collect::<Vec<_>>(), [2, 3]);
    assert_eq!(
        ["", "-i;"].map(|start| lint(&format!("{start}-w /gone/f"))[0].severity),
        [Severity::Error, Severity::Warning]
    );
}

#[test]
fn what_loads_depends_on_the_target() {
    let on_arm = |set: &str, auditctl: &str| {
        let target = Target { machine: Machine::Aarch64, auditctl: auditctl.parse().ok(), ..target() };
        codes(&lint_on(&source(set), &target, &Service::SeesHomes))
    };
    assert_eq!(on_arm("A64 -S chmod,fchmodat", "3.0.9"), "1:unknown-syscall");
    let watch = "A64 -F path=/etc/f -F perm=wa";
    assert_eq!(
        ["4.0.2", "4.0.5", "unknown"].map(|release| on_arm(watch, release)),
        ["1:perm-expansion", "", "1:may-not-load"]
    );
}

#[test]
fn text_that_loads_otherwise_than_it_reads() {
    check(&[
        ("-w /etc/f -k “k”", "1:odd-character", "remove the quotes"),
        ("-w /etc/f -k a\u{a0}b", "1:odd-character", "invisible"),
        (
            "-w /etc/f -k {{key}}; -w /etc/g -k $KEY; -w /srv/a/f -k <key>",
            "1:template 2:template 3:template",
            "fill in",
        ),
        ("A64 -S mount -F auid<{{ uid_min }}", "1:syntax", "fill in the template"),
        ("-b 8,192", "1:odd-number", "as 8"),
        ("A64 -S mount -F uid=0,5; A64 -S bind -F uid=010", "1:odd-number 2:odd-number", "`010` as 8"),
        ("A64 -S openat -F a2&0100 -F a0=0xffffffffffffff9c -F exit=-13 -F uid=0", "", ""),
        ("A64 -S mount -F exit>0", "1:odd-number", "without a sign"),
        ("A64 -S mount -F exit=EPERM", "1:positive-errno", "`-EPERM`"),
        ("-a exit,possible -S mount", "1:ignored-text", "without a word"),
    ]);
    let dense = lint(
        "A64 -S 1 -S 2 -S 3 -S 4 -S 5 -S 6 -S 7 -S 8 -S 9 -S 1 -S 2 -S 3 -S 4 -S 5 -S 6 -S 7 -S 8 -S 9 -S 1 -S 2 -S 3 -S 4",
    );
    assert!(dense.iter().any(|finding| matches!(finding.code, Code::IgnoredText | Code::Syntax)), "{dense:#?}");
}

#[test]
fn rules_that_can_never_match() {
    check(&[
        (
            "A64 -S mount -F auid=0 -F uid=5 -F auid>=1000 -k k",
            "1:never-matches 1:dead-key",
            "`auid=0` and `auid>=1000` cannot",
        ),
        ("A64 -S mount -F exit<0", "1:never-matches", "success=0"),
        ("A64 -S mount -F exit=-EPERM -F exit=-EACCES", "1:never-matches", "a rule for each"),
        ("A64 -S mount -F success=1 -F success=0", "1:never-matches", "at once"),
        ("A64 -S mount -F uid=0 -F euid=0 -C uid!=euid", "1:never-matches", "at once"),
        ("A64 -S getpid -F dir=/etc", "1:never-matches", "none of its calls looks one up"),
        ("A64 -S mount -F path=/etc/f -F perm=x", "1:never-matches 1:perm-and-calls", "perm=x"),
        ("A -F arch=b64 -F arch=b32 -S 5", "1:never-matches", "no ABI"),
        ("-a always,exclude -F msgtype=CWD -F msgtype=PATH", "1:never-matches", "at once"),
        ("-a never,user -F euid=0", "1:never-matches", "gives up at `euid=0`"),
        ("-a never,user -F exe=/usr/bin/x -k k", "1:never-matches 1:dead-key", "gives up at a key"),
        ("-a never,task -F exe=/usr/bin/x", "1:never-matches", "at a fork"),
        ("-a always,filesystem -F fstype=tracefs", "1:never-matches", "only `never`"),
        // Two groups, two files' owners, and a 64-bit result can all be.
        ("A64 -S mount -F gid=1 -F gid=2; A64 -S rename -F obj_uid=1 -F obj_uid=2", "", ""),
        ("A64 -S lseek -F exit=-EPERM -F success=1", "", ""),
    ]);
}

#[test]
fn rules_whose_events_others_take() {
    check(&[
        ("A64 -S ptrace -k any; A64 -S ptrace -F a0=4 -k poke", "2:shadowed 2:dead-key", "`poke` can never appear"),
        ("A64 -S ptrace -F a0=4 -k poke; A64 -S ptrace -k any", "", ""),
        ("A64 -S mount -F uid<5 -k a; A64 -S mount -F uid>=5 -k b; A64 -S mount -k a", "3:shadowed", "lines 1 and 2"),
        ("A64 -S mount -k a; A64 -S bind -k b; A64 -S mount,bind -k c; -w /etc/f -k c", "3:shadowed", "lines 1 and 2"),
        ("A64 -S mount -k a; A64 -S mount,bind -k b", "2:partly-shadowed", "mount on x86_64"),
        ("A64 -S mount -F uid=0 -F euid=0 -k a; A64 -S mount -F euid=0 -F uid=0 -k a", "2:redundant", "line 1"),
        ("N64 -S all -F uid=5; A64 -S mount -F uid=5", "2:silenced", "`never` at line 1"),
        ("A64 -S mount; N64 -S mount -F uid=5", "2:shadowed", "exception drops nothing"),
        ("A64 -S mount; N64 -S all -F exe=/usr/bin/x", "2:late-never", "line 1"),
        ("N64 -S all -F exe=/usr/bin/x; A64 -S mount", "", ""),
        ("A64 -S mount -F success=1; N64 -S mount,bind -F exit=-ENOENT", "", ""),
        ("A64 -S mount -F exit=-EPERM; N64 -S mount,bind -F success=1", "", ""),
        ("A64 -S mount -F exit=0; N64 -S mount,bind -F success=0", "", ""),
        ("A64 -S mount -F success=0; N64 -S mount,bind -F exit=-ENOENT", "2:late-never", "line 1"),
        ("A64 -S mount -F exit!=0; N64 -S mount,bind -F success=1", "2:late-never", "line 1"),
        ("-w /etc -p wa -k a; -w /etc/f -p w -k b", "2:shadowed 2:dead-key", "hard link"),
        ("-w /etc/f -p w -k b; -w /etc -p wa -k a", "", ""),
        ("-w /srv/b -p wa; -w /srv/b/link/f -p wa", "", ""),
        ("-w /bin/x -p x; -w /usr/bin/x -p wa", "1:rival-watch", "another path"),
        ("A64 -S execve -k e; -w /usr/bin/x -p x -k x", "2:partly-shadowed", "execve on x86_64"),
        ("A64 -S execve; N64 -S all -F exe=/usr/bin/x; -w /etc/f -p wa", "2:late-never", "line 1"),
        (
            "A64 -S mount -k m; A -S nosuch; -A always,exit -F arch=b64 -S mount,bind -k m",
            "1:redundant 2:unknown-syscall 3:mergeable",
            "no longer stops",
        ),
        ("-w /etc/f -p wa -k a; -w /etc/f -p w -k b", "2:rival-watch", "replaced"),
        ("-a never,task; -w /etc/f -p wa; A64 -S mount", "2:silenced 3:silenced", "restart"),
        ("A64 -S mount -F uid=5; A64 -S bind; -a never,task -F uid=5", "1:silenced", "change of user"),
        ("A64 -S execve; -a always,exclude -F msgtype>0", "1:silenced 2:logs-nothing", "whatever the order"),
        ("A64 -S mount -F uid=5; A64 -S bind; -a never,exclude -F uid=5", "1:silenced", "exclude list"),
        ("-a always,exclude -F msgtype=CWD; A64 -S mount", "", ""),
        ("A64 -S mount; -e 0", "2:logs-nothing", "-e 1"),
        // An earlier rule that is not loaded takes nothing.
        ("-i; A64 -S mount -F uid=ghost -k a; A64 -S mount -F uid=5 -k b", "2:unknown-account", ""),
    ]);
    let is_dead = |set: &str| lint(set).iter().any(|finding| finding.dead);
    assert!(is_dead("A64 -S mount -k a; A64 -S mount -k b") && is_dead("-a never,task; -w /etc/f"));
    assert!(!is_dead("-w /etc -k a; -w /etc/f -k b") && !is_dead("-w /etc/f -k a; -w /etc/f -k b"));
}

#[test]
fn rules_that_match_more_or_less_than_they_seem_to() {
    check(&[
        ("A -S getpid", "1:no-arch", "getpid on x86_64 is mkdir on i386"),
        ("A -S 59,11,322,358 -F path=/etc/f -F perm=x", "", ""),
        ("A -S 59 -F path=/etc/f -F perm=x", "1:no-arch", "execve"),
        ("A -S openat2; A -S all -F uid=5", "", ""),
        ("A64 -S mount -F auid>=1000", "1:unset-auid", "auid!=unset"),
        ("A64 -S mount -F auid>=1000 -F auid!=unset; A64 -S bind -F auid>=1000 -F auid<=60000", "", ""),
        ("-i; N -F dir=/usr/bin; A64 -S connect", "2:dir-is-not-exe", "exe="),
        ("-w /bin -p x", "1:symlink", "/usr/bin"),
        ("A -F dir=/bin/ -F perm=x", "", ""),
        ("-w /etc/*.conf", "1:wildcard", "very name"),
        ("A -F path=/etc/f -F exe=/usr/bin/x", "1:exe-on-watch", "replaced"),
    ]);
    let lacks_twin = |set: &str| lint(set).iter().any(|finding| finding.code == Code::OneAbi);
    for set in [
        "A64 -S mount",
        "A32 -S mount",
        "A64 -F path=/etc/f -F perm=wa",
        "A64 -S mount,bind; A32 -S mount",
        "A64 -S mount; A32 -S mount -F uid=0",
    ] {
        assert!(lacks_twin(set), "{set}");
    }
    for set in [
        "A64 -S mount -k a; A32 -S mount -k b",
        "A32 -S all; A64 -S mount",
        "-w /etc/f",
        "A64 -S newfstatat",
        "N64 -S mount",
    ] {
        assert!(!lacks_twin(set), "{set}");
    }
}

#[test]
fn a_home_is_hidden_only_by_the_service_that_says_so() {
    let service = |texts: &[&str]| {
        Service::of_unit("a.service", texts.iter().map(|text| (*text).to_owned()).collect::<Vec<_>>().iter())
    };
    let found = |service: Service| {
        let findings = lint_on(&source("-i; -w /root/x -p wa"), &target(), &service);
        findings.iter().find(|finding| finding.code == Code::ProtectedHome).map(|finding| finding.severity)
    };
    assert_eq!(found(service(&["[Service]\nProtectHome=true\n"])), Some(Severity::Warning));
    assert_eq!(found(service(&["ProtectHome=true\n", "ProtectHome = no\n"])), None);
    assert_eq!(found(service(&["#ProtectHome=true\n"])), None);
    assert_eq!(found(Service::Unknown), Some(Severity::Note));
}

#[test]
fn overflow_and_cost() {
    check(&[
        ("-b 64; -f 2; -w /srv -p rwxa", "1:small-backlog 2:panic-risk", "the kernel panics"),
        ("-b 64; --backlog_wait_time 60000; A64 -S openat", "1:small-backlog", "stalls for up to 60000 ticks"),
        ("-b 64; --backlog_wait_time 0; A64 -S openat", "1:small-backlog", "drops the record at once"),
        ("-b 64; -f 2; -w /etc/f; A64 -S openat -F exit=-EACCES", "", ""),
        ("A64 -S bind -k n; A64 -S connect -k n; A64 -S mount -k m", "1:mergeable", "line 2"),
    ]);
    let list =
        |length: usize| (0..length).map(|uid| format!("A64 -S mount -F uid={uid}")).collect::<Vec<_>>().join(";");
    check(&[
        (&list(3), "", ""),
        (&list(40), "40:long-walk", "walks 40 rules"),
        (&format!("A -S all -F exe=/usr/bin/x -F uid=9999; {}", list(70)), "65:past-cliff", "the dearest at line 1"),
        (&format!("N64 -S getpid; {}", list(70)), "", ""),
    ]);
}

#[test]
fn a_comment_silences_the_next_rule_or_its_file() {
    let text = "# systoll: allow no-arch, unset-auid -- on purpose\n\n# more words\n-a always,exit -S mount -F auid>=1000\n\
                -a always,exit -S bind\n## systoll: allow-file symlink\n-w /bin\n# systoll: allow no-ark\n";
    let file = File { name: "t".to_owned(), bytes: text.into() };
    let findings = lint_on(&Source::from_file(&file).unwrap(), &target(), &Service::SeesHomes);
    let left = |everywhere: &[Code]| {
        let allowances = Allowances::new(everywhere, std::slice::from_ref(&file));
        let all = findings.iter().chain(&allowances.mistakes);
        codes(&all.filter(|finding| !allowances.silence(finding)).cloned().collect::<Vec<_>>())
    };
    assert_eq!(left(&[]), "5:no-arch 8:bad-allow");
    assert_eq!(left(&[Code::NoArch]), "8:bad-allow");
}

#[test]
fn no_rule_or_key_that_is_called_dead_shows_in_any_event() {
    let (target, mut dead_rules, mut dead_keys) = (target(), 0, 0);
    let tables = target.call_tables(Kernels::Target);
    for seed in common::seeds(150) {
        let mut random = Rng::with_seed(seed);
        // A key for each line, on some of them, makes every inheritance show.
        let own_key = |(number, line): (usize, String)| line.replace(" -k b", &format!(" -k line{number}"));
        let lines: Vec<String> = random::set(&mut random, 14, false).into_iter().enumerate().map(own_key).collect();
        let source = Source::from_text("t", &lines.join("\n")).unwrap();
        let findings = lint_on(&source, &target, &Service::SeesHomes);
        let dead: Vec<usize> =
            findings.iter().filter(|finding| finding.dead).map(|finding| finding.line.number).collect();
        let sure =
            findings.iter().filter(|finding| finding.code == Code::DeadKey && finding.reason.contains("can never"));
        let keys: Vec<&str> = sure.filter_map(|finding| finding.reason.split('`').nth(1)).collect();
        (dead_rules, dead_keys) = (dead_rules + dead.len(), dead_keys + keys.len());

        let set = load(&source, &target, true).set;
        for _ in 0..400 {
            let mut event = random::event(&mut random, &tables, false);
            // The findings are about the target as it is today.
            event.system.directories.clear();
            event.system.missing.retain(|dep| !matches!(dep, Dependency::Path(_)) || random.bool());
            let outcome = Interpreter { set: &set, tables: &tables }.run(&event);
            let decider =
                outcome.decided_by.map(|index| &set.entries[index]).filter(|entry| entry.rule.list != List::Exclude);
            let logged =
                outcome.written.iter().filter_map(|step| step.key.as_deref()).flat_map(|key| key.split(KEY_SEPARATOR));
            let shows = decider.is_some_and(|entry| dead.contains(&entry.lines[0].number)) || { logged }
                .any(|key| keys.contains(&key));
            assert!(!shows, "seed {seed}\n{}{findings:#?}\n{event:#?}\n{outcome:#?}", source.text());
        }
    }
    assert!(dead_rules > 50 && dead_keys > 10, "{dead_rules} rules and {dead_keys} keys");
}

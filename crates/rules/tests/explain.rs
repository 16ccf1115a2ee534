//! `explain`'s cases against the interpreter, and the rule file that `show` makes of loaded rules.

mod common;

use common::{loaded, random, target};
use fastrand::Rng;
use systoll_rules::calls::Kernels;
use systoll_rules::emit::field_text;
use systoll_rules::explain::{Case, EventType, Explainer, PartialEvent};
use systoll_rules::load::load;
use systoll_rules::objects::NamesOnly;
use systoll_rules::rule::{Field, Rule};
use systoll_rules::set::{RuleSet, Settings};
use systoll_rules::show::Shown;
use systoll_rules::source::Source;
use systoll_rules::target::Target;
use systoll_rules::wire;

/// `CALL name=value…`, where `path`, `exe` and `groups` count as fields.
fn cases(set: &RuleSet, event: &str) -> Vec<Case> {
    let (target, mut words) = (target(), event.split(' '));
    let tables = target.call_tables(Kernels::Target);
    let event_type = words.next().unwrap();
    let mut partial = PartialEvent::new(
        EventType::call(tables[0].abi, event_type).or_else(|_| EventType::record(event_type)).unwrap(),
    );
    for (name, value) in words.map(|word| word.split_once('=').unwrap()) {
        match name {
            "path" => partial.set_paths(&value.split(',').map(str::to_owned).collect::<Vec<_>>()).unwrap(),
            "exe" => partial.set_exe(value).unwrap(),
            "groups" => partial.groups = Some(value.parse().into_iter().collect()),
            _ => partial.set(name, value, &target).unwrap(),
        }
    }
    partial.complete(&tables).unwrap();
    Explainer::new(set, &target, &tables, &NamesOnly).explain(&partial).cases
}

#[test]
fn fields_left_out_make_cases() {
    for (rules, event, wanted) in [
        ("-w /etc/f -p wa -k k", "chmod path=/etc/f", "k@1"),
        ("-w /etc/f -p wa -k k", "chmod path=/etc/g", "no"),
        ("-w /etc/f -p wa -k k", "openat path=/etc/f", "perm=wa: k@1 | no"),
        ("-w /etc/f -p wa -k k", "openat path=/etc/f a2=0", "no"),
        ("-w /etc/f -p rw -k k", "openat path=/etc/f exit=-ENOENT", "no"),
        ("-w /etc/f -p w -k w; -w /etc -p r -k r", "openat path=/etc/f", "perm=w: w@1 | r@2"),
        ("-w /etc/f -p w -k k", "rename path=/etc/g,/etc/f success=1", "k@1"),
        ("A64 -S mount -F auid>=1000 -F auid!=-1 -k k", "mount", "auid>=1000 auid!=-1: k@1 | no"),
        ("A64 -S mount -F auid>=1000 -F auid!=-1 -k k", "mount auid=unset", "no"),
        (
            "A64 -S mount -F uid<5 -k a; A64 -S mount -F uid=3 -k b; A64 -S mount -F uid>=5 -k c",
            "mount",
            "uid<5: a@1 | c@3",
        ),
        ("A64 -S mount -F exit=-EPERM -k k", "mount success=yes", "no"),
        ("A64 -S mount -F exit=-EPERM -k k", "mount success=no", "exit=-EPERM: k@1 | no"),
        ("A64 -S mount -F success=0 -k a; A64 -S mount -F exit=-EPERM -k b", "mount", "success=0: a@1 | no"),
        ("A64 -S lseek -F exit=-EPERM -k k", "lseek success=yes", "exit=-EPERM: k@1 | no"),
        ("A64 -S mount -F gid=50 -k k", "mount gid=7", "gid=50: k@1 | no"),
        ("A64 -S mount -F gid=50 -k k", "mount gid=7 groups=50", "k@1"),
        ("N -F dir=/srv/a; A64 -S connect -k k", "connect exe=/srv/a/f", "dir=/srv/a: no@1 | k@2"),
        ("A64 -S mount -k k; -a never,task -F uid=5", "mount", "uid=5: no@2 | k@1"),
        ("A64 -S mount -k k; -a always,exclude -F msgtype=SYSCALL", "mount", "no@2"),
        (
            "-a always,exclude -F exe=/usr/bin/x; A64 -S execve -F euid=0 -k k",
            "execve",
            "exe=/usr/bin/x: no@1 | euid=0: k@2 | no",
        ),
        ("A64 -S unlinkat -F dir=/srv/a -k k", "unlinkat path=/srv/a/none exit=-ENOENT", "k@1"),
        ("-w /gone/f; A64 -S mount -k k", "mount", "no"),
        ("A64 -S mount -k k; -e 0", "mount", "no"),
        ("-a never,user -F uid=5; -a always,exclude -F msgtype=CWD", "USER_AUTH", "uid=5: no@1 | -"),
    ] {
        let set = loaded(rules, &target()).set;
        let told = |case: &Case| {
            let conditions: Vec<String> =
                case.conditions.iter().map(|field| field_text(field, target().machine)).collect();
            let outcome = if case.is_logged { case.key.as_deref().unwrap_or("-") } else { "no" };
            let by =
                case.decided_by.map_or_else(String::new, |entry| format!("@{}", set.entries[entry].lines[0].number));
            format!("{}: {outcome}{by}", conditions.join(" ")).trim_start_matches(": ").to_owned()
        };
        assert_eq!(cases(&set, event).iter().map(told).collect::<Vec<_>>().join(" | "), wanted, "{rules} | {event}");
    }
}

#[test]
fn whatever_the_missing_fields_turn_out_to_be_the_outcome_is_among_the_cases() {
    let choices = [
        "path=/etc/f path=/srv/a/f path=/srv/a/in/x",
        "uid=0 uid=5 uid=1000",
        "euid=0 euid=5",
        "auid=0 auid=unset auid=1000",
        "gid=50 gid=0",
        "egid=50 egid=0",
        "groups=50 groups=",
        "exit=0 exit=-EACCES exit=-EPERM",
        "a0=2 a0=4",
        "a1=0 a1=1",
        "a2=0 a2=3",
        "exe=/usr/bin/x exe=/usr/bin/y",
        "subj_type=t subj_type=u",
        "saddr_fam=2 saddr_fam=1",
        "obj_uid=0 obj_uid=5",
        "filetype=dir filetype=file",
    ];
    let mut with_cases = 0;
    for seed in common::seeds(200) {
        let mut random = Rng::with_seed(seed);
        let source = Source::from_text("t", &random::set(&mut random, 12, true).join("\n")).unwrap();
        let set = load(&source, &target(), true).set;
        for call in ["openat", "chmod", "execve", "truncate"] {
            let all: Vec<&str> =
                choices.iter().map(|values| random.choice(values.split(' ').collect::<Vec<_>>()).unwrap()).collect();
            let some: Vec<&str> =
                all.iter().copied().filter(|field| field.starts_with("path") || random.bool()).collect();
            let [whole, of_some] = [all, some].map(|fields| cases(&set, &format!("{call} {}", fields.join(" "))));
            let [whole] = &whole[..] else { panic!("seed {seed}: {whole:#?}") };
            let is_among =
                of_some.iter().any(|case| (case.is_logged, case.decided_by) == (whole.is_logged, whole.decided_by));
            assert!(is_among, "seed {seed}, {call}\n{}{whole:#?}\n{of_some:#?}", source.text());
            with_cases += usize::from(of_some.len() > 1);
        }
    }
    assert!(with_cases > 100, "{with_cases}");
}

#[test]
fn what_the_kernel_holds_is_shown_so_that_every_release_loads_the_same() {
    let odd = "A -F path=/etc/f -F perm=r -F perm=w; N -F path=/etc/g -F perm=x; A64 -S mount -F exe!=/usr/bin/x -k a -k b\\ c; \
        A -S all -F filetype=dir; -a never,task; -a always,exclude -F msgtype=BPF; -a never,user -F subj_type=t; \
        -a never,filesystem -F fstype=tracefs; A64 -S ,";
    for seed in common::seeds(100) {
        let text = random::set(&mut Rng::with_seed(seed), 12, true).join("\n") + "\n" + &common::spelled_out(odd);
        let as_held = |set: RuleSet| -> Vec<Option<Rule>> {
            set.rules().map(|rule| wire::decode(&wire::encode(rule)?)).collect()
        };
        let held = as_held(load(&Source::from_text("t", &text).unwrap(), &target(), true).set);
        let shown = Shown::of(&held, &Settings::default(), &Target { auditctl: None, ..target() });
        assert_eq!(shown.left_out(), 0, "seed {seed}\n{}", shown.text);
        for release in ["3.0.9", "3.1.5", "4.2.1"] {
            let again = load(
                &Source::from_text("t", &shown.text).unwrap(),
                &Target { auditctl: release.parse().ok(), ..target() },
                false,
            );
            let mut once = held.clone();
            once.retain({
                let mut seen = std::collections::HashSet::new();
                move |rule| seen.insert(rule.clone())
            });
            assert!(again.refusals.is_empty() && as_held(again.set) == once, "seed {seed}, {release}\n{}", shown.text);
        }
    }
}

#[test]
fn a_rule_that_no_line_can_say_is_left_out_and_marked() {
    let watch = loaded("-w /etc/f", &target()).set.entries.remove(0).rule;
    let with_newline = Rule { fields: vec![Field::Path("/etc/a\n-D".to_owned())], ..watch.clone() };
    let shown = Shown::of(&[Some(with_newline), None, Some(watch)], &Settings::default(), &target());
    assert_eq!(
        (shown.left_out(), shown.text.matches("# LEFT OUT").count(), common::rules_of(&shown.text).len()),
        (2, 2, 2)
    );
}

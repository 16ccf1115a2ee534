//! The loader where it depends on versions, folders and the target. `tests/guest.rs` holds it to the real auditctl.

mod common;

use common::{loaded, target};
use systoll_rules::abi::Machine;
use systoll_rules::load::When;
use systoll_rules::rule::Field;
use systoll_rules::source::{File, MAX_LINES, Source};
use systoll_rules::target::Target;

fn on(machine: Machine, auditctl: &str) -> Target {
    Target { machine, auditctl: Some(auditctl.parse().unwrap()), ..target() }
}

fn folder(files: &[(&str, &str)], target: &Target) -> Result<Vec<String>, String> {
    let files: Vec<File> =
        files.iter().map(|(name, text)| File { name: (*name).to_owned(), bytes: (*text).into() }).collect();
    let source = Source::from_folder("d", &files, target).map_err(|errors| errors[0].to_string())?;
    Ok(source.lines.iter().map(|line| line.text.clone()).collect())
}

#[test]
fn what_loads_depends_on_the_release_and_the_machine() {
    use Machine::*;
    for (line, machine, refusing, taking) in [
        ("-a always,io_uring -S openat", X86_64, "3.0.9", "3.1"),
        ("A64 -S openat2", X86_64, "3.0", "3.0.1"),
        ("A -S connect -F saddr_fam=2", X86_64, "2.8.5", "3.0"),
        ("A -S mount -F exe!=/usr/bin/x", X86_64, "2.8.5", "3.0"),
        ("-a always,entry -S mount", X86_64, "3.0", "2.8.5"),
        ("-a always,exclude -F msgtype=BPF", X86_64, "2.8.5", "3.0"),
        ("-a always,exclude -F euid=0", X86_64, "3.0.9", "3.1"),
        ("-A always,exit -S mount", X86_64, "4.0.5", "4.1.1"),
        ("A64 -F path=/etc/f -F perm=wa", Aarch64, "4.0.2", "4.0.5"),
        ("A64 -S mbind", Ppc64le, "4.0.2", "4.0.3"),
        ("A64 -S kexec_file_load", S390x, "2.8.4", "2.8.5"),
    ] {
        assert!(loaded(line, &on(machine, refusing)).always_stops(), "{line} on {refusing}");
        assert!(loaded(line, &on(machine, taking)).refusals.is_empty(), "{line} on {taking}");
    }
    assert!(loaded("A64 -S chmod", &on(Aarch64, "3.0.9")).always_stops());
    assert!(loaded("A32 -S chmod", &on(Aarch64, "3.0.9")).refusals.is_empty());
    assert!(loaded("A32 -S chmod", &on(Ppc64le, "3.0.9")).always_stops());
}

#[test]
fn perm_widens_the_mask_only_after_arch_or_syscalls_in_newer_releases() {
    let mask =
        |line: &str, auditctl| format!("{:?}", loaded(line, &on(Machine::X86_64, auditctl)).set.entries[0].rule.mask);
    assert_eq!(mask("A64 -F perm=x", "3.1.2"), "all");
    assert_eq!(mask("A64 -F perm=x", "3.1.3"), "{59}");
    assert_eq!(mask("A64 -F perm=x", "4.2"), "{59, 322}");
    assert_eq!(mask("A -S mount -F perm=x", "4.0"), "{59, 165}");
    assert_eq!(mask("A64 -p x", "4.0"), "all");
    assert_eq!(mask("A -F perm=x -F arch=b64 -S mount", "4.0"), "{165}");
}

#[test]
fn a_watch_is_what_its_path_is() {
    let first = |line| loaded(line, &target()).set.entries[0].rule.fields[0].clone();
    assert_eq!(first("-w /srv/a//"), Field::Dir("/srv/a".to_owned()));
    assert_eq!(first("-w /bin"), Field::Dir("/bin".to_owned()));
    assert_eq!(first("-w /etc/f"), Field::Path("/etc/f".to_owned()));
    assert_eq!(first("-w /etc/new/"), Field::Watch("/etc/new".to_owned()));
}

#[test]
fn a_refusal_stops_the_load_unless_an_earlier_line_says_to_go_on() {
    let load = loaded(
        "A64 -S mount ; -w /gone/f ; A -S bind -F uid=ghost ; A64 -S mount ; -c ; A -F nosuch=1 ; A64 -S chmod",
        &target(),
    );
    let refusals: Vec<_> =
        load.refusals.iter().map(|refusal| (refusal.diagnostic.line.number, refusal.when, refusal.skipped)).collect();
    assert_eq!(
        refusals,
        [(2, When::Today, false), (3, When::Perhaps, false), (4, When::Always, false), (6, When::Always, true)]
    );
    assert_eq!((load.stop().unwrap().order, load.set.entries.len(), load.set.hard_deps.len()), (1, 3, 2));
}

#[test]
fn errors_name_the_likely_slip() {
    for (line, fix) in [
        ("A -F audi=5", "did you mean `auid`?"),
        ("A64 -S chmdo", "did you mean `chmod`?"),
        ("A64 -S pread64", "-S pread`"),
        ("A64 -S fchmodat2", "-S 452`"),
        ("A64 -S stime", "clock_settime does the job"),
        ("A64 -S vm86", "only other ABIs"),
        ("-w\t/etc/f", "replace the tab"),
        ("–w /etc/f", "long dash"),
        ("-w\u{a0}/etc/f", "invisible"),
        ("-w “/etc/f”", "remove the quotes"),
        ("-w /etc/f # note", "line of its own"),
        ("sudo auditctl -w /etc/f", "only auditctl's options"),
    ] {
        let message = loaded(line, &target()).refusals[0].diagnostic.to_string();
        assert!(message.starts_with("t:1: ") && message.contains(fix), "{message}");
    }
}

#[test]
fn a_folder_is_merged_as_augenrules_would() {
    let files = [
        ("10.rules", "-e 2\n-b 1\n-w /ten\n"),
        ("9.rules", "-e 1\n# c\n-w /nine\n-D\n"),
        ("a.rules", "-f 0\n-b 2\n-w /a"),
        ("b.rules", " -k b\n"),
    ];
    assert_eq!(folder(&files, &target()).unwrap(), ["-D", "-b 2", "-f 0", "-w /nine", "-w /ten", "-w /a -k b", "-e 2"]);

    let crlf = [("a.rules", "-w /a\r\n\r\n")];
    assert!(folder(&crlf, &target()).unwrap_err().contains("CRLF"));
    assert_eq!(folder(&crlf, &on(Machine::X86_64, "3.1.2")).unwrap(), ["-w /a"]);

    let spaced = [("a copy.rules", "-w /copy\n"), ("b.rules", "-w /b\n")];
    assert_eq!(folder(&spaced, &target()).unwrap(), ["-w /b"]);
    assert_eq!(folder(&spaced, &on(Machine::X86_64, "4.2")).unwrap(), ["-w /copy", "-w /b"]);
    assert!(folder(&spaced, &Target { auditctl: None, ..target() }).is_err());
}

#[test]
fn lines_that_two_awks_would_place_differently_are_refused() {
    for text in ["-w /a\n-D \n", " -e 2\n-w /a\n", "\t# c\n-w /a\n"] {
        assert!(folder(&[("a.rules", text)], &target()).unwrap_err().contains("mawk"), "{text:?}");
        assert!(folder(&[("a.rules", text)], &Target { has_gawk: true, ..target() }).is_ok());
    }
    assert!(folder(&[("a.rules", "-D \n -b 5\n  # c\n-w /a\n -e 2\n")], &target()).is_ok());
}

#[test]
fn the_tail_of_an_overlong_comment_is_read_as_a_line() {
    let source = Source::from_text("t", &format!("#{}-D", "x".repeat(6142))).unwrap();
    assert_eq!(source.lines[0].text, "-D");
}

#[test]
fn too_many_lines_are_refused() {
    assert!(Source::from_text("t", &"-D\n".repeat(MAX_LINES)).is_ok());
    assert!(Source::from_text("t", &"-D\n".repeat(MAX_LINES + 1)).unwrap_err()[0].cause.contains("limit"));
}

//! The limits of `docs/reference.md`, through the real binary, with too little time and memory for one that fails to hold.

mod common;

use std::fs;
use std::process::Command;

use common::{Run, SYSTOLL, Scratch, run};
use serde_json::{Value, json};

const CFG: &str = "root/boot/grub/grub.cfg";
const ENTRY: &str = "menuentry a { linux /v; }\n";
const RULE: &str = "-w /etc/f -p wa\n";
const FORMATS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/formats");

/// `systoll` is the binary, and `audit` an audit command for the scratch root.
fn shell(scratch: &Scratch, script: &str) -> Run {
    let start = r#"ulimit -t 20; ulimit -v 3000000; systoll() { timeout 100 "$0" "$@"; }
        audit() { systoll audit "$@" --root root --arch x86_64; }"#;
    let mut command = Command::new("sh");
    run(command.current_dir(scratch.path("")).args(["-c", &format!("{start}\n{script}"), SYSTOLL]), b"")
}

#[track_caller]
fn refuses(scratch: &Scratch, script: &str, file: &str, limit: &str) {
    let stderr = shell(scratch, script).exits(2).stderr;
    let limit = format!("{limit}, which is systoll's limit");
    assert!(stderr.contains(file) && stderr.contains(&limit), "{script}: {stderr:.2000}");
}

/// It takes no room on the disk.
fn sparse(scratch: &Scratch, name: &str, bytes: u64) {
    scratch.write(name, "");
    fs::File::options().write(true).open(scratch.path(name)).unwrap().set_len(bytes).unwrap();
}

fn each(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect()
}

fn with_rules() -> Scratch {
    let scratch = Scratch::with(&["/etc/f"]);
    scratch.write("good", RULE);
    scratch
}

#[test]
fn a_file_is_refused_by_its_size() {
    let scratch = with_rules();
    sparse(&scratch, "huge", 65 << 30);
    for (script, limit) in [
        ("audit tune huge", "16 MiB"),
        ("audit lint huge", "16 MiB"),
        ("audit explain good --records huge", "16 MiB"),
        ("audit tune good --workload huge", "256 MiB"),
        ("systoll audit tune good --facts huge", "256 MiB"),
        ("systoll compare huge huge", "256 MiB"),
        ("systoll mem --smaps huge", "256 MiB"),
        ("systoll dive show huge", "64 GiB"),
        ("systoll profile huge", "64 GiB"),
        ("audit verify good good --kernel-image huge", "2 GiB"),
        ("audit cost good --guest --auditctl-binary huge", "2 GiB"),
        ("systoll campaign --kernel-image huge -o out", "2 GiB"),
    ] {
        refuses(&scratch, script, "huge", limit);
    }
    let stderr = shell(&scratch, "audit verify good --other-kernel-image good --selinux-policy huge").exits(2).stderr;
    assert!(stderr.contains("huge is not a file of at most 64 MiB"), "{stderr}");
    sparse(&scratch, "bundle/bundle.json", (256 << 20) + 1);
    refuses(&scratch, "audit apply bundle --next-boot --dry-run", "bundle.json", "256 MiB");
}

#[test]
fn a_file_of_just_the_limit_is_read() {
    let scratch = with_rules();
    let comments = format!("{:#<4095}\n", "").repeat(4096);
    scratch.write("full", RULE.to_owned() + &comments[RULE.len()..]);
    shell(&scratch, "cat full | audit diff good -").exits(0);
    refuses(&scratch, "echo | cat full - | audit diff good -", "<stdin>", "16 MiB");
}

#[test]
fn an_endless_input_ends() {
    let scratch = with_rules();
    for (script, file, limit) in [
        ("audit tune /dev/zero", "/dev/zero", "16 MiB"),
        ("yes | audit explain good", "<stdin>", "16 MiB"),
        ("systoll mem --smaps /dev/zero", "/dev/zero", "256 MiB"),
        ("systoll dive show /dev/zero", "/dev/zero", "line 1 is longer than 1 MiB"),
        ("yes '' | systoll profile -", "-:", "1 MiB of blank lines in a row"),
        ("yes '#' | systoll profile -", "-:", "no sample in its first 1000000 lines"),
        ("yes '\n\n\n\n\n\n\n\n#' | systoll dive show -", "-:", "no call in its first 10000000 lines"),
    ] {
        refuses(&scratch, script, file, limit);
    }
    for command in ["dive show", "profile"] {
        assert!(shell(&scratch, &format!("yes | systoll {command} -")).exits(2).stderr.contains("line 1 reads `y`"));
    }
}

#[test]
fn a_named_pipe_needs_a_writer_which_may_be_slow() {
    let scratch = with_rules();
    shell(&scratch, "mkdir rules.d; mkfifo pipe slow rules.d/a.rules").exits(0);
    std::thread::scope(|scope| {
        for script in ["audit tune pipe", "systoll compare pipe good", "systoll dive show pipe"] {
            scope.spawn(|| refuses(&scratch, script, "pipe", "no writer for 5 s"));
        }
        shell(&scratch, "(sleep 5.2; cat good) >slow & audit diff good slow").exits(0);
    });
    let stderr = shell(&scratch, "audit tune rules.d").exits(2).stderr;
    assert!(stderr.contains("a.rules:1: cannot read it: it is a named pipe"), "{stderr}");
    refuses(&scratch, "audit verify good good --kernel-image pipe", "pipe", "2 GiB");
}

#[test]
fn rules_are_counted() {
    let scratch = with_rules();
    let rules = |count| each(count, |at| format!("-a always,exit -F uid={at}\n"));
    for (text, script, limit) in [
        (rules(20_001), "audit tune file", "more than 20000 lines of rules"),
        (format!("-w {}\n", "/d".repeat(1001)), "audit diff file file", "1000 folders deep"),
        ("\n".repeat(16 << 20), "audit lint file", "1000000 lines with its comments"),
        (
            each(10_001, |at| format!("type=A msg=audit(1:{at}): a=1\n")),
            "audit explain good <file --records file",
            "10000 events",
        ),
    ] {
        scratch.write("file", text);
        refuses(&scratch, script, "file", limit);
    }
    scratch.write("file", rules(10_001));
    refuses(&scratch, "audit tune file file", "together", "more than 20000 lines of rules");

    // Past these, nothing is proved.
    for (text, limit) in [
        ("-r 1\n".repeat(257), "256 settings and `-q` lines"),
        (each(257, |at| format!("-w /{at}/f\n")), "256 reasons"),
    ] {
        scratch.write("file", text);
        let undecided = shell(&scratch, "tac file >more; audit diff file more").exits(3);
        assert!(undecided.stdout.contains(limit), "{undecided:?}");
    }
}

#[test]
fn a_folder_of_rules_is_limited_as_a_whole() {
    let scratch = with_rules();
    scratch.write("rules.d/0.rules", RULE);
    shell(&scratch, "ln -s /dev/null rules.d/masked.rules; audit diff good rules.d").exits(0);
    (1..=2).for_each(|name| scratch.write(&format!("rules.d/{name}.rules"), "\n".repeat(500_000)));
    refuses(&scratch, "audit tune rules.d", "rules.d/2.rules", "1000000 lines with its comments");
    (1..=4).for_each(|name| sparse(&scratch, &format!("rules.d/{name}.rules"), 16 << 20));
    refuses(&scratch, "audit tune rules.d", "rules.d", "larger than 64 MiB together");
}

#[test]
fn a_huge_folder_is_refused() {
    let (scratch, memory) = (with_rules(), tempfile::tempdir_in("/dev/shm").unwrap());
    let (root, mut folder) = (memory.path(), memory.path().join("huge"));
    fs::create_dir(&folder).unwrap();
    (0..=100_000).for_each(|name| drop(fs::File::create(folder.join(name.to_string())).unwrap()));
    fs::create_dir_all(root.join("boot/loader")).unwrap();
    fs::create_dir_all(root.join("usr")).unwrap();
    for (place, words) in [
        ("rules.d", "audit tune rules.d --arch x86_64"),
        ("usr/src", "headers --kernel 6.1"),
        ("boot/loader/entries", "boot"),
    ] {
        fs::rename(&folder, root.join(place)).unwrap();
        folder = root.join(place);
        refuses(&scratch, &format!("cd {}; systoll {words} --root .", root.display()), place, "100000 files");
    }
}

#[test]
fn a_targets_files_are_limited_too() {
    for (path, script) in [
        ("/etc/passwd", "audit tune good"),
        ("/var/lib/dpkg/status", "audit tune good"),
        ("/lib/systemd/system/auditd.service", "audit lint good"),
        ("/etc/os-release", "systoll headers --root root --kernel 6.1"),
    ] {
        let scratch = with_rules();
        sparse(&scratch, &format!("root{path}"), 1 << 30);
        refuses(&scratch, script, path, "256 MiB");
    }
    let scratch = with_rules();
    ["", ".d/a.conf"].iter().zip(["lib", "etc"]).for_each(|(name, folder)| {
        sparse(&scratch, &format!("root/{folder}/systemd/system/auditd.service{name}"), 3 << 20);
    });
    refuses(&scratch, "audit lint good", "auditd.service", "4 MiB");

    // `mem` goes on with the rest of a copy.
    scratch.write("root/proc/meminfo", "MemTotal: 8 kB\n");
    ["zoneinfo", "7/smaps"].iter().for_each(|name| sparse(&scratch, &format!("root/proc/{name}"), 1 << 30));
    let notes = shell(&scratch, "systoll mem --root root --json").exits(0).json()["notes"].to_string();
    assert!(
        ["zoneinfo", "7/smaps"].iter().all(|name| notes.contains(&format!("{name}: it is larger than 256 MiB"))),
        "{notes}"
    );
}

#[test]
fn a_grub_script_cannot_run_away() {
    let scratch = Scratch::new();
    let large = format!("a=x\n{}", "a=$a$a\n".repeat(14));
    let loops = format!("for x in {}; do ", "1 ".repeat(100)).repeat(4) + &"done; ".repeat(4);
    for (text, limit) in [
        ("#".repeat((4 << 20) + 1), "4 MiB"),
        ("if a; then ".repeat(100_000), "nested more than 40 deep"),
        ("a ".repeat(2001), "more than 2000 words"),
        ("source $prefix/grub.cfg".to_owned(), "60 levels deep"),
        ("function f { f; }\nf".to_owned(), "60 levels deep"),
        ("submenu s { ".repeat(17) + &"}\n".repeat(17), "nested more than 16 deep"),
        (ENTRY.repeat(5000), "5000 entries"),
        (loops, "300000 commands"),
        (each(1001, |at| format!("v{at}=1\n")), "1000 variables"),
        (each(1001, |at| format!("export v{at}\n")), "1000 variables"),
        (format!("{large}echo {}", "\"$a\"".repeat(300_000)), "expands to more than 32 MiB"),
    ] {
        scratch.write(CFG, format!("{ENTRY}{text}"));
        refuses(&scratch, "systoll boot --root root", "/boot/grub/grub.cfg", limit);
    }
    scratch.write(CFG, format!("{ENTRY}source $prefix{}", "/a".repeat(100_000)));
    refuses(&scratch, "systoll boot --root root", "/boot/grub/a/a", "100 folders deep");

    scratch.write(CFG, ENTRY.to_owned() + &each(8, |at| format!("source $prefix/{at}.cfg\n")));
    (0..8).for_each(|at| scratch.write(&format!("root/boot/grub/{at}.cfg"), "#".repeat(4 << 20)));
    refuses(&scratch, "systoll boot --root root", "7.cfg", "32 MiB together");
}

#[test]
fn the_other_boot_files_are_limited() {
    let scratch = Scratch::new();
    scratch.write(CFG, format!("### BEGIN /etc/grub.d/10_linux ###\n{ENTRY}"));
    let doubled = |times| format!("a=x\n{}", "a=$a$a\n".repeat(times));
    for (text, limit) in [
        ("#".repeat((32 << 10) + 1), "32 KiB"),
        (format!("a={}", "\"${a:-".repeat(1000)), "nested more than 20 deep"),
        (doubled(40), "longer than 65536 bytes"),
        (doubled(16) + &each(3000, |at| format!("v{at}=$a\n")), "expand to more than 4 MiB"),
    ] {
        scratch.write("root/etc/default/grub", text);
        let stderr = shell(&scratch, "systoll boot args --root root --all --add b --dry-run").exits(2).stderr;
        assert!(stderr.contains("/etc/default/grub") && stderr.contains(limit), "{stderr}");
    }
    let scratch = Scratch::new();
    (0..=5000).for_each(|name| scratch.write(&format!("root/boot/loader/entries/{name}.conf"), ""));
    refuses(&scratch, "systoll boot --root root", "/boot/loader/entries", "5000 entries");
}

#[test]
fn results_are_limited() {
    let scratch = with_rules();
    let report = |name: &str| format!("1,,{name},1,100\n");
    let mut bill: Value = serde_json::from_slice(&fs::read(format!("{FORMATS}/bill-1.json")).unwrap()).unwrap();
    bill["callers"][0]["groups"] = json!(Vec::from_iter(0..10_000));
    bill["syscalls"][0]["by_caller"] = json!(vec![json!({ "caller": 0, "count": 1 }); 5001]);
    let events = each(65, |at| format!("a 1.0: e{at}: 1000 f\n"));
    let group = format!("# Samples: 1 of events '{{ {} }}'\n", each(63, |at| format!("e{at}, ")) + "e");
    let wide_rows = each(12, |at| format!("{}[.] f{at}{}\n", "1% ".repeat(64), "f".repeat(500_000)));
    for (text, script, limit) in [
        ("[".repeat(100_000), "systoll compare file file", "nested more than 127 deep"),
        (
            each(2001, |at| report(&format!("e{at}"))),
            "systoll compare file good --calls 1",
            "2000 events in one report",
        ),
        (report("e").repeat(100_001), "systoll compare file good --calls 1", "100000 reports"),
        (bill.to_string(), "audit tune good --workload file", "50000000"),
        (events, "systoll profile file", "64 events"),
        (group + &wide_rows, "systoll profile file", "take more than 1 GiB"),
    ] {
        scratch.write("file", text);
        refuses(&scratch, script, "file", limit);
    }
}

#[test]
fn what_is_too_deep_is_cut_off() {
    let scratch = Scratch::new();
    scratch.write("trace", each(1000, |depth| format!(" 0)   |  {}f() {{\n", "  ".repeat(depth))));
    assert_eq!(shell(&scratch, "systoll dive show trace --depth 1 --json").exits(0).json()["unread_lines"], 800);
    scratch.write("script", format!("a 1.0: e:\n{}", "\t1000 f (b)\n".repeat(10_000)));
    shell(&scratch, "systoll profile script --folded out").exits(0);
    assert_eq!(scratch.read("out").matches(";f").count(), 512);
}

/// With a function for each of these offsets in `strings`.
fn elf(strings: &[u8], offsets: &[u32], packed: &[u8]) -> Vec<u8> {
    let function = |name: &u32| [u64::from(*name) | 0x1_0012 << 32, 0x1000, 1].map(u64::to_le_bytes).concat();
    let symbols: Vec<u8> = [vec![0; 24]].into_iter().chain(offsets.iter().map(function)).flatten().collect();
    // Each with the offset of its name, its type, and the section that it links to.
    let sections: [(u64, u64, u64, &[u8]); 5] =
        [(0, 0, 0, b""), (0, 3, 0, b"\0.gnu_debugdata\0"), (0, 3, 0, strings), (0, 2, 2, &symbols), (1, 1, 0, packed)];
    let mut words = vec![0x0001_0102_464c_457f, 0, 0x1_003e_0003, 0, 0, 64, 64 << 32, 0x0001_0005_0040_0000];
    let mut contents = Vec::new();
    for (name, kind, link, bytes) in sections {
        words.extend([name | kind << 32, 0, 0, 64 * 6 + contents.len() as u64, bytes.len() as u64, link, 8, 24]);
        contents.extend(bytes);
        contents.resize(contents.len().next_multiple_of(8), 0);
    }
    words.into_iter().flat_map(u64::to_le_bytes).chain(contents).collect()
}

#[test]
fn a_small_program_cannot_stand_for_a_huge_one() {
    let (scratch, script) = (Scratch::new(), "systoll func ./program:gone --dry-run --no-tracefs -p $$");
    scratch.write("program", elf(&[&[b'f'; 500_000][..], b"\0"].concat(), &[0; 20_000], b""));
    refuses(&scratch, script, "program", "100 times their table");

    // Its first chunk stands for 2 MB, and can be repeated.
    let xz = include_bytes!("data/zeros.xz");
    let chunk = &xz[24..31 + usize::from(u16::from_be_bytes([xz[27], xz[28]]))];
    let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars();
    let doubling: String = digits.map(|digit| format!("S_IS{digit}_S{digit}_E")).collect();
    scratch.write(
        "program",
        elf(format!("_Z4gone1aIiiE{doubling}\0").as_bytes(), &[0], &[&xz[..24], &chunk.repeat(4000)].concat()),
    );
    let stderr = shell(&scratch, script).exits(2).stderr;
    assert!(stderr.contains("has no code for `_Z4gone"), "{stderr:.2000}");

    // This one has its only symbols in such a section.
    scratch.write("program", include_bytes!("../fuzz/seeds/elf/packed"));
    shell(&scratch, &script.replace("gone", "f")).exits(0);
}

#[test]
fn smaps_with_carriage_returns_alone_says_so() {
    let scratch = Scratch::new();
    scratch.write("smaps", "1000-2000 r-xp 00000000 fe:00 7 /bin/db\rSize: 4 kB\rRss: 4 kB\r");
    let stderr = shell(&scratch, "systoll mem --smaps smaps").exits(2).stderr;
    assert!(stderr.contains("smaps: its lines end in carriage returns alone"), "{stderr}");
    shell(&scratch, "tr '\\r' '\\n' <smaps | systoll mem --smaps -").exits(0);
}

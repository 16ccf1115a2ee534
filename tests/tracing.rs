//! `sleep`, `clock`, `func`, `dive` and `profile` against real kernels. Whatever changes tracefs does so in a guest,
//! whose clock counts instructions, so that times repeat.

mod common;

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use common::inside::{command, run_beside_other_guests, systoll};
use common::traced::{assert_has, compile, list, named, names, number};
use common::{Scratch, wait_until};
use rustix::mount::{MountFlags, mount};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use systoll_formats::maps::Region;
use systoll_guest::Clock;

const SUBJECT: &str = "/tools/subject/program";
const TRACEFS: &str = "/sys/kernel/tracing";

static FIGURES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// For the manual: `--nocapture` shows it.
fn tell(figure: String) {
    FIGURES.lock().unwrap().push(figure);
}

fn in_guest(kernel: &str, kernel_args: &str, test: fn()) {
    let scratch = std::cell::OnceCell::new();
    let tools = || {
        let scratch = scratch.get_or_init(Scratch::new);
        let programs = [("subject", "subject.c", "-pie -fPIE"), ("thrower", "thrower.cpp", "-static")];
        programs.map(|(name, source, flags)| (name.to_owned(), compile(source, flags, scratch.path(name)))).into()
    };
    run_beside_other_guests(kernel, Clock::Instructions, kernel_args, tools, move || {
        test();
        format!("Linux {}\n{}", systoll_linux::uname().0, FIGURES.lock().unwrap().join("\n"))
    });
}

fn start(words: &str) -> Child {
    Command::new(SUBJECT).args(words.split(' ')).spawn().unwrap()
}

#[track_caller]
fn result(words: &str) -> Value {
    systoll(&format!("--json {words}")).exits(0).json()
}

fn read(file: &str) -> String {
    fs::read_to_string(format!("{TRACEFS}/{file}")).unwrap()
}

fn write(file: &str, value: &str) {
    fs::write(format!("{TRACEFS}/{file}"), format!("{value}\n")).unwrap_or_else(|error| panic!("{file}: {error}"));
}

fn listing(folder: &str) -> Vec<String> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// All that a tracer could leave behind.
fn tracing_state() -> BTreeMap<&'static str, String> {
    let files = "current_tracer tracing_on trace_options set_ftrace_filter set_ftrace_pid set_graph_function set_graph_notrace \
                 max_graph_depth tracing_thresh uprobe_events kprobe_events set_event enabled_functions options/funcgraph-proc \
                 options/funcgraph-abstime options/funcgraph-tail options/funcgraph-irqs buffer_size_kb";
    let mut state: BTreeMap<_, _> = files.split_whitespace().map(|file| (file, read(file))).collect();
    state.insert("instances", listing(&format!("{TRACEFS}/instances")).join(" "));
    state.insert("journals", listing("/run/systoll").join(" "));
    state
}

/// As another user of tracefs might have left it.
fn mount_tracefs_with_anothers_set_up() {
    mount("tracefs", TRACEFS, "tracefs", MountFlags::empty(), None).unwrap();
    fs::create_dir(format!("{TRACEFS}/instances/theirs")).unwrap();
    for (file, value) in [
        ("uprobe_events", "p:theirs/probe /init:0x1000"),
        ("set_graph_function", "vfs_write"),
        ("max_graph_depth", "3"),
        ("buffer_size_kb", "100"),
        ("options/funcgraph-irqs", "0"),
    ] {
        write(file, value);
    }
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Interrupt,
    TargetDies,
    Kill,
    /// So that only the next run can tidy up.
    KillWithWatchdog,
}

/// `words` must watch a napping subject.
fn check_nothing_is_left(words: &str, ends: &[End], is_at_work: impl Fn(u32) -> bool) {
    let before = tracing_state();
    for end in ends {
        let mut target = start("naps 100000 50000");
        let words = format!("--json {words} --duration 1h -p {}", target.id());
        let run = command(&words).stdout(Stdio::piped()).spawn().unwrap();
        wait_until("it traces", || is_at_work(target.id()));
        std::thread::sleep(Duration::from_millis(300));
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.id())).unwrap();
        match end {
            End::Interrupt => signal(run.id(), Signal::INT),
            End::TargetDies => target.kill().unwrap(),
            End::Kill => signal(run.id(), Signal::KILL),
            End::KillWithWatchdog => {
                [children.trim().parse().unwrap(), run.id()].into_iter().for_each(|pid| signal(pid, Signal::KILL))
            }
        }
        let output = run.wait_with_output().unwrap();
        match end {
            End::Interrupt => assert_has(String::from_utf8_lossy(&output.stdout), "Interrupted after"),
            End::TargetDies => assert_has(String::from_utf8_lossy(&output.stdout), "The process ended after"),
            End::Kill => wait_until("the watchdog is done", || listing("/run/systoll").is_empty()),
            End::KillWithWatchdog => {
                assert_ne!(tracing_state(), before);
                assert_has(&result(&format!("func tiny -- {SUBJECT} nest 1"))["notes"], "An earlier run was killed");
            }
        }
        assert_eq!(tracing_state(), before, "{end:?}");
        assert!(*end == End::TargetDies || target.try_wait().unwrap().is_none(), "the target died: {end:?}");
        target.kill().and_then(|()| target.wait()).unwrap();
    }
}

/// The kernel works on for a while after it has booted, and puts off some work for a second after perf events close.
fn wait_until_idle() {
    std::thread::sleep(Duration::from_secs(2));
    wait_until("nothing else runs", || fs::read_to_string("/proc/loadavg").unwrap().contains(" 1/"));
}

fn check_sleep() {
    wait_until_idle();
    let found = result("sleep -n 20");
    assert_eq!(names(&found["variants"], 9), ["default", "no-slack", "realtime", "ptrace"]);
    let (split, median) = (&found["splits"][0], |name| number(&named(&found["variants"], name)["median_ns"]));
    assert!((45_000.0..=50_000.0).contains(&number(&split["slack_ns"])), "{split}");
    assert!(number(&split["run_queue_ns"]) > 0.0 && list(&split["wakeups"]).len() == 5, "{split}");
    assert!(median("realtime") < median("default") - 45_000.0 && median("ptrace") > median("default"), "{found}");

    let watched = result(&format!("sleep -- {SUBJECT} naps 50 300"));
    assert!((50.0..55.0).contains(&number(&watched["wait"]["count"])), "{watched}");
    assert!((300_000.0..360_000.0).contains(&number(&watched["wait"]["median_ns"])), "{watched}");
    // A process that starts later must be picked up.
    let nested = result(&format!("sleep -- /tools/systoll/program clock -- {SUBJECT} naps 20 5000"));
    let napper = list(&nested["threads"])
        .iter()
        .find(|thread| (15.0..25.0).contains(&number(&thread["wakeups"])) && number(&thread["wait_ns"]) > 7e7);
    assert!(napper.is_some(), "{}", nested["threads"]);
}

/// Nothing keeps a real-time thread from its CPU, least of all systoll's own attaching.
fn check_sleep_invents_no_delay() {
    let mut napper = start("urgent naps 100000 500");
    let delay = &result(&format!("sleep --duration 200ms -p {}", napper.id()))["delay"];
    napper.kill().and_then(|()| napper.wait()).unwrap();
    assert!(number(&delay["count"]) > 100.0 && number(&delay["max_ns"]) < 500_000.0, "{delay}");
}

fn check_clock(source: &str, falls_back: bool) {
    // The kernel takes a second after boot to refine the TSC.
    while fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource").unwrap()
        == "tsc-early\n"
    {
        std::thread::sleep(Duration::from_millis(100));
    }
    let found = result(&format!("clock -- {SUBJECT} clocks 100"));
    assert_eq!((&found["clock_source"], &found["falls_back"]), (&json!(source), &json!(falls_back)));
    let in_vdso = ["CLOCK_MONOTONIC", "CLOCK_MONOTONIC_COARSE", "CLOCK_THREAD_CPUTIME_ID"]
        .map(|name| named(&found["clocks"], name)["in_vdso"] == true);
    assert_eq!(in_vdso, [!falls_back, true, false]);
    tell(format!("clock: a read of {source} takes {}", named(&found["clocks"], "CLOCK_MONOTONIC")["read_ns"]));
    let syscalls = if falls_back { 100 } else { 0 };
    for (name, due) in [
        ("CLOCK_MONOTONIC", [100, 100, syscalls]),
        ("gettimeofday", [100, 100, syscalls]),
        ("CLOCK_THREAD_CPUTIME_ID", [200; 3]),
    ] {
        let reading = named(&found["usage"]["readings"], name);
        assert_eq!(
            json!([reading["reads"], reading["vdso_calls"], reading["syscalls"]]),
            json!(due),
            "{name}: {}",
            found["usage"]
        );
    }
}

#[track_caller]
fn assert_calls(found: &Value, name: &str, [calls, returns]: [u64; 2]) {
    let function = named(&found["functions"], name);
    assert_eq!(json!([function["calls"], function["corrected"]["count"]]), json!([calls, returns]), "{found}");
}

fn check_func_times_threads_and_children() {
    wait_until_idle();
    let found = result(&format!("func {SUBJECT}:spin -- {SUBJECT} spin 100 20"));
    assert_calls(&found, "spin", [300, 300]);
    let spin = &found["functions"][0];
    assert!(
        (19_000.0..22_000.0).contains(&number(&spin["corrected"]["median_ns"])) && spin["too_short"] == false,
        "{spin}"
    );
    assert!(number(&spin["raw"]["median_ns"]) > number(&spin["corrected"]["median_ns"]), "{spin}");
    tell(format!("func: 20000 reads {}, and {} corrected", spin["raw"]["median_ns"], spin["corrected"]["median_ns"]));
}

fn check_func_on_every_kind_of_function() {
    let found = result(&format!("func descend tiny libc:getppid kernel:getppid -- {SUBJECT} nest 40"));
    for (name, calls) in [("descend", 200), ("tiny", 40), ("getppid", 40), ("__x64_sys_getppid", 40)] {
        assert_calls(&found, name, [calls; 2]);
    }
    assert_eq!(
        json!([
            named(&found["functions"], "descend")["recursive_calls"],
            named(&found["functions"], "tiny")["too_short"]
        ]),
        json!([160, true])
    );

    let mut running = start("jump 40 0 3");
    assert_calls(&result(&format!("func leap --no-tracefs --duration 1m -p {}", running.id())), "leap", [40, 20]);
    assert!(running.wait().unwrap().success());

    let found = result("func Table::scan -- /tools/thrower/program");
    assert_calls(&found, "db::Table::scan(int)", [100, 50]);
    assert_calls(&found, "db::Table::scan(double)", [100, 100]);
    assert_eq!(found["notes"], json!([]), "the program must end well");

    let found = result("func output::Output::failure -- /tools/systoll/program dive show /nowhere");
    assert_eq!(named(&found["functions"], "systoll::output::Output::failure")["calls"], 1);
}

fn check_func_pins_little_for_many_threads() {
    let mut crowd =
        Command::new(SUBJECT).args(["crowd", "5"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    crowd.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let words = format!("--json func tiny --no-tracefs --count-only --duration 1h -p {}", crowd.id());
    let run = command(&words).stdout(Stdio::piped()).spawn().unwrap();
    let rings = || {
        let maps = fs::read_to_string(format!("/proc/{}/maps", run.id())).unwrap();
        let rings = maps.lines().filter(|line| line.contains("perf_event")).map(|line| Region::parse(line.as_bytes()));
        Vec::from_iter(rings.flatten().map(|ring| ring.end - ring.start))
    };
    wait_until("each thread has a ring", || rings().len() > 100);
    let bytes: u64 = rings().iter().sum();
    assert!(bytes < 33 << 20, "{bytes}");
    std::thread::sleep(Duration::from_secs(1));
    drop(crowd.stdin.take());
    let found: Value = serde_json::from_slice(&run.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(found["functions"][0]["calls"], 500, "{found}");
    assert!(crowd.wait().unwrap().success());
    tell(format!("func: the rings of 101 threads take {bytes} bytes"));
}

fn check_why_blames_uprobes() {
    let mut caller = start("nest 1000000000");
    let words = format!("func tiny --count-only --duration 1h -p {}", caller.id());
    let mut prober = command(&words).stdout(Stdio::null()).spawn().unwrap();
    wait_until("it probes", || read("uprobe_events").contains("probe2"));
    std::thread::sleep(Duration::from_millis(100));
    let found = result(&format!("why --duration 100ms -p {}", caller.id()));
    caller.kill().and_then(|()| caller.wait()).and_then(|_| prober.wait()).unwrap();
    let ns = |name| list(&found["parts"]).iter().find(|part| part["name"] == name).map_or(0.0, |it| number(&it["ns"]));
    assert!(found["blamed"] == json!(["tracing"]) && ns("tracing") > 5.0 * ns("other-kernel"), "{}", found["parts"]);
}

/// Someone has set `tracing_thresh` since, so that stays.
fn check_a_stored_journal_is_undone() {
    let before = tracing_state();
    fs::create_dir(format!("{TRACEFS}/instances/systoll_old")).unwrap();
    write("uprobe_events", "p:theirs/probe /init:0x1000\np:systoll_old/probe1 /init:0x2000");
    write("max_graph_depth", "9");
    write("set_graph_function", "vfs_read");
    fs::create_dir_all("/run/systoll").unwrap();
    fs::write("/run/systoll/tracefs-1-old", include_str!("data/formats/tracefs-1.jsonl")).unwrap();
    assert_has(&result(&format!("func tiny -- {SUBJECT} nest 1"))["notes"], "have now been undone");
    assert_eq!(tracing_state(), before);
}

fn check_func_leaves_nothing(ends: &[End]) {
    let is_probing = |_| read("uprobe_events").contains("probe4");
    check_nothing_is_left("func libc:usleep", ends, is_probing);
}

fn path_to<'a>(trace: &'a Value, name: &str) -> Vec<&'a str> {
    let mut path = Vec::new();
    for row in list(&trace["tree"]) {
        path.truncate(number(&row["depth"]) as usize);
        path.push(row["name"].as_str().unwrap());
        if row["name"] == name {
            return path;
        }
    }
    panic!("no {name} in {trace}")
}

fn check_dive_tells_two_file_systems_apart() {
    let before = tracing_state();
    for kind in ["tmpfs", "ramfs"] {
        fs::create_dir(format!("/{kind}")).unwrap();
        mount(kind, format!("/{kind}"), kind, MountFlags::empty(), None).unwrap();
        fs::write(format!("/{kind}/file"), [1; 4096]).unwrap();
    }
    // The loader reads too.
    let trace = result(&format!("dive pread -o /tmp/tmpfs -- {SUBJECT} pread /tmpfs/file 60"));
    assert!((60.0..66.0).contains(&number(&trace["invocations"])), "{trace}");
    assert_eq!(path_to(&trace, "shmem_file_read_iter"), ["__x64_sys_pread64", "vfs_read", "shmem_file_read_iter"]);

    let plain = Command::new(SUBJECT).args(["pread", "/ramfs/file", "2000"]).output().unwrap().stdout;
    let plain_ns: f64 = String::from_utf8(plain).unwrap().trim().parse().unwrap();
    let mut reader = start("pread /ramfs/file 0");
    let trace = result(&format!("dive pread64 -o /tmp/ramfs --buffer 64 -p {}", reader.id()));
    reader.kill().and_then(|()| reader.wait()).unwrap();
    assert_has(&trace["notes"], "The buffer was full");
    let (inflation, traced_ns) = (&trace["inflation"], number(&trace["inflation"]["traced_ns"]));
    let (added_ns, truly_ns) = (number(&inflation["added_ns"]), traced_ns - plain_ns);
    assert!(inflation["basis"] == "untraced" && (added_ns / truly_ns - 1.0).abs() < 0.1, "{inflation}, {plain_ns}");
    let modelled_ns = number(&trace["recording"]["tracing_ns_per_call"]) * number(&inflation["traced_calls"]);
    assert!((modelled_ns / truly_ns - 1.0).abs() < 0.25, "{inflation}, {}", trace["recording"]);

    tell(format!(
        "dive: {plain_ns} becomes {traced_ns}; the inflation is given as {added_ns}, and modelled as {modelled_ns}"
    ));
    tell(systoll("dive diff /tmp/tmpfs /tmp/ramfs").exits(1).stdout);
    let diff = systoll("dive diff /tmp/tmpfs /tmp/ramfs --json").exits(1).json();
    let change = |name| json!([named(&diff["changes"], name)["change"], named(&diff["changes"], name)["callers"][1]]);
    assert_eq!(change("shmem_file_read_iter"), json!(["vanished", "vfs_read"]));
    assert_eq!(change("generic_file_read_iter"), json!(["appeared", "vfs_read"]));
    assert_eq!(tracing_state(), before);
}

/// One recording by hand, printed by the kernel with each mix of columns.
fn check_dive_reads_every_column_and_leaves_another_tracer_alone() {
    for (file, value) in [
        ("set_graph_function", "__x64_sys_clock_nanosleep"),
        ("max_graph_depth", "0"),
        ("options/funcgraph-irqs", "1"),
        ("buffer_size_kb", "1000"),
    ] {
        write(file, value);
    }
    // Patching every function takes long under emulation.
    write("set_ftrace_filter", "*nanosleep* schedule hrtimer_* __sysvec_* irq_e* finish_task_switch* *_task_fair");
    write("current_tracer", "function_graph");
    [start("naps 5 700"), start("naps 5 1100")].iter_mut().for_each(|napper| assert!(napper.wait().unwrap().success()));
    write("tracing_on", "0");

    let before = (tracing_state(), read("trace"));
    assert_has(
        systoll(&format!("dive read -- {SUBJECT} nest 1")).exits(2).stderr,
        "someone else is using function_graph",
    );
    assert_eq!((tracing_state(), read("trace")), before);

    let show = || {
        fs::write("/tmp/trace", read("trace")).unwrap();
        result("dive show /tmp/trace")
    };
    let first = show();
    let root = &first["tree"][0];
    assert_eq!(json!([root["calls"], root["cut_calls"]]), json!([10, 0]), "{first}");
    assert!(number(&root["off_cpu_ns"]) > 9e6_f64.max(0.9 * number(&root["total_ns"])), "{root}");
    for (option, value) in [
        ("funcgraph-abstime", "1"),
        ("funcgraph-proc", "1"),
        ("latency-format", "1"),
        ("funcgraph-tail", "1"),
        ("funcgraph-overrun", "1"),
        ("funcgraph-overhead", "0"),
        ("funcgraph-cpu", "0"),
    ] {
        write(&format!("options/{option}"), value);
        let trace = show();
        assert_eq!((&trace["tree"], &trace["unread_lines"]), (&first["tree"], &json!(0)), "{option}");
    }
    write("options/funcgraph-duration", "0");
    assert_eq!(names(&show()["tree"], usize::MAX), names(&first["tree"], usize::MAX));
}

fn check_dive_leaves_nothing(ends: &[End]) {
    let follows = |pid: u32| {
        let folders = listing(&format!("{TRACEFS}/instances"))
            .into_iter()
            .map(|name| format!("instances/{name}/"))
            .chain([String::new()]);
        let mut lists =
            folders.filter_map(|folder| fs::read_to_string(format!("{TRACEFS}/{folder}set_ftrace_pid")).ok());
        lists.any(|pids| pids.trim() == pid.to_string())
    };
    check_nothing_is_left("dive clock_nanosleep", ends, follows);
}

/// The older kernel can also record a part of systoll's own switches to the subject.
fn check_dive_counts_only_what_was_asked_for() {
    let trace = result(&format!("dive clock_nanosleep --depth 2 -- {SUBJECT} naps 7 20000"));
    let roots = Vec::from_iter(list(&trace["tree"]).iter().filter(|row| row["depth"] == 0).map(|row| &row["name"]));
    assert_eq!(json!([trace["invocations"], roots]), json!([7, ["__x64_sys_clock_nanosleep"]]), "{trace}");
    let none = systoll(&format!("dive nanosleep -- {SUBJECT} naps 3 1000")).exits(3);
    assert_has(none.stdout, "glibc often calls `clock_nanosleep`");
}

/// At real-time priority, the subject does not wait while systoll reads the samples. Its stack is shallower than
/// systoll's, so only a little of either is copied.
fn check_profile_knows_what_a_sample_costs() {
    let work = format!("{SUBJECT} urgent timed 100");
    let mean_ns = |printed: &str| printed.trim().parse::<f64>().unwrap();
    let plain_ns = mean_ns(&common::run(Command::new(SUBJECT).args(work.split(' ').skip(1)), b"").stdout);
    // Work that the kernel has put off may fall into any one run, and only ever makes it longer.
    let runs = [(); 3].map(|()| systoll(&format!("profile --json -F 10000 --stack-bytes 256 -- {work}")).exits(0));
    let run = runs.iter().min_by_key(|run| mean_ns(&run.stderr) as u64).unwrap();
    let recording = &run.json()["recording"];
    let truly_ns = (1.0 - plain_ns / mean_ns(&run.stderr)) * 1e9 / number(&recording["frequency_hz"]);
    let given_ns = number(&recording["sampling_ns_per_sample"]);
    tell(format!("profile: a sample costs {truly_ns:.0}, and is said to cost {given_ns}"));
    assert!((0.7..1.3).contains(&(given_ns / truly_ns)), "{given_ns}, {truly_ns}");
}

fn check_profile_finds_a_pile_up() {
    let found = result(&format!("profile -F 4000 -- {SUBJECT} locked 1000"));
    let pile_up = &found["pile_ups"][0];
    assert!(number(&pile_up["share"]) > 0.5 && pile_up["known_by"] == "code", "{found}");
    assert_has(&pile_up["function"], "_raw_spin_unlock_irq");
    assert_eq!(pile_up["callers"][0]["callers"][0], "eventfd_write");
    assert_has(&found["stacks"][0]["frames"], r#""main","eventfd_write""#);
    tell(format!("profile: {pile_up}"));
}

/// It has the tracer only at the top level.
#[test]
fn the_older_kernel_with_a_clock_that_the_vdso_cannot_read() {
    in_guest("6.1", "clocksource=acpi_pm", || {
        check_clock("acpi_pm", true);
        // With tracefs mounted nowhere.
        check_func_times_threads_and_children();
        mount_tracefs_with_anothers_set_up();
        check_dive_leaves_nothing(&[End::KillWithWatchdog]);
        check_dive_reads_every_column_and_leaves_another_tracer_alone();
    });
}

#[test]
fn the_newer_kernel() {
    in_guest("6.12", "clocksource=tsc tsc=reliable", || {
        check_clock("tsc", false);
        check_sleep();
        check_profile_finds_a_pile_up();
        mount_tracefs_with_anothers_set_up();
        check_func_on_every_kind_of_function();
        check_func_leaves_nothing(&[End::Interrupt, End::TargetDies, End::Kill]);
        check_a_stored_journal_is_undone();
        check_dive_tells_two_file_systems_apart();
    });
}

#[test]
fn the_figures_are_of_the_subject_alone() {
    in_guest("6.1", "clocksource=tsc tsc=reliable", || {
        wait_until_idle();
        check_sleep_invents_no_delay();
        check_profile_knows_what_a_sample_costs();
        check_func_pins_little_for_many_threads();
        mount("tracefs", TRACEFS, "tracefs", MountFlags::empty(), None).unwrap();
        check_why_blames_uprobes();
        check_dive_counts_only_what_was_asked_for();
    });
}

fn check_every_end() {
    const ENDS: [End; 4] = [End::Interrupt, End::TargetDies, End::Kill, End::KillWithWatchdog];
    mount_tracefs_with_anothers_set_up();
    check_func_leaves_nothing(&ENDS);
    check_dive_leaves_nothing(&ENDS);
}

#[test]
#[ignore = "it takes minutes"]
fn every_end_on_every_kernel() {
    common::SERIES
        .into_iter()
        .for_each(|kernel| in_guest(kernel, "clocksource=tsc tsc=reliable --ignored", check_every_end));
}

#[test]
fn func_finds_debug_files_and_refuses_what_it_cannot_do_safely() {
    let scratch = Scratch::new();
    compile("subject.c", "", scratch.path("whole"));
    compile("subject.c", "-O1", scratch.path("other"));
    scratch.write("empty", "go");
    for words in [
        "--only-keep-debug whole names",
        "--strip-all whole bare",
        "--add-gnu-debuglink names bare linked",
        "--add-section .go.buildinfo=empty whole go",
    ] {
        common::run(Command::new("objcopy").args(words.split(' ')).current_dir(scratch.path("")), b"").exits(0);
    }
    let plan = |words: &str| scratch.systoll(&format!("func --dry-run {words}"));
    for words in
        ["spin -- ./linked", "spin --debug-file names -- ./bare", "c:getppid -- ./bare", "spin --count-only -- ./go"]
    {
        assert_has(plan(words).exits(0).stdout, "Would probe");
    }
    for (words, cause) in [
        ("spin -- ./bare", "it is stripped"),
        ("spin --debug-file other -- ./bare", "of the same build"),
        ("spin -- ./go", "is a Go program"),
        ("./whole:spni -- ./whole", "did you mean `spin`"),
        ("libc:strlen -- ./whole", "IFUNC"),
        ("./empty:f -- ./whole", "not an ELF"),
        ("spin -- ./missing", "cannot run ./missing"),
        ("spin", "say what to watch"),
    ] {
        assert_has(plan(words).exits(2).stderr, cause);
    }
    assert_has(scratch.systoll("dive --dry-run praed64 -- ./whole").exits(2).stderr, "`pread64`");
}

#[test]
fn sleep_and_clock_work_without_root() {
    let scratch = Scratch::new();
    let found = scratch.without_root(&scratch.plain_command("sleep 2us -n 5 --json")).exits(0).json();
    assert_eq!(names(&found["variants"], 2), ["default", "no-slack"]);
    assert_has(&found["notes"], "The run queue's part is not set apart");
    assert_has(scratch.without_root(&scratch.plain_command("clock")).exits(0).stdout, "CLOCK_MONOTONIC_COARSE");
    for words in ["sleep 5", "sleep 2s", "sleep 1us -p 1", "sleep --cpu 1000", "clock -p 4194305", "clock --duration 1"]
    {
        scratch.systoll(words).exits(2);
    }
}

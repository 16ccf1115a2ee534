//! Real processes under real kernels.

use std::fs;
use std::os::unix::process::CommandExt;

use serde_json::{Value, json};
use systoll_guest::Clock;

use crate::common::inside::{command, run_in_guest, systoll};
use crate::common::{Scratch, run};
use crate::workloads::{Running, segment_program};
use crate::{MIB, bytes, mib, pool_pages, with};

const SEGMENT: &str = "/tools/segment/program";

fn mem(words: &str) -> Value {
    systoll(&format!("mem --json {words}")).exits(0).json()
}

/// The same `/proc` and `/sys` as plain files, for which no inode can be asked.
fn mem_of_a_copy() -> Value {
    let pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let of_processes = pids.flat_map(|pid| ["status", "smaps"].map(|name| format!("/proc/{pid}/{name}")));
    let _ = fs::remove_dir_all("/tmp/copy");
    for path in
        of_processes.chain(["/proc/meminfo", "/proc/sysvipc/shm", "/proc/sys/kernel/osrelease"].map(String::from))
    {
        let copy = std::path::PathBuf::from(format!("/tmp/copy{path}"));
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, fs::read(path).unwrap_or_default()).unwrap();
    }
    mem("--root /tmp/copy")
}

fn half_touched_segments() -> String {
    let small = Running::segment(SEGMENT, "sysv 128 6");
    let before = mem("--name ^/tools/segment -o /tmp/small");
    let segment = with(&before["segments"], "shmid", small.1.parse::<u64>().unwrap());
    assert_eq!(mib(segment, ["size", "resident", "swapped"]), [128.0, 64.0, 0.0]);
    assert_eq!((bytes(&segment["page_bytes"]), &segment["fell_back"]), (4096, &json!(false)));
    assert_eq!(segment["attached"].as_array().unwrap().len(), 6);
    let [size, rss, pss, summed] = mib(&before["total"], ["size", "rss", "pss", "summed_rss"]);
    assert!(size < 140.0 && rss < 70.0 && (64.0..66.0).contains(&pss) && summed > 6.0 * 64.0, "{before:#}");
    assert_eq!(before["advice"]["nr_hugepages"], 64);
    let alone = mem(&small.0.id().to_string());
    assert_eq!(mib(with(&alone["kinds"], "kind", "sysv"), ["size", "rss"]), [128.0, 64.0]);
    assert_eq!(alone["segments"][0]["attached"], segment["attached"]);
    // Without random addresses, Linux 6.1 makes one mapping of the bss and the heap.
    for kind in ["text", "data", "heap", "stack"] {
        assert!(bytes(&with(&alone["kinds"], "kind", kind)["rss_bytes"]) > 0, "{alone:#}");
    }
    drop(small);

    // Just what was advised is enough, and nothing of it is wasted.
    fs::write("/proc/sys/vm/nr_hugepages", "64").unwrap();
    let huge = Running::segment(SEGMENT, "sysv-huge 128 6");
    let shmid: u64 = huge.1.parse().unwrap();
    let after = mem("--name ^/tools/segment -o /tmp/huge");
    assert_eq!(pool_pages(&after["pools"][0]), [64, 32, 32, 0, 0]);
    assert_eq!((mib(&after["total"], ["huge"]), &after["advice"]), ([64.0], &Value::Null));
    let saved = bytes(&before["total"]["page_tables_bytes"]) - bytes(&after["total"]["page_tables_bytes"]);
    let foreseen = bytes(&before["advice"]["modelled_saving_bytes"]);
    assert!(saved.abs_diff(foreseen) < saved / 8, "{foreseen} bytes foreseen, {saved} saved");
    let compared = systoll("compare /tmp/small /tmp/huge --json").exits(0).json();
    assert_eq!(with(&compared["changes"], "name", "page tables")["change_bytes"], -(saved as i64));

    fs::write("/proc/sys/vm/nr_overcommit_hugepages", "10").unwrap();
    fs::write("/proc/sys/kernel/shmmax", (200 * MIB).to_string()).unwrap();
    fs::write("/proc/sys/kernel/shmall", (300 * MIB / 4096).to_string()).unwrap();
    fs::create_dir("/dev/shm").unwrap();
    rustix::mount::mount("shm", "/dev/shm", "tmpfs", rustix::mount::MountFlags::empty(), None).unwrap();
    let others = ["anon-huge 16 3", "anon 8 2", "posix 12 2"].map(|words| Running::segment(SEGMENT, words));
    let whole = mem("");
    for found in [&whole, &mem_of_a_copy()] {
        let sized = |size: u64| with(&found["segments"], "size_bytes", size * MIB);
        assert_eq!(mib(with(&found["segments"], "shmid", shmid), ["size", "resident", "page"]), [128.0, 64.0, 2.0]);
        assert_eq!(mib(sized(16), ["resident", "page"]), [8.0, 2.0]);
        assert_eq!((mib(sized(8), ["resident"]), &sized(8)["fell_back"]), ([4.0], &json!(true)));
        assert_eq!((mib(sized(12), ["resident"]), &sized(12)["kind"]), ([6.0], &json!("posix_shm")));
        // The first segment is in nobody's PSS by now.
        let orphan = with(&found["segments"], "attachments", 0);
        assert_eq!((mib(orphan, ["resident"]), &orphan["fell_back"]), ([64.0], &json!(true)));
        assert_eq!(pool_pages(&found["pools"][0]), [72, 36, 36, 8, 0]);
        assert_eq!(mib(&found["total"], ["huge"]), [72.0]);
    }
    assert_eq!(mib(&whole["shm_limits"], ["allocated", "shmmax_headroom", "shmall_headroom"]), [256.0, 72.0, 44.0]);
    let unexplained =
        whole["machine"]["unexplained_bytes"].as_f64().unwrap() / bytes(&whole["machine"]["total_bytes"]) as f64;
    assert!(unexplained.abs() < 0.02, "{:#}", whole["machine"]);

    let as_nobody = run(command("mem --json").uid(65534), b"").exits(0).json();
    assert_eq!(as_nobody["skipped"]["unreadable"].as_array().unwrap().len(), 1 + 6 + 3 + 2 + 2);
    assert!(as_nobody["notes"][0].as_str().unwrap().contains("14 processes"), "{as_nobody:#}");
    drop((others, huge));

    fs::write("/proc/sys/vm/nr_hugepages", "70").unwrap();
    let left = mem("");
    assert_eq!(mib(with(&left["segments"], "shmid", shmid), ["resident"]), [64.0]);
    assert_eq!(pool_pages(&left["pools"][0]), [70, 32, 32, 0, 6]);

    let headless = Running::segment(SEGMENT, "headless 0 1");
    while !fs::read_to_string(format!("/proc/{}/status", headless.0.id())).unwrap().contains("zombie") {}
    assert!(bytes(&mem(&headless.0.id().to_string())["total"]["pss_bytes"]) > 0);
    format!(
        "page tables: {foreseen} bytes foreseen, {saved} saved; {:.2}% of MemTotal unexplained",
        100.0 * unexplained
    )
}

fn in_guest(kernel: &str) {
    let tools = || vec![("segment".to_owned(), segment_program(&format!("segment-{kernel}"), &["-static"]))];
    // Where mappings happen to land changes how many page tables they need.
    run_in_guest(kernel, Clock::Real, "", tools, half_touched_segments);
}

#[test]
fn half_touched_segments_on_the_newer_kernel() {
    in_guest("6.12");
}

#[test]
fn half_touched_segments_on_the_older_kernel() {
    in_guest("6.1");
}

#[test]
fn processes_that_vanish_are_counted_and_never_half_read() {
    let (scratch, program) = (Scratch::new(), segment_program("segment-churn", &[]));
    let churn = Running::segment(program, "churn 0 1");
    let survey = || scratch.systoll("mem --name ^segment-churn$ --json").exits(0).json();
    let size = with(&survey()["processes"], "pid", churn.0.id())["size_bytes"].clone();
    let some_vanished = (0..2000).any(|_| {
        let found = survey();
        assert!(found["processes"].as_array().unwrap().iter().all(|one| one["size_bytes"] == size), "{found:#}");
        bytes(&found["skipped"]["vanished"]) > 0 && found["notes"].to_string().contains("gone before")
    });
    assert!(some_vanished);
}

//! What is said of the log's disk, against the real auditd.

use std::fs;
use std::time::Duration;

use rustix::mount::{MountFlags, mount};
use serde_json::{Value, json};
use systoll_guest::Clock;
use systoll_linux::audit::Client;

use crate::common::auditd::{start_auditd_with, with_sets, write_for_root};
use crate::common::inside::{run_beside_other_guests, systoll};
use crate::records::count;

const FOLDER: &str = "/var/log/audit";
const AUDIT_USER: u16 = 1005;

fn bytes_in_folder() -> u64 {
    fs::read_dir(FOLDER).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
}

/// A new disk of 4 MiB, with two logs of nearly 1 MiB that span a day.
fn new_disk() {
    fs::create_dir_all(FOLDER).unwrap();
    mount("log", FOLDER, "tmpfs", MountFlags::empty(), c"size=4m").unwrap();
    let text = "x".repeat(4000);
    let record = |n: u32| format!("type=USER msg=audit({}.000:{n}): pid=1 uid=0 msg='{text}'\n", 900_000 + 180 * n);
    write_for_root(&format!("{FOLDER}/audit.log.1"), &String::from_iter((0..240).map(record)));
    write_for_root(&format!("{FOLDER}/audit.log"), &String::from_iter((240..480).map(record)));
}

/// What was foreseen, and by how much the logs then grew when a third of a MiB came.
fn foreseen_and_grown(settings: &str) -> (Value, i64) {
    new_disk();
    let _daemon = start_auditd_with(&format!("max_log_file = 1\nnum_logs = 2\n{settings}"));
    let (storage, before) = (systoll("audit log --json").exits(0).json()["storage"].take(), bytes_in_folder());
    let audit = Client::open().unwrap();
    // auditd looks at the free space only at some sizes of the log, so the records differ in length.
    (0..400).for_each(|n| audit.log(AUDIT_USER, &"y".repeat(500 + n)).unwrap());
    std::thread::sleep(Duration::from_secs(1));
    (storage, bytes_in_folder() as i64 - before as i64)
}

#[test]
fn auditd_stops_or_rotates_where_it_was_foreseen() {
    let tools = || with_sets(Vec::new());
    run_beside_other_guests("6.12", Clock::Instructions, "audit=1 audit_backlog_limit=8192", tools, || {
        for (settings, setting) in [
            ("space_left = 1\nmax_log_file_action = SUSPEND\n", "max_log_file_action"),
            ("space_left = 2\nspace_left_action = suspend\nmax_log_file_action = keep_logs\n", "space_left_action"),
            (
                "space_left = 80%\nadmin_space_left = 60%\nadmin_space_left_action = SUSPEND\n",
                "admin_space_left_action",
            ),
        ] {
            let (storage, grown) = foreseen_and_grown(settings);
            assert_eq!(json!([storage["stop"]["setting"], storage["kept_bytes"]]), json!([setting, null]));
            let room = count(&storage["stop"]["room_bytes"]);
            assert!(room > 60_000 && room.abs_diff(grown as u64) < 20_000, "{grown}: {storage}");
        }
        let no_room = "NO ROOM left: auditd stops writing (`admin_space_left_action = suspend`)";
        let [text, first_screen] = ["audit log", ""].map(|words| systoll(words).exits(0).stdout);
        assert!(text.contains(no_room), "{text}");
        assert!(first_screen.contains(no_room) && first_screen.contains("Next: `systoll audit log`"), "{first_screen}");

        let (storage, grown) = foreseen_and_grown("space_left = 1\nmax_log_file_action = ROTATE\n");
        assert_eq!(json!([storage["stop"], storage["kept_bytes"]]), json!([null, 2 << 20]));
        assert!(grown < 0, "{grown}");

        new_disk();
        let says = |settings: &str| {
            write_for_root("/etc/audit/auditd.conf", settings);
            let run = systoll("audit log").exits(0);
            run.stdout + &run.stderr
        };
        for (settings, words) in [
            (
                "",
                "has 2.1 MiB free, and auditd deletes no log, by its `max_log_file_action` and `num_logs`.\nAfter another 2.1 MiB (about 27 hours), the disk is full",
            ),
            (
                "max_log_file_action = rotate\nnum_logs = 2\nmax_log_file = 1\n",
                "keeps at most 2 MiB (about 25 hours), and deletes older records.\n\n",
            ),
            ("max_log_file_action = rotate\nnum_logs = 1\nmax_log_file = 1\n", "deletes no log"),
            ("max_log_file_action = rotate\nnum_logs = 5\nmax_log_file = 1\n", "the disk is full"),
            ("admin_space_left = 2\r\nADMIN_SPACE_LEFT_ACTION = Halt\r\n", "minutes), the host halts"),
            ("num_logs = five\n", "the disk is not judged: num_logs in auditd.conf is no number"),
        ] {
            assert!(says(settings).contains(words), "{}", says(settings));
        }
        let urgent = says("");
        assert!(urgent.starts_with("The log's disk has") && urgent.contains("To gain time"), "{urgent}");
        let first_screen = systoll("").exits(0).stdout;
        assert!(!first_screen.contains("the disk is full"), "nothing is being written: {first_screen}");
        let calm = says("max_log_file_action = rotate\nnum_logs = 2\nmax_log_file = 1\n");
        assert!(!calm.starts_with("The log's disk has") && !calm.contains("To gain time"), "{calm}");
        assert!(!says("write_logs = no\n").contains("disk"));
        fs::copy(format!("{FOLDER}/audit.log"), "/tmp/copy").unwrap();
        write_for_root("/etc/audit/auditd.conf", "");
        assert_eq!(systoll("audit log /tmp/copy --json").exits(0).json()["storage"], json!(null));
    });
}

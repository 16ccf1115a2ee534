//! Every command takes every way of naming a workload, and can split its figures.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::process::Command;

use systoll_guest::Clock;

use crate::common::inside::systoll;
use crate::common::traced::list;
use crate::common::workload::{WORKLOAD, in_cgroup, in_guest};
use crate::result;

/// Each with where its split is.
const COMMANDS: [(&str, &str); 7] = [
    ("why", "/tasks"),
    ("bill", "/tasks"),
    ("sleep", "/tasks"),
    ("clock", "/usage/tasks"),
    ("func usleep", "/functions/0/tasks"),
    ("dive clock_nanosleep --depth 1", "/tasks"),
    ("profile", "/tasks"),
];

/// Each command gets one subject, and the next gets the next. All pairs take `turns` = 4.
fn check(turns: usize) {
    let start = |user| Command::new(WORKLOAD).args(["pair"]).uid(user).spawn().unwrap();
    let mut members = in_cgroup("system.slice/db@main.service", || [start(7), start(7)]);
    let mut stranger = in_cgroup("machine.slice/container.scope/system.slice/db.service", || start(8));
    std::thread::sleep(std::time::Duration::from_millis(50));
    let [a, b] = members.each_ref().map(|member| member.id());
    let subjects =
        [format!("-p {a} -p {b}"), "--user 7".to_owned(), "--unit db".to_owned(), "--cgroup system.slice".to_owned()];
    for (turn, (place, (command, split))) in
        (0..turns).flat_map(|turn| COMMANDS.iter().enumerate().map(move |it| (turn, it)))
    {
        let (subject, by) = (&subjects[(turn + place) % 4], ["process", "thread"][(turn + place / 2) % 2]);
        let found = result(&format!("{command} {subject} --by {by} --duration 100ms"));
        let tasks = list(found.pointer(split).unwrap_or_else(|| panic!("{command} {subject}: {found}")));
        let pids = BTreeSet::from_iter(tasks.iter().map(|task| task["pid"].as_u64().unwrap() as u32));
        let rows = if by == "process" { 2 } else { 4 };
        assert_eq!((pids, tasks.len()), ([a, b].into(), rows), "{command} {subject} --by {by}: {found}");
        assert!(tasks.iter().all(|task| task["name"] == "program"), "{found}");
    }
    assert!(systoll("why --user 7 --by process --duration 50ms").exits(0).stdout.contains(&format!("\nprogram {a} ")));
    members.iter_mut().chain([&mut stranger]).for_each(|child| _ = child.kill().and_then(|()| child.wait()).unwrap());
}

#[test]
fn each_command_follows_many_processes_and_no_stranger() {
    in_guest("6.12", Clock::Instructions, "clocksource=tsc tsc=reliable", || check(1));
}

/// `scripts/test --all` runs these.
mod slow {
    use super::*;

    #[test]
    fn it_does_so_however_they_are_named() {
        in_guest("6.1", Clock::Instructions, "clocksource=tsc tsc=reliable", || check(4));
    }
}

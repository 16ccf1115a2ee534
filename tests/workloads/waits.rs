//! The waits that `why` sees.

use serde_json::Value;
use systoll_guest::Clock;

use crate::common::inside::run_beside_other_guests;
use crate::common::traced::{assert_has, list, named, number};
use crate::common::workload::{WORKLOAD, in_cgroup, start, tools};
use crate::{assert_near, result};

/// In the whole recording.
fn part_ms(why: &Value, part: &str) -> f64 {
    number(&named(&why["parts"], part)["ns"]) * number(&why["duration_s"]) / 1e6
}

#[test]
fn sleeping_spinning_a_lock_and_the_run_queue_add_up_to_the_wall_time() {
    run_beside_other_guests("6.12", Clock::Instructions, "clocksource=tsc tsc=reliable", tools, || {
        let why = result(&format!("why --by process -- {WORKLOAD} waits 100"));
        // The child sleeps while its parent waits for the lock.
        let known = [("sleep", 400.0), ("user", 200.0), ("lock", 300.0)];
        known.iter().for_each(|(part, due_ms)| assert_near(part_ms(&why, part), *due_ms, 0.1, &why));
        assert_near(number(&why["total_ns"]) * number(&why["duration_s"]), 900e6, 0.03, &why);
        assert_near(list(&why["parts"]).iter().map(|part| number(&part["share"])).sum(), 1.0, 0.001, &why);
        let lock = list(&why["waits"]).iter().find(|wait| wait["part"] == "lock").unwrap();
        assert_has(&lock["stack"], "futex_wait");
        assert_near(number(&why["tasks"][0]["blocked_ns"]) * number(&why["duration_s"]), 400e6, 0.1, &why);

        // Children that end before the timer fires must not swell the process that lives on.
        let mut lasting = in_cgroup("short", || ["brood 20000", "spin"].map(start));
        let clock = systoll_linux::clocks::Clock::of_process(lasting[1].id() as i32);
        let [brood, spinner] = lasting.each_ref().map(|child| child.id());
        let before_ns = clock.read_ns().unwrap();
        let mixed = result(&format!("why -p {brood},{spinner} --by process --no-waits --duration 1"));
        let task = list(&mixed["tasks"]).iter().find(|task| task["pid"] == spinner).unwrap();
        assert!(number(&task["cpu_ns"]) <= (clock.read_ns().unwrap() - before_ns) as f64, "{mixed}");
        assert_near(list(&mixed["parts"]).iter().map(|part| number(&part["share"])).sum(), 1.0, 0.001, &mixed);
        assert!(part_ms(&mixed, "unsampled") > 0.0);
        lasting.iter_mut().for_each(|child| _ = child.kill().and_then(|()| child.wait()).unwrap());

        // Two share the one CPU, and a third has been asleep from before.
        let mut three = in_cgroup("db", || ["spin", "spin", "deaf"].map(start));
        std::thread::sleep(std::time::Duration::from_millis(50));
        let pids = three.each_ref().map(|child| child.id().to_string()).join(",");
        for subject in [format!("-p {pids}"), "--cgroup /db".to_owned()] {
            let why = result(&format!("why {subject} --duration 200ms"));
            for ns in [&why["cpu_ns"], &named(&why["parts"], "run-queue")["ns"], &named(&why["parts"], "sleep")["ns"]] {
                assert_near(number(ns), 1e9, 0.1, &why);
            }
        }
        let on_cpu = result(&format!("why -p {pids} --duration 50ms --no-waits"));
        assert!(on_cpu["has_waits"] == false && number(&on_cpu["total_ns"]) <= 1.01e9, "{on_cpu}");
        three.iter_mut().for_each(|child| _ = child.kill().and_then(|()| child.wait()).unwrap());
        format!("{:.1?} ms for {known:?}", known.map(|(part, _)| part_ms(&why, part)))
    });
}

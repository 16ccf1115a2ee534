//! The examples in every command's help and manual page. `tests/fleet/manual.rs` checks that each one parses.

use clap::Command;

pub const HEADING: &str = "Examples:";

/// By the words that follow `systoll`. The help wraps a line of more than 98 characters.
const EXAMPLES: &[(&str, &[&str])] = &[
    ("", &["systoll", "systoll audit tune /etc/audit/rules.d -o audit.rules", "systoll why -p 1234"]),
    ("audit", &["systoll audit lint", "systoll audit tune --bundle approved", "systoll audit apply approved"]),
    (
        "audit tune",
        &[
            "systoll audit tune /etc/audit/rules.d -o audit.rules",
            "systoll audit tune --facts db1.json --scanner-safe --bundle approved",
        ],
    ),
    (
        "audit diff",
        &[
            "systoll audit diff /etc/audit/rules.d audit.rules",
            "systoll audit diff loaded: /etc/audit/rules.d",
            "systoll audit diff --covers required.rules /etc/audit/rules.d",
            "systoll audit diff /etc/audit/rules.d --to-arch aarch64 -o aarch64.rules",
        ],
    ),
    (
        "audit verify",
        &[
            "systoll audit verify /etc/audit/rules.d audit.rules",
            "systoll audit verify /etc/audit/rules.d --kernel-image old --other-kernel-image new",
        ],
    ),
    (
        "audit cost",
        &[
            "systoll audit cost --guest /etc/audit/rules.d audit.rules",
            "systoll audit cost --live /etc/audit/rules.d audit.rules",
        ],
    ),
    (
        "audit lint",
        &[
            "systoll audit lint /etc/audit/rules.d",
            "systoll audit lint --arch aarch64 --allow missing-directory --sarif audit.rules",
        ],
    ),
    (
        "audit explain",
        &[
            "systoll audit explain /etc/audit/rules.d --syscall openat --path /etc/shadow --auid 1000",
            "ausearch -a 4711 | systoll audit explain loaded:",
        ],
    ),
    (
        "audit log",
        &[
            "systoll audit log --since yesterday",
            "systoll audit log --suggest --baseline required.rules",
            "systoll audit log week/audit.log* --rules old.rules --replay new.rules",
            "ausearch --raw -k identity | systoll audit log -",
        ],
    ),
    ("audit show", &["systoll audit show > loaded.rules", "systoll audit diff loaded: /etc/audit/rules.d"]),
    (
        "audit cache",
        &["systoll audit cache", "systoll audit cache /etc/audit/rules.d --reloads 20", "systoll audit cache --sweep"],
    ),
    (
        "audit facts",
        &[
            "systoll audit facts -o db1.json",
            "systoll audit tune --facts db1.json --bundle approved",
            "systoll audit facts --facts db1.json --kernel-image vmlinuz -o db1-measured.json",
            "systoll audit facts --classify db*.json",
        ],
    ),
    (
        "audit apply",
        &[
            "systoll audit apply approved --dry-run",
            "systoll audit apply approved",
            "systoll audit apply --rollback",
            "systoll audit apply approved --next-boot",
        ],
    ),
    ("audit attest", &["systoll audit attest approved", "systoll audit attest approved --facts db1.json"]),
    ("fastpath", &["systoll fastpath", "systoll fastpath --rules /etc/audit/rules.d"]),
    ("fastpath build", &["systoll fastpath build", "systoll fastpath build --sign-key mok.key --sign-cert mok.der"]),
    ("fastpath on", &["systoll fastpath on --dry-run", "systoll fastpath on --module fastpath.ko --yes"]),
    ("fastpath off", &["systoll fastpath off"]),
    (
        "why",
        &[
            "systoll why read",
            "systoll why --unit postgresql --by process -o before.json",
            "systoll why -- make",
            "systoll why --rules /etc/audit/rules.d",
        ],
    ),
    (
        "bill",
        &[
            "systoll bill --unit postgresql --latency -o bill.json",
            "systoll bill --rules /etc/audit/rules.d -- make",
            "systoll audit tune --workload bill.json",
        ],
    ),
    ("sleep", &["systoll sleep", "systoll sleep 100us 1ms --cpu 2", "systoll sleep -p 1234"]),
    ("clock", &["systoll clock", "systoll clock -p 1234", "systoll clock -- pgbench -T 5"]),
    (
        "func",
        &[
            "systoll func postgres:ReadBufferExtended -p 1234",
            "systoll func libc:malloc 'db::Table::scan' -- ./server",
            "systoll func kernel:vfs_read -p 1234",
        ],
    ),
    (
        "dive",
        &[
            "systoll dive pread -p 1234 -o before.txt",
            "systoll dive vfs_fsync --depth 4 -- ./load",
            "systoll dive diff before.txt after.txt",
        ],
    ),
    (
        "dive show",
        &["systoll dive show trace.txt --flame trace.svg", "systoll dive show trace.txt --function vfs_read"],
    ),
    ("dive diff", &["systoll dive diff before.txt after.txt"]),
    (
        "profile",
        &[
            "systoll profile -p 1234 --flame db.svg",
            "systoll profile --user postgres -o before.json",
            "systoll profile --skew -- ./load",
            "systoll profile --skew cycles.txt cpu-clock.txt",
        ],
    ),
    ("bench", &["systoll bench getpid read -o before.json", "systoll bench database --dir /var/lib/postgresql"]),
    (
        "compare",
        &[
            "systoll compare before.json after.json --fail-above 5%",
            "systoll compare old.perf new.perf --calls 10000000",
            "systoll compare boots.json --correlate getpid:cycles,getpid:l1d_misses",
            "systoll compare results --canaries 'db-0*' --fail-above 5%",
        ],
    ),
    (
        "report",
        &[
            "systoll report tune.json approved before.json after.json -o report.html",
            "systoll report results -o fleet.html",
        ],
    ),
    (
        "campaign",
        &[
            "systoll campaign getpid --kernel-image old --kernel-image new --boots 20 -o kernels.json",
            "systoll campaign --append /var/lib/systoll/boots.json",
        ],
    ),
    (
        "metrics",
        &[
            "systoll metrics getpid read -o /var/lib/prometheus/node-exporter/systoll.prom",
            "systoll metrics --no-latency",
        ],
    ),
    (
        "mem",
        &[
            "systoll mem --user postgres -o before.json",
            "systoll mem 1234",
            "systoll mem --smaps saved.smaps",
            "systoll mem --by cgroup --root sosreport/",
        ],
    ),
    ("boot", &["systoll boot", "systoll boot --check", "systoll boot --info=ALL"]),
    ("boot list", &["systoll boot list --root /mnt/image"]),
    ("boot set-default", &["systoll boot set-default 6.1.0-18-amd64 --dry-run"]),
    ("boot once", &["systoll boot once 6.1.0-18-amd64", "systoll boot once --clear"]),
    (
        "boot args",
        &["systoll boot args --all --add transparent_hugepage=never", "systoll boot args --remove quiet --temporary"],
    ),
    ("boot undo", &["systoll boot undo --dry-run", "systoll boot undo"]),
    ("headers", &["systoll headers", "systoll headers --kernel 5.15.0-205.149.5.1.el8uek.x86_64 --fix"]),
    ("manual", &["systoll manual /usr/local/share", "systoll manual ~/.local/share"]),
];

/// Puts each command's examples at the end of its help.
pub fn add_to(top: Command) -> Command {
    EXAMPLES.iter().fold(top, |mut top, (path, lines)| {
        let command = path.split_whitespace().fold(&mut top, |command, name| {
            command.find_subcommand_mut(name).expect("the examples name only commands that exist")
        });
        let notes = command.get_after_help().map_or_else(String::new, |notes| format!("{notes}\n\n"));
        *command = std::mem::take(command).after_help(format!("{notes}{HEADING}\n  {}", lines.join("\n  ")));
        top
    })
}

//! The tutorial on an aarch64 host, with the cross-built binary and a set that is ported from x86_64.

use std::fs;

use systoll_rules::abi::Machine::Aarch64;

use crate::common::{Scratch, kernel_for};
use crate::machine::Disk;
use crate::tutorial;

#[test]
#[ignore = "takes minutes: run scripts/test-deploy"]
fn the_tutorial_ends_attested() {
    let furnish = |scratch: &Scratch| {
        for watched in ["etc/sudoers.d", "etc/security", "etc/pam.d"] {
            fs::create_dir_all(scratch.path("root").join(watched)).unwrap();
        }
        let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/stig-like");
        scratch.audit(&format!("diff {rules} --to-arch aarch64 -o root/etc/audit/rules.d/audit.rules")).exits(1);
    };
    let (disk, kernel) = (Disk::of("bookworm-arm64", furnish), &kernel_for(Aarch64, "6.12"));
    let host = disk.boot(kernel);
    assert_eq!(host.json("show")["status"]["enabled"], 2);
    let (original, [there, back]) = (host.run("auditctl -l"), tutorial::parts());

    let there = there.replace("audit verify approved", "audit verify --arch aarch64 approved");
    let (host, printed) = tutorial::follow(&there, &disk, kernel, host);
    assert!(printed.starts_with("Attested: the approved set is in force.\n"), "{printed}");
    assert_ne!(host.run("auditctl -l"), original);
    let bill = host.run("cat bill.json");
    assert!(bill.contains("\"aarch64\"") && bill.contains("\"read\""), "{bill}");
    let parts = host.run("cat why-before.json");
    assert!(parts.contains("\"entry-exit\"") && parts.contains("\"audit-walk\""), "{parts}");
    let fast_path = host.try_run("systoll fastpath").stdout;
    assert!(fast_path.contains("takes no live patches"), "{fast_path}");

    let (host, _) = tutorial::follow(back, &disk, kernel, host);
    assert_eq!(host.run("auditctl -l"), original);
}

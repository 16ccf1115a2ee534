//! A staged bundle under real systemd, in both layouts of audit's units. `scripts/test-deploy` runs these.

mod aarch64;
#[path = "../common/mod.rs"]
mod common;
mod hardened;
mod machine;
mod tutorial;

use std::process::Command;

use common::{EXAMPLE, Scratch, kernel, rule_files};
use machine::{Disk, Machine};

const EDITED: &str = "/etc/audit/rules.d/60-new.rules";

/// In the place of the package's.
fn put_rules(scratch: &Scratch, folder: &str) {
    std::fs::remove_file(scratch.path("root/etc/audit/rules.d/audit.rules")).unwrap();
    for file in rule_files(folder.as_ref()) {
        scratch.write(
            &format!("root/etc/audit/rules.d/{}", file.file_name().unwrap().display()),
            std::fs::read(&file).unwrap(),
        );
    }
}

fn furnish(scratch: &Scratch) {
    put_rules(scratch, EXAMPLE);
    for watched in ["usr/local/sbin", "etc/alternatives", "var/lib/postgresql"] {
        std::fs::create_dir_all(scratch.path("root").join(watched)).unwrap();
    }
    // The kernel benchmark's policy, with labels on the disk's files.
    let policy = include_str!("../../benches/kernel/data/policy.conf");
    scratch.write(
        "policy.conf",
        policy.replacen("fs_use_trans", "fs_use_xattr ext4 system_u:object_r:other_t;\nfs_use_trans", 1),
    );
    let mut compile = Command::new("checkpolicy");
    common::run(compile.args(["-U", "allow", "-o", "root/policy", "policy.conf"]).current_dir(scratch.path("")), b"")
        .exits(0);
}

impl Machine<'_> {
    /// That the kernel has the bundle's rules or the original's, as `enabled` says, and that the status is right.
    #[track_caller]
    fn has(&self, status: &str, reason: &str, enabled: u32) {
        let (found, journal) = (self.json("apply --status"), self.run("journalctl -b -o cat -u auditd -u audit-rules"));
        assert!(
            found["status"] == status && found["reason"].as_str().unwrap_or_default().contains(reason),
            "{found:#}\n{journal}"
        );
        let listing = self.run("auditctl -l");
        let is_guard = |line: &str| line.starts_with("-a never,exit -F arch=b64 -S ") && !line.contains("dir=");
        assert_eq!(listing.lines().any(is_guard), status == "active", "{listing}\n{journal}");
        self.run("systoll audit diff --guard safe loaded: /etc/audit/rules.d");
        let kernel = self.json("show")["status"].take();
        assert!(kernel["enabled"] == enabled && kernel["daemon_pid"] != 0 && kernel["lost"] == 0, "{kernel}");
        assert!(status != "fell-back" || journal.contains("loading the original rules"), "{journal}");
        assert_eq!(self.json("attest")["verdict"] == "same", status == "active");
        println!("{status} {reason}: {} rules, -e {enabled}", listing.lines().count());
    }

    fn restart_auditd(&self) {
        self.run("systemctl reset-failed; systemctl restart auditd");
    }

    fn stage(&self, flags: &str) {
        self.run(&format!(
            "systoll audit tune --guard safe --bundle /root/b && systoll audit apply /root/b --next-boot {flags}"
        ));
    }

    fn spares_an_agent_when_it_falls_back(&self) {
        let agent = "always,exit -F arch=b64 -S acct -k agent";
        // With `-D`, the original itself would delete every rule.
        self.run("cp -a /etc/audit/rules.d /root; sed -i '/^-D/d' /etc/audit/rules.d/*");
        self.stage("");
        self.run(&format!("auditctl -a {agent}"));
        self.restart_auditd();
        self.run("mv /usr/local/bin/systoll /root");
        self.restart_auditd();
        self.run(&format!("mv /root/systoll /usr/local/bin && auditctl -d {agent}"));
        self.has("fell-back", "missing", 1);
        self.run("cp /root/rules.d/* /etc/audit/rules.d");
    }

    /// The policy gives our files a type that their folders do not have.
    fn labels_new_files(&self) {
        let contexts = r"/.* system_u:object_r:other_t\n/etc/.*systoll.* system_u:object_r:device_t\n";
        self.run(&format!(
            "systoll audit apply --unstage && mkdir -p /etc/selinux/t/contexts/files && echo SELINUXTYPE=t >/etc/selinux/config && \
             printf '{contexts}' >/etc/selinux/t/contexts/files/file_contexts && \
             {{ [ -e /sys/fs/selinux/load ] || mount -t selinuxfs none /sys/fs/selinux; }} && cat /policy >/sys/fs/selinux/load"
        ));
        self.stage("");
        let labels = self
            .run("stat -c %C /etc/audit/systoll-staged.json /etc/systemd/system/audit*.d/00-systoll.conf /etc/audit");
        assert_eq!(
            labels.lines().map(|label| label.rsplit(':').next().unwrap()).collect::<Vec<_>>(),
            ["device_t", "device_t", "other_t"]
        );
    }
}

fn live_through_it_all(release: &str) {
    let disk = Disk::of(release, furnish);
    let boot = || disk.boot(&kernel("6.12"));

    let host = boot();
    host.stage("");
    assert!(host.try_run("systoll audit apply /root/b").exits(2).stdout.contains("--next-boot"));
    host.has("pending", "", 2);
    host.shut_down();

    let host = boot();
    host.has("active", "", 2);
    assert_eq!(host.run("grep -c op=systoll-boot /var/log/audit/audit.log"), "1\n");
    host.run("touch /etc/passwd; sleep 2; grep -q 'comm=.touch.*key=.accounts' /var/log/audit/audit.log");
    host.restart_auditd();
    host.has("active", "", 2);
    host.run(&format!("echo '-w /etc/hostname -p wa -k new' >{EDITED}"));
    assert_eq!(host.json("apply --status")["next_boot"], "original");
    host.shut_down();

    let host = boot();
    host.has("fell-back", "60-new.rules is new", 2);
    host.run(&format!("auditctl -l | grep -q /etc/hostname && rm {EDITED}"));
    host.shut_down();

    let host = disk.boot(&kernel("6.1"));
    host.has("fell-back", "the kernel was", 2);
    host.run("mv /usr/local/bin/systoll /root");
    host.shut_down();

    let host = boot();
    host.run("mv /root/systoll /usr/local/bin");
    host.has("fell-back", "missing", 2);
    host.restart_auditd();
    host.has("fell-back", "missing", 2);
    host.run("printf '#!/bin/sh\\nexec sleep 999\\n' >/usr/local/bin/hangs; chmod +x /usr/local/bin/hangs");
    host.stage("--program /usr/local/bin/hangs --boot-timeout 2");
    host.shut_down();

    let host = boot();
    host.has("fell-back", "ran out of time", 2);
    host.run("echo '-e 1' >/etc/audit/rules.d/99-lock.rules");
    host.stage("");
    host.shut_down();

    // Without the lock, a restart loads again.
    let host = boot();
    host.has("active", "", 1);
    host.run("auditctl -D");
    host.restart_auditd();
    host.has("active", "", 1);
    host.run(&format!("echo '# Nothing.' >{EDITED}"));
    host.restart_auditd();
    host.has("fell-back", "60-new.rules is new", 1);
    host.run(&format!(
        "rm {EDITED}; auditctl -D; mv /usr/local/bin/systoll /root; install /dev/null /usr/local/bin/systoll"
    ));
    host.restart_auditd();
    host.run("mv /root/systoll /usr/local/bin");
    host.has("fell-back", "missing", 1);
    host.restart_auditd();
    host.has("active", "", 1);
    host.spares_an_agent_when_it_falls_back();
    host.run("systoll audit apply --unstage");
    host.restart_auditd();
    assert!(host.json("apply --status")["status"] == "none" && host.run("auditctl -l").contains("-w /etc/passwd"));
    host.labels_new_files();
}

#[test]
#[ignore = "takes minutes: run scripts/test-deploy"]
fn audit_3_loads_in_auditd_service() {
    live_through_it_all("bookworm");
}

#[test]
#[ignore = "takes minutes: run scripts/test-deploy"]
fn audit_4_loads_in_audit_rules_service() {
    live_through_it_all("trixie");
}

//! The .deb, the tutorial and the role on a Debian guest with the real systemd, auditd and Ansible. `scripts/test-install` runs this.

use std::fs;

use crate::ansible::changes;
use crate::common::{Scratch, kernel};
use crate::machine::{Disk, Machine};
use crate::{assert_has, shell, tutorial};

const RULES: &str = "-D\n-b 8192\n-w /etc/passwd -p wa -k accounts\n-a always,exit -F arch=b64 -S sethostname -k name\n\
    -a always,exit -F arch=b64 -S setdomainname -k name\n";
/// Only the steps that a scratch root cannot show, since each takes a third of a minute under emulation.
const DEPLOY: &str = "- hosts: all\n  gather_facts: false\n  vars: {systoll_work: {path: /root/work}}\n  \
    tasks: [include_role: {name: systoll, tasks_from: deploy}]\n";
const METRICS: &str = "/var/lib/prometheus/node-exporter/systoll.prom";

fn furnish(scratch: &Scratch) {
    let binary = std::env::var("SYSTOLL_STATIC").expect("no SYSTOLL_STATIC: run scripts/test-install");
    fs::remove_file(scratch.path("root/usr/local/bin/systoll")).unwrap();
    scratch.write("root/etc/audit/rules.d/audit.rules", RULES);
    scratch.write("root/var/lib/dpkg/status", "");
    scratch.write(
        "root/root/hosts",
        "[canaries]\ndb1 ansible_connection=local ansible_become=false ansible_pipelining=true \
         ansible_python_interpreter=/usr/bin/python3\n",
    );
    scratch.write("root/root/ansible/deploy.yml", DEPLOY);
    let script = format!(
        "for n in 1 2; do mv \"$($PROJECT/scripts/package --only deb --level 0 --release $n {binary:?} .)\" root/root/$n.deb; done
        cp -r $PROJECT/fleet/ansible root/root
        mkdir -p root/var/lib/prometheus/node-exporter root/var/tmp"
    );
    shell(scratch, &script).exits(0);
}

impl Machine<'_> {
    /// Under emulation it takes longer than one command may.
    fn play(&self) -> String {
        self.run(
            "cd /root; rm -f ended; (HOME=/root LC_ALL=C.UTF-8 ansible-playbook -i hosts ansible/deploy.yml -e \"systoll_measure=never \
             systoll_bundle=b systoll_bundle_sha256=$(sha256sum b/bundle.json | cut -c-64) systoll_action=apply\" \
             >log 2>&1; echo $? >ended) &",
        );
        let has_ended = |_| {
            let wait =
                self.try_run("timeout 120 sh -c 'until [ -s ended ]; do sleep 5; done' || { tail -3 log; false; }");
            print!("{}", wait.stdout);
            wait.code == 0
        };
        assert!((0..30).any(has_ended), "{}", self.run("cat log"));
        self.run("cat log; grep -qx 0 ended")
    }

    fn has_tuned_rules(&self) -> bool {
        let listing = self.run("auditctl -l");
        assert_has(&listing, "accounts");
        listing.contains("sethostname,setdomainname")
    }

    fn result(&self, name: &str) -> serde_json::Value {
        self.run(&format!("cat /root/results/db1/{name}.json")).parse().unwrap()
    }
}

#[test]
#[ignore = "takes minutes: run scripts/test-install"]
fn the_role_loads_a_bundle_and_a_second_run_changes_nothing() {
    let disk = Disk::of("ansible", furnish);
    let host = disk.boot(&kernel("6.12"));
    host.run("cd /root; mkdir -p work results/db1 && dpkg -x 1.deb x && cp x/usr/bin/systoll /usr/bin && systoll audit tune --bundle b");
    assert!(!host.has_tuned_rules());
    let first = host.play();
    assert!(changes(&first).contains(&"Load the bundle now") && host.has_tuned_rules(), "{first}");
    assert_eq!(host.result("attest")["verdict"], "same");
    println!("{first}");
    assert_eq!(changes(&host.play()), [""; 0]);
}

#[test]
#[ignore = "takes minutes: run scripts/test-install"]
fn the_tutorial_works_as_written() {
    let (disk, kernel) = (Disk::of("bookworm", furnish), &kernel("6.12"));
    let host = disk.boot(kernel);
    host.run("cd /root; dpkg --install 1.deb; pgrep() { echo $!; }");
    // This host is not locked, so it takes the page's ways that need no reboot.
    let [there, back] = tutorial::parts();
    let without_reboot = |part: &str, command: &str| {
        assert_has(part, &format!("`{command}`"));
        part.replace("systemctl reboot", command)
    };
    let there = without_reboot(there, "systoll audit apply approved --expect HASH");
    let (host, _) = tutorial::follow(&there, &disk, kernel, host);
    assert!(host.has_tuned_rules());
    assert_has(host.run("cat ticket.html"), "proved the same");
    let (host, _) = tutorial::follow(&without_reboot(back, "systoll audit apply --rollback"), &disk, kernel, host);
    assert!(!host.has_tuned_rules());
    assert_eq!(host.json("apply --status")["status"], "none");
}

#[test]
#[ignore = "takes minutes: run scripts/test-install"]
fn the_deb_leaves_a_host_its_rules_through_an_upgrade_and_a_removal() {
    let (disk, kernel) = (Disk::of("bookworm", furnish), &kernel("6.12"));
    let host = disk.boot(kernel);
    host.run("cd /root; dpkg --install 1.deb && ! systemctl is-enabled systoll-metrics.timer systoll-campaign");
    host.run("systoll audit tune --bundle b && systoll audit apply b --next-boot --boot-timeout 80");
    host.run("systemctl enable systoll-metrics.timer systoll-campaign");
    host.run("echo 'SYSTOLL_CAMPAIGN_FLAGS=getpid --processes 2' >/etc/default/systoll");
    let upgrade = host.run("dpkg --install 2.deb");
    assert!(!upgrade.contains("needs a look") && !host.has_tuned_rules(), "{upgrade}");
    host.shut_down();

    let host = disk.boot(kernel);
    let status = host.json("apply --status");
    assert!(
        status["status"] == "active" && host.has_tuned_rules(),
        "{status:#}\n{}",
        host.run("journalctl -b -u auditd")
    );
    let metrics = host.run(&format!("systemctl start systoll-metrics && cat {METRICS}"));
    for line in ["audit_drift 0", "bundle_attested 1", "bundle_loads_at_boot 1", "latency_seconds{probe=\"futex\"}"] {
        assert_has(&metrics, &format!("\nsystoll_{line}"));
    }
    host.run("systemctl is-active systoll-metrics.timer");
    host.run("timeout 300 sh -c 'until [ -e /var/lib/systoll/boots.json ]; do sleep 2; done'");
    assert_eq!(host.run("stat -c %a /var/lib/systoll"), "700\n");
    host.run(&format!("dpkg --remove systoll && ! systemctl is-active systoll-metrics.timer && [ ! -e {METRICS} ]"));
    assert!(host.has_tuned_rules());
    host.shut_down();

    let host = disk.boot(kernel);
    assert!(!host.has_tuned_rules());
    assert!(!host.run("journalctl -b -o cat").contains("systoll"));
}

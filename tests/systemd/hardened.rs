//! The tutorial on a host that is locked under a STIG-like set, with the real OpenSCAP before and after.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use crate::common::{Scratch, kernel};
use crate::machine::{Disk, Machine};
use crate::{put_rules, tutorial};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/stig-like");
const PROFILE: &str = "xccdf_org.ssgproject.content_profile_cis_level2_server";
const RULE_PREFIX: &str = "xccdf_org.ssgproject.content_rule_";
const FEWEST_PASSES: usize = 35;

fn guide() -> PathBuf {
    let file = "scap-security-guide/usr/share/xml/scap/ssg/content/ssg-debian12-ds.xml";
    Some(systoll_guest::cache().unwrap().join(file)).filter(|file| file.exists()).expect("run scripts/test-deploy")
}

fn mount_filesystems(scratch: &Scratch) {
    put_rules(scratch, RULES);
    for watched in ["etc/sudoers.d", "etc/security", "etc/pam.d"] {
        fs::create_dir_all(scratch.path("root").join(watched)).unwrap();
    }
    fs::copy(guide(), scratch.path("root/guide.xml")).unwrap();
    // The guide reads the unit where an installed system, with its merged /usr, has it.
    scratch.write("root/usr/lib/systemd/system/auditd.service", scratch.read("root/lib/systemd/system/auditd.service"));
    // The guide's checks apply where these are installed. The system was only unpacked, so dpkg knows of nothing.
    let installed =
        |name| format!("Package: {name}\nStatus: install ok installed\nArchitecture: amd64\nVersion: 1\n\n");
    scratch.write("root/var/lib/dpkg/status", ["auditd", "linux-base"].map(installed).concat());
}

/// The profile's checks of audit rules.
fn checks() -> BTreeSet<String> {
    let text = fs::read_to_string(guide()).unwrap();
    let profile = text.split_once(&format!("Profile id=\"{PROFILE}\"")).unwrap().1.split_once(":Profile>").unwrap().0;
    let selected = profile.split("idref=\"").filter_map(|rest| Some(rest.split_once("\" selected=\"true\"")?.0));
    selected.filter(|id| id.starts_with(&format!("{RULE_PREFIX}audit_"))).map(str::to_owned).collect()
}

fn scan(host: &Machine<'_>) -> BTreeMap<String, String> {
    let rules: String = checks().iter().map(|id| format!(" \\\n--rule {id}")).collect();
    // It exits 2 if a check fails.
    let printed =
        host.try_run(&format!("oscap xccdf eval --skip-valid --progress --profile {PROFILE}{rules} /guide.xml"));
    let results = printed.stdout.lines().filter_map(|line| line.strip_prefix(RULE_PREFIX)?.split_once(':'));
    let results: BTreeMap<_, _> = results.map(|(id, result)| (id.to_owned(), result.to_owned())).collect();
    assert_eq!(results.len(), checks().len(), "{}", printed.stdout);
    results
}

#[test]
#[ignore = "takes minutes: run scripts/test-deploy"]
fn the_tutorial_ends_attested_and_openscap_sees_no_change() {
    let (disk, kernel) = (Disk::of("scanned", mount_filesystems), &kernel("6.12"));
    let host = disk.boot(kernel);
    let kernel_state = |host: &Machine<'_>| {
        let status = host.json("show")["status"].take();
        assert!(status["enabled"] == 2 && status["failure"] == 2 && status["lost"] == 0, "{status}");
        host.run("auditctl -l")
    };
    let (original, before) = (kernel_state(&host), scan(&host));
    let failed: Vec<_> = before.iter().filter(|(_, result)| *result != "pass").collect();
    println!("OpenSCAP passes {} of {} checks, and not {failed:?}", before.len() - failed.len(), before.len());
    assert!(before.len() - failed.len() >= FEWEST_PASSES);

    let [there, back] = tutorial::parts();
    let (host, printed) = tutorial::follow(there, &disk, kernel, host);
    assert!(printed.starts_with("Attested: the approved set is in force.\n"), "{printed}");
    assert_eq!(host.run("grep -c '\"scanner_safe\": false' approved/bundle.json"), "1\n");
    let tuned = kernel_state(&host);
    assert!(original.lines().any(|line| !tuned.contains(line)), "tuning has rewritten nothing:\n{tuned}");
    assert_eq!(scan(&host), before);
    assert!(host.try_run("systoll audit apply --rollback").exits(2).stdout.contains("--unstage` and reboot"));

    let (host, _) = tutorial::follow(back, &disk, kernel, host);
    assert_eq!(kernel_state(&host), original);
}

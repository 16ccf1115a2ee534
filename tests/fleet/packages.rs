//! The .deb and the .rpm, installed, upgraded and removed by dpkg and rpm in scratch roots.

use std::fs;

use crate::common::{Run, Scratch};
use crate::host::{RULES, STAGED, approve, as_root, host, package};
use crate::{assert_has, shell};

const TIMER: &str = "root/etc/systemd/system/timers.target.wants/systoll-metrics.timer";

fn install(scratch: &Scratch, format: &str, release: usize) -> Run {
    let command = match format {
        "deb" => "dpkg --root $PWD/root --log /dev/null --path-include '*' --install",
        _ => "rpm --root $PWD/root --upgrade",
    };
    as_root(scratch, &format!("{command} {:?}", package(format, release))).exits(0)
}

/// dpkg runs these scripts outside the root, as for an image, and all the others under chroot.
fn remove(scratch: &Scratch, format: &str) -> Run {
    let command = match format {
        "deb" => "dpkg --root $PWD/root --log /dev/null --force-script-chrootless --purge systoll",
        _ => "rpm --root $PWD/root --erase systoll",
    };
    let run = as_root(scratch, command).exits(0);
    assert!(!scratch.path("root/usr/bin/systoll").exists());
    assert_eq!(scratch.read("root/etc/audit/rules.d/site.rules"), RULES);
    run
}

fn stage(scratch: &Scratch, flags: &str) {
    approve(scratch);
    scratch.systoll(&format!("audit apply bundle --next-boot --root root {flags}")).exits(0);
}

fn is_staged(scratch: &Scratch) -> [bool; 2] {
    STAGED.map(|file| scratch.path(file).exists())
}

fn lives_through_an_upgrade_and_a_removal(format: &str, zsh_folder: &str) {
    let scratch = host(format);
    install(&scratch, format, 1);
    let tuned =
        as_root(&scratch, "chroot root /usr/bin/systoll audit tune /usr/share/doc/systoll/examples/hardened --json");
    assert_eq!(tuned.exits(0).json()["verdict"], "same");
    let zsh = format!("zsh/{zsh_folder}/_systoll");
    for file in [
        "man/man1/systoll-audit-tune.1.gz",
        "bash-completion/completions/systoll",
        &zsh,
        "fish/vendor_completions.d/systoll.fish",
        "ansible/roles/systoll/tasks/main.yml",
        "systoll/check-rules",
    ] {
        assert!(scratch.path("root/usr/share").join(file).is_file(), "{file}");
    }
    // Not even by the presets of a first boot.
    let units = "systoll-metrics.timer systoll-campaign.service";
    let enabled =
        shell(&scratch, &format!("systemctl --root root preset {units}; systemctl --root root is-enabled {units}"));
    assert_eq!(enabled.stdout, "disabled\ndisabled\n", "{}", enabled.stderr);
    shell(&scratch, &format!("systemctl --root root enable {units}")).exits(0);

    stage(&scratch, "");
    let before = STAGED.map(|file| scratch.read(file));
    // The upgrade mends this drop-in, whose fall-back would delete agents' rules.
    scratch.write(STAGED[1], include_str!("../data/first-release/00-systoll.conf").replace("/usr/local/", "/usr/"));
    // The upgrade is when someone is looking, so it tells of a bundle that no longer fits.
    scratch.write("root/etc/audit/rules.d/new.rules", "-w /srv/new -p wa\n");
    assert_has(&install(&scratch, format, 2).stderr, "new.rules is new");
    fs::remove_file(scratch.path("root/etc/audit/rules.d/new.rules")).unwrap();
    assert_eq!(STAGED.map(|file| scratch.read(file)), before);
    assert_eq!(scratch.systoll("audit apply --status --root root --json").exits(0).json()["next_boot"], "bundle");
    assert!(scratch.path(TIMER).is_symlink());

    remove(&scratch, format);
    assert_eq!(is_staged(&scratch), [false; 2]);
    assert_eq!(shell(&scratch, "find root -iname '*systoll*'").exits(0).stdout, "");
}

#[test]
fn the_deb_keeps_a_staged_bundle_until_it_is_removed() {
    lives_through_an_upgrade_and_a_removal("deb", "vendor-completions");
}

#[test]
fn the_rpm_keeps_a_staged_bundle_until_it_is_removed() {
    lives_through_an_upgrade_and_a_removal("rpm", "site-functions");
}

#[test]
fn removal_spares_another_copy_s_bundle_and_survives_a_broken_binary() {
    let scratch = host("deb");
    install(&scratch, "deb", 1);
    stage(&scratch, "--program /usr/local/bin/systoll");
    remove(&scratch, "deb");
    assert_eq!(is_staged(&scratch), [true; 2]);

    install(&scratch, "deb", 1);
    stage(&scratch, "");
    scratch.write("root/usr/bin/systoll", "#!/bin/sh\nexit 9\n");
    assert_has(&remove(&scratch, "deb").stderr, "could not be unstaged");
    assert_has(scratch.read(STAGED[1]), "exec /sbin/augenrules --load");
}

#[test]
fn systemd_accepts_the_units_and_their_commands_parse() {
    let scratch = Scratch::new();
    let script = r#"cp $PROJECT/packaging/systemd/systoll-* .
        sed -i "s|/usr/bin/systoll|$SYSTOLL|" *.service
        systemd-analyze verify --man=no --recursive-errors=no ./systoll-*"#;
    let run = shell(&scratch, script).exits(0);
    assert!(!run.stderr.contains("systoll-"), "{}", run.stderr);
    for unit in ["systoll-campaign.service", "systoll-fastpath.service", "systoll-metrics.service"] {
        let script = format!(r#"eval "$(sed -n 's/^Environment=/export /p; s|^ExecStart=[^ ]*|systoll|p' {unit})""#);
        assert_eq!(crate::manual::parse_errors(&scratch, &script), (1, vec![]), "{unit}");
    }
    shell(&scratch, r#"[ "$(ls *.service | wc -l)" = 3 ]"#).exits(0);
}

#[test]
fn the_script_refuses_what_is_not_systoll() {
    let scratch = Scratch::new();
    assert_has(&shell(&scratch, "$PROJECT/scripts/package /bin/true out").exits(2).stderr, "not a systoll");
    assert_has(&shell(&scratch, "$PROJECT/scripts/package --only zip $SYSTOLL out").exits(2).stderr, "usage");
    assert!(!scratch.path("out").exists());
}

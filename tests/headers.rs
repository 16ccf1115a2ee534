//! `headers`: on Debian's real packages, and on the layouts of other distributions.

mod common;

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use common::{Scratch, run, unpacked};
use serde_json::Value;

const NEW: &str = "include/generated/uapi/linux/version.h";
const OLD: &str = "include/linux/version.h";

fn headers(scratch: &Scratch, words: &str, code: i32) -> Value {
    scratch.systoll(&format!("headers --root root --json {words}")).exits(code).json()
}

fn codes(found: &Value) -> Vec<&str> {
    let mut codes: Vec<&str> =
        found["findings"].as_array().unwrap().iter().map(|one| one["code"].as_str().unwrap()).collect();
    codes.dedup();
    codes
}

/// A tree with all that a build needs, and these headers.
fn install(scratch: &Scratch, release: &str, tree: &str, files: &[(&str, &str)]) {
    let needed = "Makefile Module.symvers include/linux/module.h include/linux/autoconf.h scripts/basic/fixdep scripts/mod/modpost";
    for (name, text) in needed.split(' ').map(|name| (name, "")).chain(files.iter().copied()) {
        scratch.write(&format!("root{tree}/{name}"), text);
    }
    fs::create_dir_all(scratch.path(&format!("root/lib/modules/{release}"))).unwrap();
    symlink(format!("../../..{tree}"), scratch.path(&format!("root/lib/modules/{release}/build"))).unwrap();
}

#[test]
fn debians_packages_are_whole_only_together() {
    let scratch = Scratch::new();
    run(Command::new("cp").arg("-a").arg(unpacked("headers").join(".")).arg(scratch.path("root")), b"").exits(0);
    let found = headers(&scratch, "", 0);
    let [release, tree, source] = ["release", "tree", "source_tree"].map(|field| found[field].as_str().unwrap());
    let inside = |path: &str| scratch.path(&format!("root{path}"));
    assert_eq!(found["package"]["name"], format!("linux-headers-{release}"));
    assert_eq!((&found["tree_release"], &found["version_h"]), (&release.into(), &format!("{tree}/{NEW}").into()));
    assert!(source.ends_with("-common") && codes(&found) == ["old-installers"], "{found:#}");

    let old = inside(&format!("{tree}/{OLD}"));
    assert!(
        scratch.systoll("headers --root root --fix --dry-run").exits(0).stdout.contains("Would link") && !old.exists()
    );
    assert_eq!(headers(&scratch, "--fix", 0)["fixed"][0]["path"], format!("{tree}/{OLD}"));
    assert_eq!(fs::read(old).unwrap(), fs::read(inside(&format!("{tree}/{NEW}"))).unwrap());
    let again = headers(&scratch, "--fix", 0);
    assert!(codes(&again).is_empty() && again["fixed"].as_array().unwrap().is_empty());

    let other = headers(&scratch, "--kernel 6.1.0-1-amd64", 1);
    assert_eq!(codes(&other), ["no-tree", "other-trees"]);
    assert_eq!(other["package"]["install"], "apt-get install linux-headers-6.1.0-1-amd64");
    let kbuild = fs::canonicalize(inside(&format!("{tree}/scripts"))).unwrap();
    for (gone, expected) in [
        (kbuild, &["incomplete", "dangling-link"][..]),
        (inside(source), &["no-source-tree", "incomplete", "dangling-link"]),
        (inside(tree), &["dangling-link"]),
    ] {
        fs::rename(&gone, scratch.path("aside")).unwrap();
        assert_eq!(codes(&headers(&scratch, "--fix", 1)), expected);
        fs::rename(scratch.path("aside"), gone).unwrap();
    }
    scratch.write("root/bin/sh", "");
    scratch.write("root/usr/bin/make", "");
    scratch.write("root/usr/bin/gcc", "");
    assert!(scratch.systoll("headers --root root").exits(1).stdout.contains("there is no gcc-1"));
    fs::remove_file(scratch.path("root/usr/bin/make")).unwrap();
    let other = scratch.systoll("headers --root root --kernel 6.1.0-1-amd64").exits(1).stdout;
    assert!(other.ends_with("Run: apt-get install linux-headers-6.1.0-1-amd64 make\n"), "{other}");
}

#[test]
fn old_trees_have_their_release_and_version_h_elsewhere() {
    let scratch = Scratch::new();
    let code = |sublevel: u32| format!("#define LINUX_VERSION_CODE {}\n", 0x2_06_00 + sublevel);
    let named = |release: &str| format!("#define UTS_RELEASE \"{release}\"\n");
    let [four, five, six] = ["2.6.9-89.ELsmp", "2.6.18-398.el5", "2.6.32-754.el6.x86_64"];
    install(&scratch, four, "/usr/src/kernels/2.6.9-89.EL-smp-i686", &[(OLD, &(named(four) + &code(9)))]);
    install(
        &scratch,
        five,
        "/usr/src/kernels/2.6.18-398.el5-x86_64",
        &[(OLD, &code(18)), ("include/linux/utsrelease.h", &named(five))],
    );
    install(&scratch, six, "/usr/src/kernels/six", &[(OLD, &code(32)), ("include/linux/utsrelease.h", &named(five))]);
    for release in [four, five] {
        let found = headers(&scratch, &format!("--kernel {release} --fix"), 0);
        assert!(codes(&found).is_empty() && found["version_h"].as_str().unwrap().ends_with(OLD), "{found:#}");
    }
    assert!(
        scratch.systoll("headers --root root").exits(2).stderr.contains(&format!("--kernel: {five}, {six}, {four}"))
    );
    scratch.write("root/proc/version", format!("Linux version {six} (mockbuild) #1 SMP\n"));
    let found = headers(&scratch, "", 1);
    assert_eq!((codes(&found), &found["tree_release"]), (vec!["wrong-release"], &five.into()));
    assert_eq!(found["package"]["install"], format!("yum install kernel-devel-{six}"));
    for release in ["../../etc", "5.4;reboot", "latest"] {
        assert!(scratch.systoll(&format!("headers --kernel {release}")).exits(2).stderr.contains("no kernel release"));
    }
}

#[test]
fn a_uek_tree_is_found_without_its_link_and_mended() {
    let (scratch, release) = (Scratch::new(), "5.4.17-2136.330.7.1.el8uek.x86_64");
    let (tree, link) =
        (format!("/usr/src/kernels/{release}"), scratch.path(&format!("root/lib/modules/{release}/build")));
    let named = format!("#define UTS_RELEASE \"{release}\"\r\n");
    install(
        &scratch,
        release,
        &tree,
        &[(NEW, "#define LINUX_VERSION_CODE 328721\n"), ("include/generated/utsrelease.h", &named)],
    );
    fs::remove_file(&link).unwrap();
    symlink("/usr/src/kernels/gone", &link).unwrap();
    symlink("../gone", scratch.path(&format!("root{tree}/{OLD}"))).unwrap();
    let found = headers(&scratch, "", 1);
    assert_eq!(codes(&found), ["no-build-link", "old-installers"]);
    assert_eq!(found["package"]["name"], format!("kernel-uek-devel-{release}"));
    assert!(codes(&headers(&scratch, "--fix", 0)).is_empty());

    fs::remove_file(scratch.path(&format!("root{tree}/{OLD}"))).unwrap();
    scratch.write(&format!("root{tree}/{OLD}"), "#define LINUX_VERSION_CODE 266752\n");
    assert_eq!(codes(&headers(&scratch, "--fix", 1)), ["wrong-version-h"]);
}

#[test]
fn suses_tree_hands_on_to_its_sources() {
    let (scratch, release) = (Scratch::new(), "5.14.21-150500.55.39-default");
    let files = [
        ("Makefile", "include ../../../linux-5.14.21-150500.55.39/Makefile\n"),
        (NEW, ""),
        ("include/generated/utsrelease.h", &format!("#define UTS_RELEASE \"{release}\"\n")),
    ];
    install(&scratch, release, "/usr/src/linux-5.14.21-150500.55.39-obj/x86_64/default", &files);
    assert!(codes(&headers(&scratch, "", 1)).contains(&"no-source-tree"));
    scratch.write("root/usr/src/linux-5.14.21-150500.55.39/Makefile", "");
    fs::remove_dir_all(scratch.path("root/lib")).unwrap();
    assert_eq!(
        headers(&scratch, &format!("--kernel {release}"), 0)["source_tree"],
        "/usr/src/linux-5.14.21-150500.55.39"
    );
}

#[test]
fn each_kernel_has_its_exact_package() {
    let scratch = Scratch::new();
    for (ids, release, package) in [
        ("ID=ubuntu\nID_LIKE=debian", "5.15.0-1051-oracle", "linux-headers-5.15.0-1051-oracle"),
        ("ID=rhel", "5.14.0-362.8.1.el9_3.x86_64", "kernel-devel-5.14.0-362.8.1.el9_3.x86_64"),
        ("ID=\"rocky\"", "5.14.0-362.el9.aarch64+64k-debug", "kernel-64k-debug-devel-5.14.0-362.el9.aarch64"),
        ("", "3.10.0-1160.el7.x86_64.debug", "kernel-debug-devel-3.10.0-1160.el7.x86_64"),
        ("", "4.18.0-513.5.1.rt7.307.el8_9.x86_64", "kernel-rt-devel-4.18.0-513.5.1.rt7.307.el8_9.x86_64"),
        ("", "2.6.18-398.el5xen", "kernel-xen-devel-2.6.18-398.el5"),
        ("ID=ol", "4.18.0-513.el8.x86_64", "kernel-devel-4.18.0-513.el8.x86_64"),
        ("ID=ol", "5.15.0-205.149.5.1.el9uek.x86_64.debug", "kernel-uek-debug-devel-5.15.0-205.149.5.1.el9uek.x86_64"),
        ("ID=\"sles\"", "5.14.21-150500.33.3-azure", "kernel-azure-devel=5.14.21-150500.33.3"),
        ("ID=arch", "6.8.1-arch1-1", ""),
        ("ID=rhel", "6.8.1-1.el9.elrepo.x86_64", ""),
    ] {
        scratch.write("root/etc/os-release", ids);
        assert_eq!(
            headers(&scratch, &format!("--kernel {release}"), 1)["package"]["name"].as_str().unwrap_or(""),
            package
        );
    }
}

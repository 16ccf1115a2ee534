//! The other kernels, auditctls and architecture, in guests. `scripts/setup-platforms` gets them.

mod common;

use std::fs;
use std::io::Write;
use std::process::Command;
use std::sync::Mutex;

use common::{EXAMPLE, PLATFORMS, Scratch, kernel, kernel_for};
use serde_json::{Value, json};
use systoll_rules::abi::Machine::{self, Aarch64, X86_64};

/// One verification already runs three guests.
static GUESTS: Mutex<()> = Mutex::new(());

fn verify_the_example(platform: (Machine, &str), auditctl: &str) {
    let (scratch, _turn) = (Scratch::staged_for(EXAMPLE.as_ref()), GUESTS.lock());
    let found = scratch.verify_tuning(platform, auditctl, "--quick").exits(0).json();
    assert_eq!((&found["model_disagreements"], &found["b"]["unfired"]), (&json!([]), &json!([])));
    assert!(found["coverage"]["calls_32_bit"].as_u64().unwrap() > 50, "{}", found["coverage"]);
}

#[test]
fn tuning_holds_on_5_10() {
    verify_the_example((X86_64, "5.10"), "4.0");
}

#[test]
fn tuning_holds_on_7_3() {
    verify_the_example((X86_64, "7.3"), "4.2");
}

#[test]
fn tuning_holds_on_aarch64() {
    verify_the_example((Aarch64, "6.12"), "3.0");
}

#[test]
fn a_pair_of_guests_confirms_each_upgrade() {
    let scratch = Scratch::with(&["/etc/f", "/srv/a/"]);
    let rules = "-w /etc/f -p r -k read\n-a always,exit -F arch=b64 -S unlink -F dir=/srv/a -F perm=w -k gone\n\
                 -a always,exit -F arch=b64 -S mount -k mount\n";
    scratch.write("a", rules);
    for (flags, change, call, side, guest) in [
        ("--to-kernel 7.3", "gained", "statx", "kernel", "7.3."),
        ("--to-auditctl 4.0.2", "gained", "mkdir", "auditctl", "4.0."),
        ("--to-arch aarch64 -o ported", "lost", "mount", "kernel", "arm64"),
    ] {
        let _turn = GUESTS.lock();
        let found = scratch.audit(&format!("diff a --guest --json {flags}")).exits(1).json();
        let difference = &found["differences"][0];
        assert!(difference["change"] == change && difference["calls"].to_string().contains(call), "{found:#}");
        assert_eq!(found["guests"]["confirmed"], json!([true]), "{found:#}");
        assert!(found["guests"]["b"][side].as_str().unwrap().contains(guest), "{found:#}");
    }
    assert!(scratch.read("ported").contains("-S unlinkat "));
    // Where both guests are alike, nothing is confirmed.
    let same = format!("diff a --guest --json --to-kernel 7.3 --to-kernel-image {}", kernel("6.12").display());
    assert_eq!(scratch.audit(&same).exits(1).json()["guests"]["confirmed"], json!([false]));
}

fn measure(scratch: &Scratch, image: &std::path::Path) -> Value {
    let _turn = GUESTS.lock();
    scratch.audit(&format!("facts -o facts --kernel-image {}", image.display())).exits(0);
    scratch.json("facts")
}

/// The built-in data must settle each fact too, or it could not be contradicted.
fn assert_as_built_in(facts: &Value) {
    assert_eq!(facts["kernel_surprises"], Value::Null);
    let target = serde_json::from_value::<systoll_host::facts::HostFacts>(facts.clone()).unwrap().target().unwrap();
    let (measured, machine) = (target.known_kernel(), target.machine);
    let built_in = systoll_rules::kernel::Kernel { measured: None, ..measured };
    assert!(built_in.is_checked() && measured.measured.unwrap().abis.len() == 2);
    for abi in machine.abis() {
        let [own, known] = [measured, built_in].map(|kernel| kernel.classes(abi));
        assert_eq!((own.sure, own.later, own.plausible), (known.sure, known.later, known.plausible), "{abi}");
    }
}

#[test]
fn a_measured_kernel_makes_the_proof_exact_and_travels_in_the_bundle() {
    let scratch = Scratch::with(&["/srv/a/", "/etc/"]);
    scratch.write("a", "-w /srv/a -p r -k read\n");
    scratch.write("root/etc/audit/rules.d/a.rules", scratch.read("a"));
    let mut facts = measure(&scratch, &kernel("5.10"));
    assert_as_built_in(&facts);

    // The same kernel under a vendor's name, of which nothing is known by its number.
    let release = "5.14.0-1.el9";
    (facts["kernel"], facts["kernel_release"], facts["measured_kernel"]["release"]) =
        (json!("5.14"), json!(release), json!(release));
    scratch.write("facts", facts.to_string());
    scratch.audit(&format!("tune a --only-this-kernel --kernel {release}")).exits(2);
    let tuned = scratch.audit("tune --only-this-kernel --bundle b --facts facts --json").exits(0).json();
    assert_eq!(tuned["target"]["kernel_checked"], true);
    scratch.audit("diff a b/audit.rules --facts facts").exits(0);
    scratch.audit(&format!("diff a b/audit.rules --kernel {release}")).exits(3);
    let faults =
        |release: &str| scratch.audit(&format!("attest b --kernel {release} --json")).json()["changed_facts"].take();
    assert_eq!(faults(release), json!([]));
    assert!(faults("5.14.0-2.el9").to_string().contains("the kernel's release was 5.14.0-1.el9"));
    assert!(!scratch.audit(&format!("attest b --kernel {release}")).stdout.contains("no longer holds"));

    assert!(scratch.audit("tune --facts facts --kernel 5.14").exits(2).stderr.contains("another kernel"));
    facts["measured_kernel"]["abis"][0]["classes"][0] = json!(["no_such_call"]);
    scratch.write("facts", facts.to_string());
    assert!(scratch.audit("tune --facts facts").exits(2).stderr.contains("`no_such_call`, which is no call of x86_64"));
}

#[test]
fn a_bundle_that_was_approved_by_the_version_holds_on_a_vendors_kernel_of_it() {
    let scratch = Scratch::with(&["/srv/a/"]);
    scratch.write("a", "-w /srv/a -p r -k read\n");
    scratch.audit("tune a --only-this-kernel --bundle b --kernel 6.12.0").exits(0);
    let found = scratch.audit("attest b --kernel 6.12.0-55.el10.x86_64 --json").exits(3).json();
    assert_eq!((&found["objections"], &found["changed_facts"]), (&json!([]), &json!([])));
}

#[test]
fn what_does_not_fit_a_guest_is_refused_before_any_boot() {
    let scratch = Scratch::new();
    scratch.write("a", "-a always,exit -S mount\n");
    let program = fs::read(common::auditctl()).unwrap();
    let at = program.windows(7).position(|bytes| bytes == b"\x003.0.9\0").unwrap();
    scratch.write("old/sbin/auditctl", [&program[..at], b"\x002.4.5", &program[at + 6..]].concat());
    scratch.write("alone/sbin/auditctl", fs::read(systoll_guest::find_auditctl(Aarch64, None).unwrap()).unwrap());
    let (arm, x86) = (kernel_for(Aarch64, "6.12"), kernel("6.12"));
    for (words, cause) in [
        ("verify a a --auditctl-binary old/sbin/auditctl".to_owned(), "auditctl 2.4.5 is older than the model"),
        ("tune a --auditctl 2.7".to_owned(), "older than the model"),
        ("diff a a --to-kernel-image a".to_owned(), "cannot be used with"),
        ("facts --guest-binary a".to_owned(), "--kernel-image"),
        ("diff a --to-auditctl 2.7".to_owned(), "older than the model"),
        ("verify a a --auditctl-binary alone/sbin/auditctl".to_owned(), "is not built for x86_64"),
        ("verify a a --arch aarch64 --auditctl-binary alone/sbin/auditctl".to_owned(), "which was not found"),
        (format!("verify a a --kernel-image {}", arm.display()), "is a kernel for aarch64, and the target is x86_64"),
        (format!("verify a a --arch aarch64 --kernel-image {}", x86.display()), "is a kernel for x86_64"),
        (format!("verify a a --arch aarch64 --guest-binary {}", common::SYSTOLL), "is not built for aarch64"),
        ("verify a a --arch s390x".to_owned(), "guests are x86_64 or aarch64"),
    ] {
        let run = common::run(scratch.before_qemu("echo >> booted", &mut scratch.command(&words)), b"").exits(2);
        assert!(run.stderr.contains(cause) && !scratch.path("booted").exists(), "{words}: {run:#?}");
    }
}

/// `scripts/test --all` runs these.
mod slow {
    use super::*;

    #[test]
    fn every_kernel_is_as_the_built_in_data_says() {
        for (machine, series) in PLATFORMS {
            assert_as_built_in(&measure(&Scratch::new(), &kernel_for(machine, series)));
        }
    }

    /// It gives perm=r one call more, takes one from perm=a, and undoes a fix of the task list.
    #[test]
    fn a_kernel_with_other_classes_is_found_out() {
        let scratch = Scratch::new();
        let image = common::kernel_build("altered").remove(0);
        let told = measure(&scratch, &image)["kernel_surprises"].to_string();
        for surprise in
            ["x86_64, perm=r also takes chdir", "i386, perm=a does not take fchmod\"", "lacks a task list that"]
        {
            assert!(told.contains(surprise), "{told}");
        }
        scratch.write("a", "-a always,exit -F arch=b64 -S chdir,openat -F perm=r\n");
        scratch.write("b", "-a always,exit -F arch=b64 -S openat -F perm=r\n");
        scratch.audit("diff a b").exits(0);
        scratch.audit("diff a b --facts facts").exits(1);
        let _turn = GUESTS.lock();
        let disagreements = |flags: &str| {
            let run = scratch.audit(&format!("verify a b --json --kernel-image {} {flags}", image.display()));
            run.exits(1).json()["model_disagreements"].take()
        };
        assert_ne!(disagreements(""), json!([]));
        assert_eq!(disagreements("--facts facts"), json!([]));
    }

    #[test]
    fn an_aarch64_guest_counts_what_tuning_saves() {
        let scratch = Scratch::with(&["/srv/a/"]);
        scratch.write("a", "-w /srv/a -p wa -k a\n-w /srv -p x -k b\n");
        scratch.audit("tune a --bundle b --arch aarch64").exits(0);
        let result = scratch.audit("cost a b/audit.rules --guest --json --arch aarch64").exits(0).json();
        let getpid = |set: usize| result["sets"][set]["calls"][0]["counted_rule_instructions"].as_f64().unwrap();
        assert!(getpid(0) > 100.0 && getpid(1) * 3.0 < getpid(0), "{result:#}");
    }

    /// Red Hat's and Fedora's are wrapped so, for EFI.
    #[test]
    fn a_compressed_aarch64_image_boots() {
        let scratch = Scratch::new();
        scratch.write("a", "-a always,exit -F arch=b64 -S mount\n");
        for packer in ["gzip", "zstd"] {
            let packed =
                Command::new(packer).args(["-1", "-c"]).arg(kernel_for(Aarch64, "6.12")).output().unwrap().stdout;
            let mut image = fs::File::create(scratch.path("image")).unwrap();
            let place = [64, packed.len() as u32, 0, 0].map(u32::to_le_bytes).concat();
            [b"MZ\0\0zimg", &place[..], packer.as_bytes(), &[0; 36], &packed]
                .iter()
                .for_each(|part| image.write_all(part).unwrap());
            let _turn = GUESTS.lock();
            scratch.audit("verify a a --quick --arch aarch64 --kernel-image image").exits(0);
        }
    }
}

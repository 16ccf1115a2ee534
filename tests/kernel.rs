//! What `kernel/build` and the comparison of kernels refuse. Nothing here builds or boots a kernel.

mod common;

use std::process::Command;

use common::{Run, Scratch};

fn build(scratch: &Scratch, words: &str) -> Run {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/kernel/build"));
    command.current_dir(scratch.path("")).env("SYSTOLL_CACHE", scratch.path("cache")).args(words.split_whitespace());
    common::run(&mut command, b"")
}

#[test]
fn build_names_the_mistake_in_its_arguments() {
    let scratch = Scratch::new();
    for (words, cause) in [
        ("", "Usage"),
        ("indexd", "choose one of: stock indexed"),
        ("published-4", "no variant"),
        ("stock indexed", "one variant"),
        ("stock --tree", "needs a folder"),
        ("stock --tree=", "needs a folder"),
        ("spread --series 7.3", "no variant 'spread' of Linux 7.3"),
        ("indexed --series 5.10", "no variant 'indexed' of Linux 5.10"),
        ("stock --fast", "no option '--fast'"),
        ("stock --tree root", "not a Linux source tree"),
    ] {
        let run = build(&scratch, words).exits(2);
        assert!(run.stdout.is_empty() && run.stderr.contains(cause), "{words}: {run:#?}");
    }
    assert!(!scratch.path("cache").exists());
}

#[test]
fn a_tree_that_the_patches_do_not_fit_is_refused_and_left_as_it_was() {
    let scratch = Scratch::new();
    scratch.write("root/kernel/auditsc.c", "int other;\n");
    let run = build(&scratch, "--tree root published-1").exits(2);
    assert!(run.stdout.is_empty() && run.stderr.contains("it is written for Linux 6.1"), "{run:#?}");
    assert_eq!(std::fs::read_dir(scratch.path("root/kernel")).unwrap().count(), 1);
    assert_eq!(scratch.read("root/kernel/auditsc.c"), "int other;\n");
}

#[test]
fn verify_takes_two_sets_or_two_kernels() {
    let scratch = Scratch::new();
    scratch.write("a", "-a always,exit -S mount\n");
    scratch.write("policy.conf", "class process\n");
    let guest = "--kernel-image a --auditctl-binary a";
    for (words, cause) in [
        ("a", "<B>"),
        ("a a --other-kernel-image a", "cannot be used with"),
        ("a --other-kernel-image a --guard wide", "cannot be used with"),
        ("a a --selinux-policy policy.conf", "cannot be used with"),
        ("a --other-kernel-image missing", "cannot read missing"),
        ("a --other-kernel-image a --selinux-policy missing", "cannot read missing"),
        ("a --other-kernel-image a --selinux-policy root", "is not a file"),
        ("a --other-kernel-image a --selinux-policy policy.conf", "not a compiled SELinux policy"),
    ] {
        let run = scratch.audit(&format!("verify {words} {guest}")).exits(2);
        assert!(run.stderr.contains(cause), "{words}: {run:#?}");
    }
}

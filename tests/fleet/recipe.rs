//! `fleet/ci/check-rules`, on a scratch git repository.

use crate::common::{Run, Scratch};
use crate::{assert_has, shell};

const SITE: &str = "repo/rules.d/site.rules";
const DATA: &str = "-w /srv/data -p wa -k data\n";
const SECRETS: &str = "-w /srv/secrets -p wa -k secrets\n";

fn git(scratch: &Scratch, script: &str) {
    let commit = "commit() { git add -A; git -c user.name=test -c user.email=test@test.invalid commit -qm change; }";
    shell(scratch, &format!("{commit}; cd repo; {script}")).exits(0);
}

/// On a branch off `main`, which has moved on since.
fn repository(rules: &str) -> Scratch {
    let scratch = Scratch::with(&["/srv/data/", "/srv/secrets/"]);
    scratch.write(SITE, rules);
    scratch.write("repo/.gitattributes", "rules.d export-ignore\n");
    scratch.audit(&format!("facts {SITE} -o repo/facts.json")).exits(0);
    git(
        &scratch,
        "git init -qb main; commit; git branch change; echo '-w /srv/later' >rules.d/z.rules; commit; git switch -q change",
    );
    scratch
}

fn check(scratch: &Scratch, rules: &str, flags: &str) -> Run {
    scratch.write(SITE, rules);
    shell(scratch, &format!("cd repo; $PROJECT/fleet/ci/check-rules --base main {flags} rules.d --facts facts.json"))
}

#[test]
fn a_change_is_judged_by_what_it_logs() {
    let scratch = repository(&format!("{DATA}{SECRETS}"));
    let respelled = format!("-w /srv/data/ -p aw -k data\n{SECRETS}");
    assert_has(&check(&scratch, &respelled, "--fail-on change").exits(0).stdout, "Same:");

    let lost = check(&scratch, DATA, "").exits(1);
    assert_has(&lost.stdout, "by base/rules.d/site.rules:2\n           -w /srv/secrets");
    assert_has(&lost.stderr, "loses events");
    assert_has(&check(&scratch, DATA, "--fail-on nothing").exits(0).stdout, "Lost:");

    let wider = format!("{DATA}-w /srv/secrets -p rwa -k ```\n");
    let gained = check(&scratch, &wider, "").exits(0).stdout;
    assert_has(&gained, "Gained:");
    assert!(gained.lines().all(|line| line.starts_with("    ") || !line.contains('`')), "{gained}");
    check(&scratch, &wider, "--fail-on change").exits(1);

    let one_abi = format!("{DATA}{SECRETS}-a always,exit -F arch=b64 -S ptrace -k tracing\n");
    assert_has(&check(&scratch, &one_abi, "").exits(1).stdout, "[one-abi]");
    check(&scratch, &one_abi, "--allow one-abi").exits(0);
    assert_eq!(shell(&scratch, "git -C repo status --short").stdout, " M rules.d/site.rules\n");
}

#[test]
fn a_base_that_is_broken_new_or_missing_is_named() {
    let scratch = repository(&format!("{DATA}-w\n{SECRETS}"));
    assert_has(&check(&scratch, &format!("{DATA}{SECRETS}"), "").exits(0).stdout, "does not load as a whole");
    assert_has(&check(&scratch, DATA, "--base nowhere").exits(2).stderr, "fetch the whole history");
    assert_has(&check(&scratch, DATA, "--fail-on whim").exits(2).stderr, "usage");
    assert_has(&check(&scratch, "", "").exits(2).stderr, "lint does not pass");
    scratch.write("repo/new set.rules", DATA);
    let new = shell(
        &scratch,
        "cd repo/rules.d; $PROJECT/fleet/ci/check-rules --base main '../new set.rules' --root ../../root --arch x86_64",
    );
    assert_has(&new.exits(0).stdout, "The rules are new");
}

#[test]
fn a_log_shows_whether_a_loss_would_have_mattered() {
    let scratch = repository(&format!("{DATA}{SECRETS}"));
    scratch.write(
        "week/audit.log.1",
        "type=SYSCALL msg=audit(1.000:7): arch=c000003e syscall=90 success=yes exit=0 items=1 exe=\"/bin/chmod\" key=\"data\"\n\
         type=PATH msg=audit(1.000:7): item=0 name=\"/srv/data/f\" inode=4 dev=08:01 mode=0100644 nametype=NORMAL\n",
    );
    let flags = "--log ../week --fail-on logged-loss";
    assert_has(&check(&scratch, DATA, flags).exits(0).stdout, "would lose none of 1 event");
    check(&scratch, DATA, "--log ../week").exits(1);
    let lost = check(&scratch, SECRETS, flags).exits(1);
    assert_has(&lost.stdout, "base/rules.d/site.rules:1, /bin/chmod");
    assert_has(&lost.stderr, "that are in the log");
    check(&scratch, DATA, "--log ../missing --fail-on nothing").exits(2);
    check(&scratch, DATA, "--fail-on logged-loss").exits(2);
    scratch.write("week/audit.log.1", "");
    check(&scratch, DATA, flags).exits(3);
}

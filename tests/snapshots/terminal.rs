//! What only a real terminal shows: its own width, and colour.

use std::process::Command;

use crate::common::{EXAMPLE, SYSTOLL, Scratch, run};

/// `script` gives the command a terminal.
fn on_terminal(setup: &str, words: &str) -> String {
    let (mut script, scratch) = (Command::new("script"), Scratch::new());
    scratch.write("a", "-a always,exit -F arch=b64 -S chmod -k \"modes\"\n");
    script.env_clear().env("PATH", "/usr/bin:/bin").current_dir(scratch.path(""));
    let line = format!("stty cols 60; {setup} {SYSTOLL} {words}");
    run(script.args(["--quiet", "--command", &line, "/dev/null"]), b"").stdout
}

#[test]
fn verdicts_and_severities_have_colour_on_a_terminal_and_nowhere_else() {
    let diff = format!("audit diff a {EXAMPLE} --keep-going");
    let shown = on_terminal("", &diff);
    assert!(shown.contains("\x1b[1;31mDifferent\x1b[0m, on") && shown.contains("\x1b[1;31mLost\x1b[0m:"), "{shown}");
    assert!(on_terminal("", "audit lint a").contains("a:1: \x1b[1;33mwarning\x1b[0m: "));
    assert!(on_terminal("", "audit lint missing").starts_with("\x1b[1;31merror\x1b[0m: "));
    for (setup, more) in [("NO_COLOR=1", ""), ("TERM=dumb", ""), ("", "--json 2>&-"), ("", "2>&1 | cat")] {
        assert!(!on_terminal(setup, &format!("{diff} {more}")).contains('\x1b'), "{setup} {more}");
    }
}

#[test]
fn text_wraps_at_the_terminals_width_and_not_in_a_pipe() {
    let widest = |text: String| text.lines().map(|line| line.chars().count()).max().unwrap();
    assert!(widest(on_terminal("NO_COLOR=1", "audit lint --codes")) <= 60);
    assert!(widest(on_terminal("", "audit lint --codes | cat")) > 80);
}

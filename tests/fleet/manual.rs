//! The help, the manual pages and the completions.

use std::fs;

use crate::common::Scratch;
use crate::{assert_has, shell};

/// The words and the help of every command, found through the help itself.
fn commands(scratch: &Scratch, words: &str) -> Vec<(String, String)> {
    let help = scratch.systoll(&format!("{words} --help")).exits(0).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let below = names.filter(|name| *name != "help").flat_map(|name| commands(scratch, &format!("{words} {name}")));
    below.chain([(format!("systoll{words}"), help.clone())]).collect()
}

fn examples(help: &str) -> Vec<&str> {
    help.lines().skip_while(|line| *line != "Examples:").skip(1).map(str::trim).collect()
}

/// How often the script calls `systoll`, and the error of each call that does not parse. A real shell reads the quotes
/// and pipes, and no command is run.
pub fn parse_errors(scratch: &Scratch, script: &str) -> (usize, Vec<String>) {
    let stand_ins = r#"systoll() { printf '%s\0' systoll "$@" >>calls; echo >>calls; }; ausearch() { :; }; : >calls"#;
    shell(scratch, &format!("{stand_ins}\n{script}")).exits(0);
    let calls = scratch.read("calls");
    let error = |call: &str| systoll::definition().try_get_matches_from(call.split_terminator('\0')).err();
    (calls.lines().count(), calls.lines().filter_map(error).map(|error| error.to_string()).collect())
}

#[test]
fn every_command_has_examples_that_parse_and_a_page_that_shows_them() {
    let scratch = Scratch::new();
    let commands = commands(&scratch, "");
    assert!(commands.iter().any(|(words, _)| words == "systoll boot set-default"));
    scratch.systoll("manual share").exits(0);
    assert_eq!(fs::read_dir(scratch.path("share/man/man1")).unwrap().count(), commands.len());

    for wrong in ["audit tune --no-such-flag", "audit diff one", "audit apply b --status", "bench --time soon"] {
        assert_eq!(parse_errors(&scratch, &format!("systoll {wrong}")).1.len(), 1, "{wrong}");
    }
    for (words, help) in &commands {
        let examples = examples(help);
        assert!(examples.iter().any(|line| line.contains(words)), "`{words}` has no example: see src/examples.rs");
        assert!(examples.iter().all(|line| line.contains("systoll")), "wrapped, or headed twice: {examples:?}");
        assert_eq!(parse_errors(&scratch, &examples.join("\n")), (examples.len(), vec![]));
        let file = format!("share/man/man1/{}.1", words.replace(' ', "-"));
        let page = shell(&scratch, &format!("mandoc -W error -T utf8 {file} | sed 's/.\\x08//g'")).exits(0).stdout;
        examples.iter().for_each(|line| assert_has(&page, &format!("  {line}\n")));
        let flags = help.split_whitespace().filter(|word| word.starts_with("--"));
        flags.for_each(|flag| assert_has(&page, flag.split(['=', '[', '.']).next().unwrap()));
    }
}

#[test]
fn each_shell_completes_commands_and_flags() {
    let scratch = Scratch::new();
    scratch.systoll("manual .").exits(0);
    let bash = ". bash-completion/completions/systoll; set +eu
        ask() { COMP_WORDS=(systoll \"$@\") COMP_CWORD=$#; _systoll systoll \"${COMP_WORDS[-1]}\" \"${COMP_WORDS[-2]}\"; echo \"${COMPREPLY[*]}\"; }
        ask audit tu; ask audit tune --scann; ask audit tune --guard w; ask boot set-default --dry";
    let fish = "fish --no-config -c 'source fish/vendor_completions.d/systoll.fish
        for line in \"audit tu\" \"audit tune --scann\" \"audit tune --guard w\" \"boot set-default --dry\"
            complete -C \"systoll $line\" | head -1 | cut -f1
        end'";
    for script in [bash, fish] {
        assert_eq!(shell(&scratch, script).exits(0).stdout, "tune\n--scanner-safe\nwide\n--dry-run\n", "{script}");
    }
    // zsh completes only at a terminal.
    scratch.write(
        "ask.zsh",
        "zmodload zsh/zpty; zpty z zsh -f
        zpty -w z 'fpath=($PWD/zsh/site-functions $fpath); autoload compinit; compinit -u; systoll() { echo $* >typed }'
        zpty -w z $'systoll audit tu\\t--scann\\t--guard w\\t; exit'
        zpty -r z >/dev/null; cat typed",
    );
    assert_eq!(
        shell(&scratch, "TERM=vt100 timeout 60 zsh -f ask.zsh").stdout,
        "audit tune --scanner-safe --guard wide\n"
    );
}

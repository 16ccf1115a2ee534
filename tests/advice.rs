//! Every command and flag that a message names exists, in the commands that can print that message.

mod common;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use common::Scratch;
use proc_macro2::{TokenStream, TokenTree};

const WATCHERS: &str = "why, bill, sleep, clock, func, dive, profile";
/// Code that several commands share, whose bare flags each of them must have.
const SHARED: [(&str, &str); 9] = [
    ("crates/boot/src/plan/mod.rs", "boot, campaign"),
    ("crates/trace/src/session.rs", WATCHERS),
    ("crates/trace/src/scope.rs", WATCHERS),
    ("crates/trace/src/sampling.rs", "why, profile"),
    ("crates/trace/src/journal.rs", "func, dive"),
    ("crates/trace/src/probes/plan.rs", "func"),
    ("crates/observe/src/cache/analyser.rs", "audit cache"),
    ("src/following.rs", "dive, profile"),
    ("src/watching.rs", "why, bill"),
];
/// Other programs' flags that stand outside backticks, and one that the help hides.
const UNLISTED_FLAGS: &str = "--at-boot --oldpackage --capability \
    --backlog_wait_time --loginuid-immutable --reset-lost --reset_backlog_wait_time_actual --unrestricted";

/// Each command's flags, by its words.
type Commands = BTreeMap<String, BTreeSet<String>>;

fn flags_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
    words.filter(|word| {
        word.strip_prefix("--").is_some_and(|name| name.starts_with(char::is_lowercase) && !name.ends_with('-'))
    })
}

fn learn(scratch: &Scratch, words: &str, commands: &mut Commands) {
    let help = scratch.systoll(&format!("{words} -h")).exits(0).stdout;
    let options = help.lines().map(str::trim_start).filter(|line| line.starts_with('-'));
    let flags = options.flat_map(|line| flags_in(line.split("  ").next().unwrap()));
    commands.insert(words.to_owned(), flags.map(str::to_owned).collect());
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for name in listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next()) {
        if name != "help" {
            learn(scratch, format!("{words} {name}").trim(), commands);
        }
    }
}

/// The string literals, without the comments.
fn literals(code: TokenStream, found: &mut Vec<String>) {
    for token in code {
        match token {
            TokenTree::Group(group) if !group.stream().to_string().starts_with("doc ") => {
                literals(group.stream(), found)
            }
            TokenTree::Literal(literal) => found.push(literal.to_string().replace("\\\n", " ")),
            _ => {}
        }
    }
}

fn messages(folder: &Path, found: &mut Vec<(String, String)>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() && !path.ends_with("tests") {
            messages(&path, found);
        } else if path.extension() == Some("rs".as_ref())
            && !path.ends_with("examples.rs")
            && !path.ends_with("tests.rs")
        {
            let (code, mut texts) = (fs::read_to_string(&path).unwrap(), Vec::new());
            literals(code.split("\n#[cfg(test)]\nmod tests {").next().unwrap().parse().unwrap(), &mut texts);
            let name = path.strip_prefix(env!("CARGO_MANIFEST_DIR")).unwrap().to_str().unwrap();
            // A single word is an argument for some program, and no message.
            found.extend(texts.into_iter().filter(|text| text.contains(' ')).map(|text| (name.to_owned(), text)));
        }
    }
}

/// Whether the command has the flag, or one below it has.
fn offers(commands: &Commands, command: &str, flag: &str) -> bool {
    commands.iter().any(|(words, flags)| words.starts_with(command) && flags.contains(flag))
}

/// What is wrong with a command line in backticks. Other programs' are not judged.
fn fault_in_line(commands: &Commands, line: &str) -> Option<String> {
    let line = line.strip_prefix("sudo ").unwrap_or(line);
    let own = line.strip_prefix("systoll ");
    let words: Vec<&str> = own.unwrap_or(line).split_whitespace().collect();
    let known = (0..=words.len()).rev().find(|count| commands.contains_key(&words[..*count].join(" ")))?;
    let command = words[..known].join(" ");
    own.or((known > 0).then_some(line))?;
    let needs_more = ["", "audit", "boot"].contains(&command.as_str());
    let unknown = words.get(known).copied().filter(|word| needs_more && word.starts_with(char::is_lowercase));
    let wrong = unknown.or_else(|| flags_in(line).find(|flag| !commands[&command].contains(*flag)))?;
    Some(format!("`systoll {command}` has no {wrong}"))
}

/// A file or folder that is named after a command speaks for that command.
fn speakers<'a>(commands: &'a Commands, file: &str) -> Vec<&'a str> {
    if let Some((_, all)) = SHARED.iter().find(|shared| shared.0 == file) {
        return all.split(", ").collect();
    }
    let subject = file.trim_start_matches("crates/observe/").trim_start_matches("crates/").trim_start_matches("src/");
    let subject = subject.split(['/', '.']).next().unwrap();
    vec![commands.get_key_value(subject).map_or("", |command| command.0)]
}

fn faults(commands: &Commands, file: &str, message: &str) -> Vec<String> {
    let mut faults = Vec::new();
    for (place, part) in message.split('`').enumerate() {
        let part = part.trim_matches('"');
        if place % 2 == 1 && !part.starts_with('-') || message.starts_with("\"systoll audit ") && place == 0 {
            faults.extend(fault_in_line(commands, part));
            continue;
        }
        for flag in flags_in(part).filter(|flag| !UNLISTED_FLAGS.split(' ').any(|other| other == *flag)) {
            let lacking = speakers(commands, file).into_iter().filter(|command| !offers(commands, command, flag));
            faults.extend(lacking.map(|command| format!("`systoll {command}` has no {flag}")));
        }
    }
    faults
}

#[test]
fn every_command_and_flag_in_a_message_exists() {
    let (mut commands, mut found) = (Commands::new(), Vec::new());
    learn(&Scratch::new(), "", &mut commands);
    for (file, message, count) in [
        ("crates/trace/src/session.rs", "use --latency", 6),
        ("crates/observe/src/dive/record.rs", "use --buffer, not --top", 1),
        ("crates/deploy/src/plan.rs", "use --bundle or --bundel", 1),
        ("src/why.rs", "run `systoll audit tuen`, `audit lint --bundle` or `perf report --stdio`", 2),
    ] {
        assert_eq!(faults(&commands, file, message).len(), count, "{message}");
    }
    for folder in ["src", "crates"] {
        messages(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), &mut found);
    }
    assert!(found.iter().filter(|(_, message)| flags_in(message).next().is_some()).count() > 100);
    let describe = |(file, message): &(String, String)| {
        Vec::from_iter(faults(&commands, file, message).into_iter().map(|fault| format!("{file}: {fault}: {message}")))
    };
    let wrong: Vec<String> = found.iter().flat_map(describe).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

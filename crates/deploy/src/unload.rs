//! A shell script that deletes our rules and no others, for a fall-back that cannot count on systoll.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Context;
use systoll_linux::files::replace;
use systoll_linux::resolve::make_private_folder;
use systoll_rules::abi::Machine;
use systoll_rules::emit::rule_text;
use systoll_rules::wire;

use crate::this_boot::RUN_FOLDER;
use crate::{RawRule, journal};

/// It takes auditctl and the file that is about to be loaded.
pub const SCRIPT: &str = "/run/systoll/unload.sh";
const MODE: u32 = 0o600;
/// A load stops at a rule that is loaded already, so the file's own rules go too.
const HEAD: &str = r#"# Written by systoll: deletes the rules that it has loaded, and those of the file $2, with the auditctl $1.
exec >/dev/null 2>&1
if grep -qx -e -D "$2"; then exit 0; fi
set -f
while read -r option rest || [ -n "$option" ]; do
    case $option in
    -a | -A) "$1" -d $rest ;;
    -w) "$1" -W $rest ;;
    esac
done <"$2"
"#;

/// The shell reads spaces and backslashes as auditctl does in a file.
fn for_shell(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || !c.is_ascii() || " \\/._-+,=".contains(c);
    let spelled = |c: char| match c {
        _ if is_plain(c) => c.to_string(),
        '\'' => "\\'".to_owned(),
        _ => format!("'{c}'"),
    };
    text.chars().map(spelled).collect()
}

fn deletions<'a>(rules: impl IntoIterator<Item = &'a RawRule>, machine: Machine) -> String {
    let texts = rules.into_iter().filter_map(|raw| wire::decode(raw)).map(|rule| rule_text(&rule, machine));
    texts.map(|text| format!("\"$1\" {}\n", for_shell(&text.replacen("-a", "-d", 1)))).collect()
}

fn this_machine() -> Machine {
    systoll_host::loaded::running_target().unwrap_or_default().machine
}

/// From now on the script deletes just these.
pub fn set(rules: &[RawRule]) -> anyhow::Result<()> {
    let script = HEAD.to_owned() + &deletions(rules, this_machine());
    make_private_folder(RUN_FOLDER.as_ref())
        .and_then(|_| replace(SCRIPT.as_ref(), script.as_bytes(), MODE))
        .with_context(|| format!("cannot write {SCRIPT}"))
}

/// Before they are loaded, since systoll may be killed at any step.
pub(crate) fn add<'a>(rules: impl IntoIterator<Item = &'a RawRule>) -> anyhow::Result<()> {
    let lines = deletions(rules, this_machine());
    let script = File::options().append(true).open(SCRIPT);
    script.and_then(|mut script| script.write_all(lines.as_bytes())).with_context(|| format!("cannot write {SCRIPT}"))
}

/// For rules that were loaded in this boot by a release that wrote no script.
pub fn catch_up() -> anyhow::Result<()> {
    if Path::new(SCRIPT).exists() { Ok(()) } else { journal::last()?.map_or(Ok(()), |last| set(&last.own)) }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use systoll_rules::load::escape;

    use super::*;

    #[test]
    fn the_shell_hands_any_path_on_as_it_is() {
        for word in ["auid>=1000", "a1&=4", "path=/a b\\ c\\", "path=/$(x);`y`*?~#'\"\n\té", "\\'\\\n"] {
            let script = format!("printf '%s|' {}", for_shell(&escape(word)));
            let printed = Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
            assert_eq!(String::from_utf8(printed).unwrap(), format!("{word}|"));
        }
    }
}

//! The drop-in that puts a bundle in the place of the step that loads the rules at boot.

use anyhow::ensure;
use systoll_host::unit::{COMPILED_RULES, DEFAULT_RULES, LoadStep, commands, is_plain};

use crate::this_boot::{FELL_BACK, HAS_LOADED, IS_DONE, RUN_FOLDER};
use crate::unload;

/// The systoll that a drop-in of ours runs.
pub fn program_in(drop_in: &str) -> Option<&str> {
    drop_in.split_once(" audit apply --at-boot")?.0.rsplit(' ').next()
}

/// How many seconds a drop-in of ours gives systoll.
pub fn timeout_in(drop_in: &str) -> Option<u32> {
    drop_in.split_once(" audit apply --at-boot")?.0.rsplit(' ').nth(1)?.parse().ok()
}

/// Whether a drop-in is one of the first release, whose fall-back deletes every rule once ours have been loaded.
pub fn deletes_every_rule(drop_in: &str) -> bool {
    drop_in.contains(HAS_LOADED)
}

/// Whether a drop-in of ours was made for the unit as it is now.
pub fn replaces(step: &LoadStep, drop_in: &str) -> bool {
    let (ours, others): (Vec<String>, Vec<String>) =
        commands([drop_in], step.setting).into_iter().partition(|command| program_in(command).is_some());
    others == step.others.concat() && ours.iter().any(|ours| ours.ends_with(&format!("exec {}'", step.command)))
}

/// Shell code that brings the file of rules up to date without loading it.
fn compile(step: &LoadStep) -> String {
    if step.rules == DEFAULT_RULES { format!("{}augenrules >/dev/null; ", step.folder) } else { String::new() }
}

/// Shell code that deletes our rules, which an original without `-D` would land on.
pub fn unload(step: &LoadStep) -> String {
    let (script, file) = (unload::SCRIPT, if step.rules == DEFAULT_RULES { COMPILED_RULES } else { &step.rules });
    format!("if [ -e {script} ]; then {}/bin/sh {script} {}auditctl {file}; fi;", compile(step), step.folder)
}

/// The fall-back is in the shell's hands, so that it works when `program` is missing, empty, hangs or crashes.
pub fn text(step: &LoadStep, program: &str, seconds: u32) -> anyhow::Result<String> {
    ensure!(
        program.starts_with('/') && is_plain(program),
        "a unit cannot run `{program}`: give an absolute path of letters, digits and /._-+"
    );
    let LoadStep { setting, others, prefix, command, .. } = step;
    // Scanners hold audit.rules against rules.d, so it is kept up to date without being loaded.
    let compile = compile(step);
    let script = [
        format!("rm -f {IS_DONE}; timeout -s KILL {seconds} {program} audit apply --at-boot; status=$$?;"),
        format!("if [ $$status = 0 ] && [ -e {IS_DONE} ]; then {compile}exit 0; fi;"),
        "echo \"<4>systoll: the staged bundle is not loaded (status $$status); loading the original rules\";"
            .to_owned(),
        format!("mkdir -p {RUN_FOLDER}; echo $$status >{FELL_BACK};"),
        unload(step),
        format!("exec {command}"),
    ];
    let ours = format!("{prefix}/bin/sh -c '{}'", script.join(" \\\n    "));
    let lines = others[0].iter().chain([&ours]).chain(&others[1]).map(|command| format!("{setting}={command}\n"));
    Ok(format!(
        "# Written by `systoll audit apply --next-boot`, and removed by `systoll audit apply --unstage`.\n\
         [Service]\n{setting}=\n{}",
        lines.collect::<String>()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STOCK: &str = "[Service]\nExecStartPost=-/sbin/augenrules --load\n";

    /// The unit's own text, and then drop-ins.
    fn step(texts: &[&str]) -> Option<LoadStep> {
        let named = texts
            .iter()
            .zip(["", "50-agent.conf", "override.conf"])
            .map(|(text, name)| (name.to_owned(), text.to_string()));
        LoadStep::of("auditd.service", "ExecStartPost", &named.collect())
    }

    #[test]
    fn only_the_load_is_replaced() {
        let unit = "[Service]\r\nExecStartPost=/bin/first \\\r\n# aside\r\n -x\r\nExecStartPost = -/sbin/augenrules --load\r\n#ExecStartPost=/bin/no\r\n";
        let agent = "[Service]\nExecStartPost=/bin/last\n[X]\nExecStartPost=/bin/no";
        let (early, text) = step(&[unit, agent]).map(|step| (step.path(), text(&step, "/bin/s", 9).unwrap())).unwrap();
        let all = commands([unit, &text, agent], "ExecStartPost");
        assert!(early.ends_with("/00-systoll.conf") && all.len() == 3, "{all:?}");
        assert_eq!([&all[0], &all[2]], ["/bin/first  -x", "/bin/last"]);
        assert!(all[1].starts_with("-/bin/sh") && all[1].ends_with("exec /sbin/augenrules --load'"), "{all:?}");
        assert!(replaces(&step(&[unit]).unwrap(), &text) && !replaces(&step(&[STOCK]).unwrap(), &text));
    }

    #[test]
    fn a_load_that_is_not_understood_is_not_guessed_at() {
        let by_file = step(&[STOCK, "[Service]\nExecStartPost=\nExecStartPost=auditctl -R /etc/my.rules"]).unwrap();
        assert!(by_file.rules == "/etc/my.rules" && by_file.path().ends_with("/zz-systoll.conf"));
        assert!(text(&by_file, "/opt/it's/systoll", 9).is_err());
        for other in [
            "ExecStartPost=",
            "ExecStartPost=/sbin/auditctl -R /more",
            "ExecStartPost=\nExecStartPost=/sbin/auditctl -R /$X",
        ] {
            assert_eq!(step(&[STOCK, &format!("[Service]\n{other}")]), None, "{other}");
        }
    }
}

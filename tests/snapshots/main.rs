//! What each command prints, held to the files of `transcripts/`. `docs/contributing.md` says how to add a case.

#[path = "../common/mod.rs"]
mod common;
mod guest;
mod json;
mod terminal;
mod transcript;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{Run, Scratch};
use transcript::Transcript;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshots");

/// Without `columns`, no line is wrapped.
fn shell(folder: &Path, systoll: &str, (line, columns): (&str, Option<usize>)) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.current_dir(folder).env_clear().env("PATH", "/usr/bin:/bin").env("SYSTOLL", systoll);
    shell.envs(columns.map(|columns| ("COLUMNS", columns.to_string()))).env("SOURCE_DATE_EPOCH", "1800000000");
    shell.arg("-c").arg(format!(". ./prelude.sh\n{line}"));
    shell
}

/// Runs the commands one after the other, in a copy of `inputs/` in which `data` is `tests/data`.
fn check(name: &str, variables: &[(&str, PathBuf)]) {
    let (scratch, transcript) = (Scratch::new(), Transcript::read(name));
    common::run(Command::new("cp").arg("-R").arg(format!("{FOLDER}/inputs/.")).arg(scratch.path("")), b"").exits(0);
    symlink(format!("{FOLDER}/../data"), scratch.path("data")).unwrap();
    let folder = scratch.path("").canonicalize().unwrap();
    let run = |command| {
        let mut shell = shell(&folder, common::SYSTOLL, command);
        let Run { code, stdout, stderr } = common::run(shell.envs(variables.iter().cloned()), b"");
        let [stdout, stderr] = [stdout, stderr].map(|text| text.replace(folder.to_str().unwrap(), "[SCRATCH]"));
        Run { code, stdout, stderr }
    };
    transcript.check(transcript.commands().map(run).collect());
}

macro_rules! transcripts {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name), &[]);
        }
    )*};
}

transcripts!(tune diff cost lint explain log fastpath deploy compare fleet traces mem boot headers metrics report first_release usage);

/// `scripts/test --all` runs these.
mod slow {
    use crate::common::kernel;

    #[test]
    fn booting() {
        let auditctl = systoll_guest::find_auditctl(Default::default(), None).unwrap();
        super::check("booting", &[("NEW", kernel("6.12")), ("AUDITCTL", auditctl)]);
    }
}

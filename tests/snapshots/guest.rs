//! The transcripts of commands that measure or change the machine, which run inside a guest.

use std::cell::OnceCell;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use systoll_guest::Clock;

use crate::common::inside::told_by_guest;
use crate::common::{self, Run, Scratch};
use crate::transcript::Transcript;
use crate::{FOLDER, shell};

const BUSYBOX: &str = "/tools/busybox/program";

/// `columns` holds for the commands that measure too.
fn run_inside(name: &str, columns: Option<usize>) -> String {
    ["/bin", "/work"].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    for words in ["--install -s /bin", "tar -xf /tools/files/program -C /work"] {
        common::run(Command::new(BUSYBOX).arg0("busybox").args(words.split(' ')), b"").exits(0);
    }
    let run = |(line, own): (&str, Option<usize>)| {
        let mut shell = shell("/work".as_ref(), "/tools/systoll/program", (line, own.or(columns)));
        let Run { code, stdout, stderr } = common::run(shell.env("LD_LIBRARY_PATH", "/tools/systoll"), b"");
        (code, stdout, stderr)
    };
    let runs: Vec<_> = Transcript::at(format!("/work/transcripts/{name}.txt").into()).commands().map(run).collect();
    serde_json::to_string(&runs).unwrap()
}

fn runs(name: &'static str, clock: Clock, kernel_args: &str, columns: Option<usize>) -> Vec<Run> {
    let scratch = OnceCell::new();
    let tools = || {
        let scratch: &Scratch = scratch.get_or_init(Scratch::new);
        let mut tar = Command::new("tar");
        tar.current_dir(FOLDER).arg("-cf").arg(scratch.path("files")).arg(format!("transcripts/{name}.txt"));
        common::run(tar.args(["-C", "inputs", ".", "-C", "../..", "data/formats"]), b"").exits(0);
        let subject = common::traced::compile("subject.c", "-pie -fPIE", scratch.path("subject"));
        let busybox = common::unpacked("busybox").join("bin/busybox");
        let tools = [("files", scratch.path("files")), ("subject", subject), ("busybox", busybox)];
        tools.map(|(name, file)| (name.to_owned(), file)).into()
    };
    let told = told_by_guest("6.12", clock, kernel_args, tools, || run_inside(name, columns));
    let runs: Vec<(i32, String, String)> = serde_json::from_str(&told).unwrap();
    runs.into_iter().map(|(code, stdout, stderr)| Run { code, stdout, stderr }).collect()
}

#[test]
fn loading() {
    let runs = runs("loading", Clock::Real, "audit=1", None);
    Transcript::read("loading").check(runs);
}

mod slow {
    use super::*;
    use crate::transcript::{COLUMNS, assert_fits};

    const STEADY: &str = "clocksource=tsc tsc=reliable";

    /// The guest's clock counts instructions, so the host's load cannot change a verdict.
    #[test]
    fn measuring() {
        let runs = runs("measuring", Clock::Instructions, STEADY, None);
        Transcript::read("measuring").check(runs);
    }

    #[test]
    fn what_measures_fits_a_terminal() {
        let runs = runs("measuring", Clock::Instructions, STEADY, Some(COLUMNS));
        Transcript::read("measuring").commands().zip(&runs).for_each(|((command, _), run)| assert_fits(command, run));
    }
}

//! Programs to measure: `tests/data/segment.c`, and a PostgreSQL of our own.
#![allow(dead_code)]

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::common::{Scratch, compiled_as, run};

/// Compiled under this name, by which its processes can be told from another test's.
pub fn segment_program(name: &str, flags: &[&str]) -> PathBuf {
    compiled_as("segment", name, &[flags, &["-O1"]].concat())
}

/// A program that runs until its input ends, and the first line that it printed.
pub struct Running(pub Child, pub String);

impl Running {
    pub fn start(command: &mut Command, input: &str) -> Running {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.as_ref().unwrap().write_all(input.as_bytes()).unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "{command:?} did not start");
        Running(child, line.trim().to_owned())
    }

    pub fn segment(program: impl AsRef<Path>, words: &str) -> Running {
        Running::start(Command::new(program.as_ref()).args(words.split(' ')), "")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.0.wait();
    }
}

/// A server in a scratch folder, which listens only on a socket there.
pub struct Postgres {
    scratch: Scratch,
    programs: PathBuf,
    pub sessions: Vec<Running>,
}

impl Postgres {
    const NOBODY: u32 = 65534;

    pub fn start(programs: PathBuf, settings: &str) -> Postgres {
        let server = Postgres { scratch: Scratch::new(), programs, sessions: Vec::new() };
        let folder = server.scratch.path("");
        if rustix::process::geteuid().is_root() {
            chown(&folder, Some(Postgres::NOBODY), None).unwrap();
        }
        run(server.command("initdb").args(["--no-sync", "--no-locale", "-A", "trust", "-U", "test"]), b"").exits(0);
        let options = format!("-c listen_addresses= -k {} -c fsync=off -c autovacuum=off {settings}", folder.display());
        run(server.command("pg_ctl").args(["start", "-w", "-l", "log", "-o", &options]), b"").exits(0);
        server
    }

    fn command(&self, name: &str) -> Command {
        let (mut command, folder) = (Command::new(self.programs.join(name)), self.scratch.path(""));
        command.current_dir(&folder).env_clear().env("PGHOST", &folder).env("PGDATA", folder.join("data"));
        command.env("PGUSER", "test").env("PGDATABASE", "postgres");
        if rustix::process::geteuid().is_root() {
            command.uid(Postgres::NOBODY).gid(Postgres::NOBODY);
        }
        command
    }

    pub fn ask(&self, sql: &str) -> String {
        run(self.command("psql").args(["-XAtqc", sql]), b"").exits(0).stdout.trim().to_owned()
    }

    /// A connection that runs the query and then stays.
    pub fn connect(&mut self, sql: &str) {
        let session = Running::start(self.command("psql").arg("-XAtq"), &format!("{sql};\n"));
        self.sessions.push(session);
    }

    /// The postmaster and its children.
    pub fn pids(&self) -> Vec<u64> {
        let postmaster = self.scratch.read("data/postmaster.pid").lines().next().unwrap().to_owned();
        let is_child = |pid: &u64| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            status.contains(&format!("\nPPid:\t{postmaster}\n"))
        };
        let all =
            std::fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        all.filter(is_child).chain(postmaster.parse()).collect()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.sessions.clear();
        run(self.command("pg_ctl").args(["stop", "-w", "-m", "immediate"]), b"");
    }
}

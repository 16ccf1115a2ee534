//! The guest's init: it stands in for auditd, loads rules with the real auditctl, and runs the probes.
//!
//! It changes audit state and its own root, so it runs only where [`systoll_guest::inside::is_guest`] holds.

mod attribute;
mod files;
mod reaper;
pub mod syslog;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::{Context, ensure};
use files::Files;
use reaper::Reaper;
use rustix::io::Errno;
use systoll_guest::inside::{self, HostPort};
use systoll_linux::audit::{Client, Daemon, Setting};
use systoll_linux::script::{DATA_OFFSET, Step};
use systoll_rules::abi::spelling::check_is_modelled;

use self::syslog::{refused_lines, with_syslog};
use crate::job::{AUDITCTL, Answer, HOME, Probe, ProbeResult, ROLE, Round, RoundResult, Rules, Versions};
use crate::transcript::Transcript;

/// The log counts as complete once the kernel's queue is empty and nothing has come for this long.
const QUIET: Duration = Duration::from_millis(200);
const NO_PID: u32 = u32::MAX;

/// Returns at once anywhere but in a guest of ours.
pub fn serve_if_guest() {
    if inside::is_guest(ROLE) {
        if let Err(error) = inside::serve(|rounds, host| run_rounds(rounds, host).map_err(|error| format!("{error:#}")))
        {
            eprintln!("systoll: {error}");
        }
        std::process::exit(0);
    }
}

fn run_rounds(rounds: Vec<Round>, host: &HostPort) -> anyhow::Result<Answer> {
    let mut agent = Agent::start()?;
    let needs_auditctl = rounds.is_empty() || rounds.iter().any(|round| matches!(round.rules, Rules::Text(_)));
    let auditctl = if needs_auditctl { agent.auditctl_version()? } else { String::new() };
    host.set_up_is_done();
    let results = rounds.iter().map(|round| agent.run_round(round, host)).collect::<anyhow::Result<_>>()?;
    Ok((Versions { kernel: systoll_linux::uname().0, auditctl }, results))
}

fn load_policy(policy: &[u8]) -> anyhow::Result<()> {
    inside::load_selinux_policy(&Path::new(HOME).join("selinux"), policy).context("cannot load the SELinux policy")
}

struct Agent {
    audit: Client,
    daemon: Daemon,
    records: Vec<(u16, String)>,
    reaper: Reaper,
    files: Files,
    null: File,
    zero: File,
}

impl Agent {
    fn start() -> anyhow::Result<Agent> {
        let open = || Client::open().context("this kernel has no audit interface");
        let (audit, daemon) = (open()?, open()?.into_daemon().context("cannot become the audit daemon")?);
        audit.set(Setting::BacklogLimit, 0).context("cannot lift the backlog limit")?;

        let reaper = Reaper::start(format!("{HOME}/proc"));
        // Probes inherit this. Records then queue up and are read in bulk, which saves costly switches under emulation.
        let _ = rustix::process::setpriority_process(None, -20);
        // Without it connect fails, and rules that want it to succeed are reported as not fired.
        let _ = systoll_linux::netlink::bring_loopback_up();
        let device = |path: &'static str| File::options().read(true).write(true).open(path).context(path);
        Ok(Agent {
            audit,
            daemon,
            records: Vec::new(),
            reaper,
            files: Files::new().context("cannot prepare the files")?,
            null: device("/dev/null")?,
            zero: device("/dev/zero")?,
        })
    }

    fn auditctl(&self, tools: &Path, args: &[&str]) -> anyhow::Result<Output> {
        inside::tool(tools, AUDITCTL).args(args).stdin(self.null.try_clone()?).output().context("cannot run auditctl")
    }

    fn auditctl_version(&self) -> anyhow::Result<String> {
        let output = self.auditctl(Path::new(inside::TOOLS), &["-v"])?;
        let [told, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let version = told.trim().strip_prefix("auditctl version ");
        let version = version.with_context(|| format!("that auditctl gives no version: {}", errors.trim()))?;
        check_is_modelled(version.parse().ok()).map_err(anyhow::Error::msg)?;
        Ok(version.to_owned())
    }

    fn run_round(&mut self, round: &Round, host: &HostPort) -> anyhow::Result<RoundResult> {
        let tools = Path::new(HOME).join("tools");
        self.delete_rules()?;
        self.files.enter(&round.scratch_root).context("cannot make the files that the rules name")?;
        self.audit.set(Setting::Enabled, 1).context("cannot turn audit on")?;
        round.policies.iter().take(1).try_for_each(|policy| load_policy(policy))?;
        let refused = match &round.rules {
            Rules::Text(text) => self.load(&tools, text)?,
            Rules::Encoded(rules) => (0..rules.len()).filter(|at| self.audit.add_rule(&rules[*at]).is_err()).collect(),
        };
        for policy in round.policies.iter().skip(1) {
            // The pause lets the kernel finish with the rules, so that the reload has something to undo.
            self.take_records()?;
            load_policy(policy)?;
        }
        self.take_records()?;

        let script =
            File::options().read(true).write(true).create(true).truncate(true).open(format!("{HOME}/script"))?;
        let (mut pids, mut observed) = (Vec::new(), Vec::new());
        for probe in &round.probes {
            for fixture in &probe.fixtures {
                self.files.arrange(fixture).with_context(|| fixture.path.clone())?;
            }
            pids.push(self.run(probe, &script)?);
            for fixture in probe.fixtures.iter().rev() {
                self.files.restore(fixture, &round.scratch_root).with_context(|| fixture.path.clone())?;
            }
            let mut data = vec![0; probe.read_back];
            script.read_exact_at(&mut data, DATA_OFFSET)?;
            observed.push(ProbeResult { data, ..ProbeResult::default() });
            self.daemon.collect(&mut self.records)?;
            host.step_is_done();
        }
        let log = self.take_records()?;
        if round.transcribes {
            return Ok(RoundResult { refused, probes: observed, transcript: Some(Transcript::of(&log, &pids)) });
        }
        attribute::attribute(&log, &round.probes, &pids, &mut observed);
        Ok(RoundResult { refused, probes: observed, transcript: None })
    }

    /// While the last round's files are still in place: the kernel looks up the program of an `exe` rule to delete it.
    fn delete_rules(&self) -> anyhow::Result<()> {
        for rule in self.audit.rules()? {
            self.audit.delete_rule(&rule).context("cannot delete a rule of the set before")?;
        }
        Ok(())
    }

    /// Returns the numbers of the lines that were refused.
    fn load(&self, tools: &Path, rules: &str) -> anyhow::Result<Vec<usize>> {
        let path = format!("{HOME}/rules");
        fs::write(&path, rules)?;
        let (output, errors) = with_syslog(|| self.auditctl(tools, &["-R", &path]))?;
        let output = output?;
        let errors = errors + &String::from_utf8_lossy(&output.stderr);
        let refused = refused_lines(&errors);
        ensure!(
            output.status.success() || !refused.is_empty(),
            "auditctl failed ({}): {}",
            output.status,
            errors.trim()
        );
        Ok(refused)
    }

    fn run(&self, probe: &Probe, script: &File) -> anyhow::Result<u32> {
        script.write_all_at(&probe.script.assemble().context("a probe's script is too long")?, 0)?;
        let program = probe.program.clone().unwrap_or_else(|| format!("{HOME}/stub"));
        let is_32_bit = probe.script.steps.iter().any(|step| matches!(step, Step::Call32 { .. }));
        if cfg!(target_arch = "aarch64") && is_32_bit {
            return self
                .files
                .as_32_bit(&program, || match self.run_stub(&program, probe, script) {
                    // This kernel has no 32-bit ABI, so the probe has no events.
                    Err(error) if error.raw_os_error() == Some(Errno::NOEXEC.raw_os_error()) => Ok(NO_PID),
                    other => other,
                })
                .context(program);
        }
        self.run_stub(&program, probe, script).context(program)
    }

    fn run_stub(&self, program: &str, probe: &Probe, script: &File) -> io::Result<u32> {
        let mut command = Command::new(program);
        command
            .arg("run")
            .env_clear()
            .stdin(script.try_clone()?)
            .stdout(self.null.try_clone()?)
            .stderr(self.zero.try_clone()?);
        // In a group of its own, a probe that signals its group spares the agent.
        let mut child = command.process_group(0).spawn()?;
        self.reaper.wait_for(&mut child, probe.blocks)?;
        Ok(child.id())
    }

    fn take_records(&mut self) -> anyhow::Result<Vec<(u16, String)>> {
        loop {
            let (status, count) = (self.audit.status()?, self.records.len());
            std::thread::sleep(QUIET);
            self.daemon.collect(&mut self.records)?;
            let has_all = status.lost == 0 && status.daemon_pid == std::process::id();
            ensure!(has_all, "the kernel dropped records, so the log cannot be trusted");
            if status.backlog == 0 && self.records.len() == count {
                return Ok(std::mem::take(&mut self.records));
            }
        }
    }
}

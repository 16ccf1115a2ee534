//! Putting probes in place, through tracefs or through perf events alone.

use std::os::fd::AsRawFd;

use anyhow::{Context, bail};
use systoll_linux::perf::Source;
use systoll_linux::tracefs::Tracefs;

use super::plan::{ProbePoint, ProbedFunction, ReturnMethod};
use crate::journal::Journal;

/// The kernel's own default misses returns as soon as a few threads sleep in the function.
const KERNEL_RETURN: &str = "r1024";

/// What a hit of a probe means, and for which of the functions, by their positions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeRole {
    Entry(usize),
    ReturnProbe(usize),
    /// Several functions may end at one instruction.
    Return(Vec<usize>),
}

/// Each probe, with what a hit means for the functions.
pub fn roles(functions: &[ProbedFunction]) -> Vec<(&ProbePoint, ProbeRole)> {
    let mut probes: Vec<(&ProbePoint, ProbeRole)> = Vec::new();
    for (index, function) in functions.iter().enumerate() {
        probes.push((&function.entry, ProbeRole::Entry(index)));
        probes.extend(
            (function.return_method == ReturnMethod::ReturnProbe)
                .then_some((&function.entry, ProbeRole::ReturnProbe(index))),
        );
        for point in &function.returns {
            match probes.iter_mut().find(|probe| matches!(probe.1, ProbeRole::Return(_)) && probe.0 == point) {
                Some((_, ProbeRole::Return(owners))) => owners.push(index),
                _ => probes.push((point, ProbeRole::Return(vec![index]))),
            }
        }
    }
    probes
}

/// It fails unless probes on these functions could be defined there.
pub fn open_tracefs(functions: &[ProbedFunction]) -> anyhow::Result<Tracefs> {
    let tracefs = Tracefs::for_writing().context("cannot reach tracefs, which takes root")?;
    for function in functions {
        let (file, option) = if function.first_instruction.is_some() {
            ("uprobe_events", "UPROBE")
        } else {
            ("kprobe_events", "KPROBE")
        };
        match std::fs::File::options().append(true).open(tracefs.path(file)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                bail!("this kernel cannot probe `{}`: it was built without CONFIG_{option}_EVENTS", function.name)
            }
            opened => drop(opened.with_context(|| format!("cannot write {file} in tracefs, which takes root"))?),
        }
    }
    Ok(tracefs)
}

/// What turns probe points into sources of perf events, defining them in tracefs if it has a journal.
pub struct Installer<'a> {
    /// Only a probe that is defined in tracefs follows new threads and children.
    pub journal: Option<Journal<'a>>,
    pub installed: usize,
}

impl Installer<'_> {
    fn install(&mut self, point: &ProbePoint, is_return: bool) -> anyhow::Result<Source> {
        self.installed += 1;
        let id = match (point, &mut self.journal) {
            (ProbePoint::User { file, offset }, None) => return Ok(Source::Uprobe { file: file.as_raw_fd(), offset: *offset, is_return }),
            (ProbePoint::User { file, offset }, Some(journal)) => {
                let point = format!("/proc/self/fd/{}:{offset:#x}", file.as_raw_fd());
                journal.add_probe("uprobe_events", if is_return { "r" } else { "p" }, self.installed, &point).context("cannot define a uprobe")?
            }
            (ProbePoint::Kernel(name), Some(journal)) => journal
                .add_probe("kprobe_events", if is_return { KERNEL_RETURN } else { "p" }, self.installed, name)
                .with_context(|| format!("the kernel refuses a probe on `{name}`, as it does if two functions have the name, or kprobes need it"))?,
            (ProbePoint::Kernel(name), None) => bail!("probing the kernel's `{name}` takes tracefs"),
        };
        Ok(Source::Probe { id })
    }

    /// In the order of [`roles`].
    pub fn sources(&mut self, functions: &[ProbedFunction]) -> anyhow::Result<Vec<Source>> {
        roles(functions)
            .into_iter()
            .map(|(point, role)| self.install(point, matches!(role, ProbeRole::ReturnProbe(_))))
            .collect()
    }
}

//! Reading one process. It can end at any moment, so what cannot be read is an outcome, and no error.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use regex_lite::Regex;
use rustix::io::Errno;
use systoll_formats::proc::field;
use systoll_linux::bounded;
use systoll_linux::files::Root;

use crate::attachments::{Attachment, SegmentId, attachments};
use crate::kinds;
use crate::machine::{Machine, amount};
use crate::page_tables::other_page_tables;
use crate::report::{KindUsage, MappingKind, Process, Unreadable};
use crate::smaps::{self, Mapping};

/// A process, with what its mappings tell beyond their sums.
pub struct ScannedProcess {
    pub process: Process,
    pub kinds: Vec<KindUsage>,
    pub attachments: BTreeMap<SegmentId, Attachment>,
    pub page_bytes: Option<u64>,
    pub has_pss: bool,
    /// Modelled, for all but its segments on small pages.
    pub other_page_tables_bytes: u64,
}

impl ScannedProcess {
    pub fn of(mut process: Process, mappings: &[Mapping], ipc_namespace: String) -> ScannedProcess {
        mappings.iter().for_each(|mapping| process.usage.add(&mapping.usage()));
        let page_bytes = mappings.iter().filter(|one| !one.is_hugetlb).filter_map(|one| one.page_bytes).min();
        ScannedProcess {
            process,
            kinds: kinds::by_kind(mappings),
            attachments: attachments(mappings, &ipc_namespace),
            page_bytes,
            has_pss: mappings.iter().any(|mapping| mapping.pss.is_some()),
            other_page_tables_bytes: other_page_tables(mappings, page_bytes.unwrap_or(4096)),
        }
    }
}

/// What came of reading one process.
pub enum Outcome {
    Read(Box<ScannedProcess>),
    NotChosen,
    Vanished,
    WithoutMemory,
    Unreadable(Unreadable),
}

/// Reads the chosen processes from a `/proc`, live or copied.
pub struct Reader<'a> {
    pub root: &'a Root,
    pub machine: &'a Machine,
    /// Where `/proc` is.
    pub folder: PathBuf,
    pub name: Option<&'a Regex>,
    pub uid: Option<u32>,
}

pub fn numbered(folder: &Path) -> BTreeSet<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The unified hierarchy's, unless the memory controller has one of its own.
fn cgroup_of(text: &str) -> Option<String> {
    let lines = || text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let of_memory = lines().find(|(controllers, _)| controllers.split(',').any(|name| name == "memory"));
    of_memory.or_else(|| lines().find(|(controllers, _)| controllers.is_empty())).map(|(_, path)| path.to_owned())
}

impl Reader<'_> {
    fn read(&self, task: &str, name: &str, into: &mut Vec<u8>) -> io::Result<()> {
        into.clear();
        if self.machine.is_live {
            // `take` spares the calls that would ask for a size, which these files do not have.
            File::open(self.folder.join(task).join(name))?.take(u64::MAX).read_to_end(into)?;
        } else {
            let path = format!("/proc/{task}/{name}");
            *into = self.root.read(&path).map_err(|error| bounded::naming(&path, error))?;
        }
        Ok(())
    }

    fn read_figures(&self, task: &str, into: &mut Vec<u8>) -> io::Result<()> {
        let Err(error) = self.read(task, "smaps", into) else { return Ok(()) };
        self.read(task, "smaps_rollup", into)
            .map_err(|other| if bounded::is_past_limit(&error) { error } else { other })
    }

    pub fn text(&self, task: &str, name: &str) -> io::Result<String> {
        let mut bytes = Vec::with_capacity(4096);
        self.read(task, name, &mut bytes).map(|()| String::from_utf8_lossy(&bytes).into_owned())
    }

    fn link(&self, task: &str, name: &str) -> Option<String> {
        Some(fs::read_link(self.folder.join(task).join(name)).ok()?.to_string_lossy().into_owned())
    }

    /// Empty for the namespace that `/proc/sysvipc` describes, and where it does not matter.
    fn ipc_namespace(&self, task: &str, mappings: &[Mapping]) -> String {
        let matters =
            self.machine.is_live && mappings.iter().any(|one| kinds::segment_kind(one) == Some(MappingKind::Sysv));
        let namespace = matters.then(|| self.link(task, "ns/ipc")).flatten();
        namespace.filter(|theirs| self.link("self", "ns/ipc").is_some_and(|ours| ours != *theirs)).unwrap_or_default()
    }

    fn failure(&self, pid: u32, status: &str, error: &io::Error) -> Outcome {
        let is_gone = error.kind() == ErrorKind::NotFound || Errno::from_io_error(error) == Some(Errno::SRCH);
        let reason = match error.kind() {
            _ if is_gone && self.machine.is_live => return Outcome::Vanished,
            ErrorKind::NotFound => "the copy has no smaps for them".to_owned(),
            ErrorKind::PermissionDenied => "permission denied; it takes root, with CAP_SYS_PTRACE".to_owned(),
            _ => error.to_string(),
        };
        Outcome::Unreadable(Unreadable { pid, rss_bytes: field(status, "VmRSS").and_then(amount), reason })
    }

    /// The folder and status of a thread that has the memory: the first may have ended while others run.
    fn living_task(&self, pid: u32) -> io::Result<(String, String)> {
        let status = match self.text(&pid.to_string(), "status") {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.machine.is_live => String::new(),
            status => status?,
        };
        let has_others =
            field(&status, "VmSize").is_none() && field(&status, "Threads").is_some_and(|count| count != "1");
        let threads = if has_others { numbered(&self.folder.join(format!("{pid}/task"))) } else { BTreeSet::new() };
        let mut others = threads.iter().map(|thread| format!("{pid}/task/{thread}"));
        let living = others.find_map(|task| {
            self.text(&task, "status")
                .ok()
                .filter(|status| field(status, "VmSize").is_some())
                .map(|status| (task, status))
        });
        Ok(living.unwrap_or((pid.to_string(), status)))
    }

    pub fn process(&self, pid: u32, buffer: &mut Vec<u8>) -> Outcome {
        let (task, status) = match self.living_task(pid) {
            Ok(found) => found,
            Err(error) => return self.failure(pid, "", &error),
        };
        let name = field(&status, "Name").unwrap_or("?").to_owned();
        let uid = field(&status, "Uid").and_then(|ids| ids.split_whitespace().nth(1)?.parse().ok());
        let path = self.link(&task, "exe").unwrap_or_else(|| name.clone());
        let path = path.strip_suffix(" (deleted)").unwrap_or(&path);
        let program = if path == name { path } else { path.rsplit('/').next().unwrap_or(path) }.to_owned();
        let is_named = |pattern: &Regex| {
            let title = || self.text(&task, "cmdline").unwrap_or_default().split('\0').next().map(str::to_owned);
            pattern.is_match(&name)
                || pattern.is_match(&program)
                || title().is_some_and(|title| pattern.is_match(&title))
        };
        if self.uid.is_some_and(|wanted| uid != Some(wanted)) || self.name.is_some_and(|pattern| !is_named(pattern)) {
            return Outcome::NotChosen;
        }
        if self.machine.is_live && field(&status, "VmSize").is_none() {
            return Outcome::WithoutMemory;
        }
        let cgroup = self.text(&task, "cgroup").ok().and_then(|text| cgroup_of(&text));
        if let Err(error) = self.read_figures(&task, buffer) {
            let has_none = field(&status, "Kthread") == Some("1") || field(&status, "PPid") == Some("2");
            return if has_none { Outcome::WithoutMemory } else { self.failure(pid, &status, &error) };
        }
        // The file just ends when its process does, so only a look afterwards shows that it is whole.
        if self.machine.is_live && !self.text(&task, "statm").is_ok_and(|pages| !pages.starts_with("0 ")) {
            return Outcome::Vanished;
        }
        let mappings = match smaps::parse(buffer) {
            Ok(mappings) if mappings.is_empty() && self.machine.is_live => return Outcome::Vanished,
            Ok(mappings) if mappings.is_empty() => return Outcome::WithoutMemory,
            Ok(mappings) => mappings,
            Err(error) => return self.failure(pid, &status, &io::Error::other(format!("smaps of {pid}, {error}"))),
        };
        let user = uid.map(|uid| self.machine.user_name(uid));
        let mut process = Process { pid: Some(pid), name, program, user, cgroup, ..Process::default() };
        let size = |key| field(&status, key).and_then(amount).unwrap_or(0);
        process.usage.page_tables_bytes = size("VmPTE") + size("VmPMD");
        process.usage.size_bytes = if mappings[0].is_rollup() { size("VmSize") } else { 0 };
        Outcome::Read(Box::new(ScannedProcess::of(process, &mappings, self.ipc_namespace(&task, &mappings))))
    }

    /// From `maps`, for which the kernel walks no page tables.
    pub fn segments_of(&self, pid: u32, buffer: &mut Vec<u8>) -> Option<Vec<SegmentId>> {
        let task = pid.to_string();
        self.read(&task, "maps", buffer).or_else(|_| self.read(&task, "smaps", buffer)).ok()?;
        let mut mappings = smaps::parse(buffer).ok()?;
        // `maps` does not show which files are on hugetlbfs; one that is not will match no segment.
        mappings.iter_mut().for_each(|mapping| mapping.is_hugetlb |= mapping.region.is_shared);
        Some(attachments(&mappings, &self.ipc_namespace(&task, &mappings)).into_keys().collect())
    }

    /// Only root may look.
    pub fn allocated_bytes(&self, pid: u32, key: &SegmentId, attachment: &Attachment) -> Option<u64> {
        let file =
            fs::metadata(self.folder.join(format!("{pid}/map_files/{:x}-{:x}", attachment.start, attachment.end)))
                .ok()?;
        (key.is_shared && file.is_file() && file.ino() == key.inode).then(|| file.blocks() * 512)
    }
}

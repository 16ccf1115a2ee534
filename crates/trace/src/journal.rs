//! Changes to tracefs, each written down before it is made, so that it is undone however systoll ends.
//!
//! A run holds a lock on its journal. Whoever gets that lock undoes what is in it: the run's watchdog, which waits for
//! it, or else the next run. The folder does not outlive a boot, and neither do the changes.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};
use systoll_linux::tracefs::Tracefs;

/// This name spares it from `pkill systoll`.
pub const WATCHDOG: &str = "trace-watchdog";
const FOLDER: &str = "/run/systoll";
const PREFIX: &str = "tracefs-1-";
/// The kernel may still be closing the events of a run that was killed.
const PATIENCE: (u32, Duration) = (300, Duration::from_millis(100));

/// A line of the journal, which is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "kebab-case")]
enum Change {
    /// If `ours` is known and the file says something else, someone has set it since, and it stays.
    Setting {
        file: String,
        before: String,
        ours: Option<String>,
    },
    Probe {
        file: String,
        name: String,
    },
    Instance {
        folder: String,
    },
}

/// A file's value, as it would be written.
pub fn setting(tracefs: &Tracefs, file: &str) -> io::Result<String> {
    tracefs.read(file).map(|text| setting_in(&text))
}

pub fn setting_in(text: &str) -> String {
    // A buffer that was never used reads `7 (expanded: 1408)`.
    let text = text.split_once("(expanded: ").map_or(text, |(_, size)| size.trim_end().trim_end_matches(')'));
    let lines = text.lines().filter(|line| !line.starts_with('#') && *line != "no pid");
    let words: BTreeSet<&str> = lines.filter_map(|line| line.split_whitespace().next()).collect();
    Vec::from_iter(words).join(" ")
}

pub fn write(tracefs: &Tracefs, file: &str, value: &str) -> io::Result<()> {
    File::options().write(true).truncate(true).open(tracefs.path(file))?.write_all(format!("{value}\n").as_bytes())
}

/// Truncating a list of probes would remove everyone's.
fn append(tracefs: &Tracefs, file: &str, line: &str) -> io::Result<()> {
    File::options().append(true).open(tracefs.path(file))?.write_all(format!("{line}\n").as_bytes())
}

impl Change {
    fn undo(&self, tracefs: &Tracefs) -> io::Result<()> {
        match self {
            Change::Setting { file, before, ours } => match setting(tracefs, file)? {
                now if ours.as_ref().is_some_and(|ours| *ours != now) => Ok(()),
                // Even if it reads the same: a list of threads that have all ended looks like none.
                _ => write(tracefs, file, before),
            },
            Change::Probe { file, name } => append(tracefs, file, &format!("-:{name}")),
            Change::Instance { folder } => fs::remove_dir(tracefs.path(folder)),
        }
    }

    fn undo_patiently(&self, tracefs: &Tracefs) -> anyhow::Result<()> {
        let mut result = self.undo(tracefs);
        for _ in 0..PATIENCE.0 {
            if !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::ResourceBusy) {
                break;
            }
            std::thread::sleep(PATIENCE.1);
            result = self.undo(tracefs);
        }
        // It may have been written down, but never made.
        let result = result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) });
        result.with_context(|| format!("cannot undo {}", serde_json::to_string(self).unwrap_or_default()))
    }
}

/// The caller holds the lock. If anything fails, the rest is still undone, and the journal stays for the next run.
fn replay(mut file: &File, path: &Path, tracefs: &Tracefs) -> anyhow::Result<()> {
    if file.metadata()?.nlink() == 0 {
        return Ok(());
    }
    let mut text = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut text))?;
    let changes = text.lines().rev().filter_map(|line| serde_json::from_str::<Change>(line).ok());
    let results: Vec<_> = changes.map(|change| change.undo_patiently(tracefs)).collect();
    results
        .into_iter()
        .collect::<anyhow::Result<()>>()
        .with_context(|| format!("tracefs is not as it was (see {})", path.display()))?;
    Ok(fs::remove_file(path)?)
}

/// The watchdog. Its argument is the journal.
pub fn serve() -> anyhow::Result<()> {
    systoll_linux::process::become_helper(WATCHDOG)?;
    let path = PathBuf::from(std::env::args_os().nth(1).context("no journal")?);
    let Ok(file) = File::open(&path) else { return Ok(()) };
    rustix::io::retry_on_intr(|| flock(&file, FlockOperation::LockExclusive))?;
    replay(&file, &path, &Tracefs::for_writing()?)
}

/// Undoes what earlier runs have left, and says so.
pub fn tidy(tracefs: &Tracefs) -> Vec<String> {
    let entries = fs::read_dir(FOLDER).into_iter().flatten().flatten();
    let journals = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    let tidy_one = |path: PathBuf| {
        let file = File::open(&path).ok()?;
        flock(&file, FlockOperation::NonBlockingLockExclusive).ok()?;
        Some(match replay(&file, &path, tracefs) {
            Ok(()) => "An earlier run was killed, and its changes to tracefs have now been undone.".to_owned(),
            Err(error) => format!("An earlier run was killed, and {error:#}."),
        })
    };
    journals.filter_map(|entry| tidy_one(entry.path())).collect()
}

fn make_folder() -> anyhow::Result<File> {
    systoll_linux::resolve::make_private_folder(FOLDER.as_ref()).with_context(|| format!("cannot make {FOLDER}"))
}

/// For settings that there is only one of. It lasts as long as the file.
pub fn take_turn() -> anyhow::Result<File> {
    let folder = make_folder()?;
    ensure!(flock(&folder, FlockOperation::NonBlockingLockExclusive).is_ok(), "another `systoll dive` is recording");
    Ok(folder)
}

/// One run's changes to tracefs, with the watchdog that undoes them if the run is killed.
pub struct Journal<'a> {
    tracefs: &'a Tracefs,
    /// `None` once all is undone.
    file: Option<File>,
    path: PathBuf,
    watchdog: Child,
    /// For whatever this run makes in tracefs.
    pub name: String,
}

impl<'a> Journal<'a> {
    pub fn open(tracefs: &'a Tracefs) -> anyhow::Result<Journal<'a>> {
        make_folder()?;
        // It gets its name only once it is locked.
        let new = tempfile::Builder::new()
            .prefix("new")
            .tempfile_in(FOLDER)
            .with_context(|| format!("cannot write in {FOLDER}"))?;
        flock(new.as_file(), FlockOperation::LockExclusive)?;
        let mark = new.path().file_name().unwrap_or_default().to_string_lossy().replacen("new", "", 1);
        let path = Path::new(FOLDER).join(format!("{PREFIX}{mark}"));
        let file = new.persist_noclobber(&path)?;
        let mut watchdog = Command::new("/proc/self/exe");
        watchdog.arg0(WATCHDOG).arg(&path).stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
        let watchdog = watchdog.spawn().context("cannot start the watchdog")?;
        Ok(Journal { tracefs, file: Some(file), path, watchdog, name: format!("systoll_{mark}") })
    }

    fn note(&mut self, change: Change) -> io::Result<()> {
        let line = serde_json::to_string(&change)? + "\n";
        self.file.as_ref().map_or(Ok(()), |mut file| file.write_all(line.as_bytes()))
    }

    /// From here on the file may be written freely, and is put back whatever it then says.
    pub fn save(&mut self, file: &str) -> anyhow::Result<()> {
        let before = setting(self.tracefs, file).with_context(|| format!("cannot read {file} in tracefs"))?;
        Ok(self.note(Change::Setting { file: file.to_owned(), before, ours: None })?)
    }

    /// The value must read back as it is written.
    pub fn set(&mut self, file: &str, value: &str) -> anyhow::Result<()> {
        let mut set = || match setting(self.tracefs, file)? {
            before if before == value => Ok(()),
            before => {
                self.note(Change::Setting { file: file.to_owned(), before, ours: Some(value.to_owned()) })?;
                write(self.tracefs, file, value)
            }
        };
        set().with_context(|| format!("cannot set {file} to `{value}` in tracefs"))
    }

    /// Gives its folder.
    pub fn add_instance(&mut self) -> io::Result<String> {
        let folder = format!("instances/{}/", self.name);
        self.note(Change::Instance { folder: folder.clone() })?;
        fs::create_dir(self.tracefs.path(&folder)).map(|()| folder)
    }

    /// Defines a probe, which does nothing until an event is opened on the id that this gives.
    pub fn add_probe(&mut self, file: &str, kind: &str, number: usize, place: &str) -> anyhow::Result<u64> {
        let name = format!("{}/probe{number}", self.name);
        self.note(Change::Probe { file: file.to_owned(), name: name.clone() })?;
        append(self.tracefs, file, &format!("{kind}:{name} {place}"))?;
        Ok(self.tracefs.read(&format!("events/{name}/id"))?.trim().parse()?)
    }

    pub fn undo(&mut self) -> anyhow::Result<()> {
        let Some(file) = self.file.take() else { return Ok(()) };
        let result = replay(&file, &self.path, self.tracefs);
        drop(file);
        self.watchdog.wait()?;
        result
    }
}

impl Drop for Journal<'_> {
    fn drop(&mut self) {
        // The watchdog tries again, and tells of a failure.
        let _ = self.undo();
    }
}

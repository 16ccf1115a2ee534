//! The fast path's module, as the kernel's livepatch interface shows it.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use systoll_text::worded;

pub const MODULE: &str = "systoll_fastpath";
const PATCHES: &str = "sys/kernel/livepatch";
/// sysfs names a function with its position among those of that name.
const FUNCTION: &str = "__audit_syscall_exit,";
const LOOK_EVERY: Duration = Duration::from_millis(20);

worded!(
    /// Whether calls take the fast path. It is `replaced` if its module is loaded, and a later live patch has taken its place.
    FastPathState { Off = "off", TurningOn = "turning-on", On = "on", TurningOff = "turning-off", Replaced = "replaced" }
);

fn flag(root: &Path, patch: &str, name: &str) -> Option<bool> {
    Some(fs::read(root.join(PATCHES).join(patch).join(name)).ok()?.starts_with(b"1"))
}

fn names(folder: &Path) -> Vec<String> {
    let names = crate::bounded::names(folder).unwrap_or_default();
    names.iter().map(|name| name.to_string_lossy().into_owned()).collect()
}

pub fn is_supported(root: &Path) -> bool {
    root.join(PATCHES).is_dir()
}

pub fn is_loaded(root: &Path) -> bool {
    root.join("sys/module").join(MODULE).is_dir()
}

/// The other live patches, each with the functions of the kernel itself that it replaces.
pub fn others(root: &Path) -> Vec<(String, Vec<String>)> {
    let patches = names(&root.join(PATCHES)).into_iter().filter(|name| name != MODULE);
    patches.map(|name| (name.clone(), names(&root.join(PATCHES).join(name).join("vmlinux")))).collect()
}

impl FastPathState {
    /// `None` if the module is not loaded. `root` has the machine's `sys`.
    pub fn of(root: &Path) -> Option<FastPathState> {
        let others = is_loaded(root).then(|| others(root))?;
        // The module does not load after such a patch, so that one is the later.
        let is_covered = others.iter().flat_map(|(_, functions)| functions).any(|name| name.starts_with(FUNCTION));
        Some(match (flag(root, MODULE, "enabled"), flag(root, MODULE, "transition") == Some(true)) {
            (Some(true), true) => FastPathState::TurningOn,
            (Some(false), true) => FastPathState::TurningOff,
            (Some(true), false) if is_covered => FastPathState::Replaced,
            (Some(true), false) => FastPathState::On,
            // A cumulative patch takes all earlier ones off the list. Older kernels do not say which are such.
            (None, _) if others.iter().any(|(name, _)| flag(root, name, "replace") != Some(false)) => {
                FastPathState::Replaced
            }
            _ => FastPathState::Off,
        })
    }

    pub fn is_on(root: &Path) -> bool {
        FastPathState::of(root) == Some(FastPathState::On)
    }
}

/// Its transition then begins.
pub fn load(module: &File) -> io::Result<()> {
    Ok(rustix::system::finit_module(module, c"", 0)?)
}

/// Begins the transition back, or turns around one that is under way. It does nothing to a patch that is not enabled.
pub fn disable() -> io::Result<()> {
    match flag("/".as_ref(), MODULE, "enabled") {
        Some(true) => fs::write(Path::new("/").join(PATCHES).join(MODULE).join("enabled"), "0"),
        _ => Ok(()),
    }
}

fn wait_until(patience: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > patience {
            return false;
        }
        std::thread::sleep(LOOK_EVERY);
    }
    true
}

/// Whether every task has gone over in time, and before `gives_up` says so.
pub fn wait_for_transition(patience: Duration, gives_up: impl Fn() -> bool) -> bool {
    let is_over = || flag("/".as_ref(), MODULE, "transition") != Some(true);
    wait_until(patience, || is_over() || gives_up());
    is_over()
}

/// The kernel lets go of the module a little after the transition back.
pub fn unload(patience: Duration) -> io::Result<()> {
    let mut result = Ok(());
    wait_until(patience, || {
        result = rustix::system::delete_module(c"systoll_fastpath", libc::O_NONBLOCK);
        result != Err(Errno::AGAIN)
    });
    Ok(result.or_else(|error| if error == Errno::NOENT { Ok(()) } else { Err(error) })?)
}

/// The tasks that have yet to go over, each with its name and id. `to_patched` is the direction.
pub fn lagging_tasks(to_patched: bool) -> Vec<String> {
    let processes = names("/proc".as_ref()).into_iter().filter(|name| name.parse::<u32>().is_ok());
    let tasks = processes.flat_map(|pid| names(format!("/proc/{pid}/task").as_ref()));
    let lagging = |id: String| {
        let text = |name: &str| fs::read_to_string(format!("/proc/{id}/{name}")).ok();
        let is_lagging = text("patch_state")?.trim() == if to_patched { "0" } else { "1" };
        is_lagging.then(|| format!("{} ({id})", text("comm").unwrap_or_default().trim()))
    };
    tasks.filter_map(lagging).collect()
}

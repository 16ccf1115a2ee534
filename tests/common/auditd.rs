//! The real auditd, and rule sets on their own files, inside a guest.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::panic::RefUnwindSafe;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use systoll_guest::inside;
use systoll_host::scratch::ScratchRoot;
use systoll_linux::child::TiedChild;
use systoll_rules::source::{self, Source};
use systoll_rules::target::Target;

use super::inside::auditctl;
use super::{Run, rule_files};

const LOG: &str = "/tools/audit.log";

pub fn tool(name: &str, words: &str) -> Run {
    super::run(inside::tool(inside::TOOLS.as_ref(), name).args(words.split_whitespace()), b"")
}

/// The one that `scripts/setup-guest` unpacked. It only reads the log, so it can run outside of a guest.
pub fn aureport(log: &Path) -> Command {
    let root = super::unpacked("audit");
    let libraries = ["lib", "usr/lib"].map(|folder| root.join(folder).join("x86_64-linux-gnu"));
    let mut command = Command::new(root.join("sbin/aureport"));
    command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).unwrap()).arg("-if").arg(log);
    command
}

pub fn write_for_root(path: &str, text: &str) {
    fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
}

/// The sets go in as tools, beside auditd and ausearch.
pub fn with_sets(files: Vec<PathBuf>) -> Vec<(String, PathBuf)> {
    let beside_auditctl = |name: &str| (name.to_owned(), super::auditctl().with_file_name(name));
    let sets = files.into_iter().map(|file| (file.file_name().unwrap().to_string_lossy().into_owned(), file));
    sets.chain(["auditd", "ausearch"].map(beside_auditctl)).collect()
}

pub fn start_auditd() -> TiedChild {
    let daemon = start_auditd_with(&format!("log_file = {LOG}\nspace_left = 2\nadmin_space_left = 1\n"));
    log_through("started");
    daemon
}

pub fn start_auditd_with(settings: &str) -> TiedChild {
    let usual = "log_format = ENRICHED\nflush = SYNC\nplugin_dir = /etc/audit/none\n";
    write_for_root("/etc/audit/auditd.conf", &[usual, settings].concat());
    ["/var/run", "/run", "/etc/audit/none"].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    let daemon = TiedChild::spawn(inside::tool(inside::TOOLS.as_ref(), "auditd").arg("-n")).unwrap();
    // Without `audit=1`, the kernel drops what is logged before the daemon has registered.
    let start = Instant::now();
    while !auditctl("-s").contains(&format!("\npid {}\n", daemon.0.id())) {
        assert!(start.elapsed() < Duration::from_secs(120), "auditd has not registered");
    }
    daemon
}

/// The log, once all that happened so far is in it.
pub fn log_through(mark: &str) -> String {
    const AUDIT_USER: u16 = 1005;
    const NUDGE: &str = "nudging-kauditd";
    auditctl(&format!("-m {mark}"));
    let (start, mut nudged) = (Instant::now(), Instant::now());
    loop {
        let log = fs::read(LOG).unwrap_or_default();
        let log =
            String::from_iter(String::from_utf8_lossy(&log).split_inclusive('\n').filter(|it| !it.contains(NUDGE)));
        if let Some(end) = log.find(&format!("text={mark} ")).and_then(|at| Some(at + log[at..].find('\n')?)) {
            return log[..=end].to_owned();
        }
        assert!(start.elapsed() < Duration::from_secs(120), "auditd has not logged `{mark}`:\n{log}");
        // What kauditd could not send in time waits in its retry queue until another record comes.
        if nudged.elapsed() > Duration::from_secs(10) {
            systoll_linux::audit::Client::open().unwrap().log(AUDIT_USER, NUDGE).unwrap();
            nudged = Instant::now();
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Checks each of the sets of [`with_sets`], with the files that it names as the root of this process.
pub fn in_each_stage<T>(check: impl Fn(&str, &Source, &ScratchRoot) -> T + RefUnwindSafe) -> Vec<T> {
    let outside = File::open("/").unwrap();
    let in_stage = |folder: &PathBuf| {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let file = source::File { name: name.to_owned(), bytes: fs::read(folder.join("program")).unwrap() };
        let source = Source::from_file(&file).unwrap();
        let (stage, root) = (ScratchRoot::for_sources(&[&source], &Target::default()), Path::new("/tmp").join(name));
        stage.build_in(&root, b"").unwrap();
        for shared in ["tools", "dev"] {
            fs::create_dir_all(root.join(shared)).unwrap();
        }
        rustix::mount::mount_bind(inside::TOOLS, root.join("tools")).unwrap();
        fs::write(root.join("dev/null"), "").unwrap();
        rustix::process::chroot(&root).unwrap();
        std::env::set_current_dir("/").unwrap();
        let found = std::panic::catch_unwind(|| check(name, &source, &stage));
        rustix::process::fchdir(&outside).unwrap();
        rustix::process::chroot(".").unwrap();
        found.unwrap_or_else(|_| panic!("{name}: {}", fs::read_to_string(root.join("panic")).unwrap()))
    };
    rule_files(inside::TOOLS.as_ref()).iter().map(in_stage).collect()
}

//! Running a test inside a guest whose init is the test program itself, so that it may change the machine.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use systoll_guest::{Clock, Guest, TIME_SAVERS, inside};

use super::{Run, SYSTOLL, kernel};

const ROLE: &str = "test";

static GUESTS: Mutex<()> = Mutex::new(());

/// What a test has to print outside.
pub trait Telling {
    fn words(self) -> String;
}

impl Telling for () {
    fn words(self) -> String {
        String::new()
    }
}

impl Telling for String {
    fn words(self) -> String {
        self + "\n"
    }
}

pub fn is_inside() -> bool {
    inside::is_guest(ROLE)
}

/// `more_tools` is called only outside. The kernel hands words of its command line that it does not know to init,
/// where they choose the test.
pub fn run_in_guest<Told: Telling>(
    series: &str,
    clock: Clock,
    kernel_args: &str,
    more_tools: impl FnOnce() -> Vec<(String, PathBuf)>,
    test: impl FnOnce() -> Told + std::panic::UnwindSafe,
) {
    let _turn = GUESTS.lock();
    run_beside_other_guests(series, clock, kernel_args, more_tools, test);
}

/// For a test that the host's load cannot upset.
pub fn run_beside_other_guests<Told: Telling>(
    series: &str,
    clock: Clock,
    kernel_args: &str,
    more_tools: impl FnOnce() -> Vec<(String, PathBuf)>,
    test: impl FnOnce() -> Told + std::panic::UnwindSafe,
) {
    print!("{}", told_by_guest(series, clock, kernel_args, more_tools, test));
}

/// Returns only outside, with what the test had to tell.
pub fn told_by_guest<Told: Telling>(
    series: &str,
    clock: Clock,
    kernel_args: &str,
    more_tools: impl FnOnce() -> Vec<(String, PathBuf)>,
    test: impl FnOnce() -> Told + std::panic::UnwindSafe,
) -> String {
    if inside::is_guest(ROLE) {
        let run = |(): (), host: &inside::HostPort| {
            inside::mount_filesystems().map_err(|error| error.to_string())?;
            host.set_up_is_done();
            std::panic::set_hook(Box::new(|panic| fs::write("/panic", panic.to_string()).unwrap()));
            std::panic::catch_unwind(test)
                .map(Told::words)
                .map_err(|_| fs::read_to_string("/panic").unwrap() + &kernel_reports())
        };
        inside::serve(run).unwrap();
        std::process::exit(0);
    }
    let mut tools = more_tools();
    tools.extend([("systoll".to_owned(), SYSTOLL.into()), ("auditctl".to_owned(), super::auditctl())]);
    let (kernel_image, init) = (kernel(series), std::env::current_exe().unwrap());
    // A test is silent until it ends, and those that are left out of the usual run are long.
    let timeout = Duration::from_secs(if kernel_args.contains("--ignored") { 7200 } else { 600 });
    let guest = Guest { kernel_image, module: None, init, role: ROLE, tools, cpus: 1, timeout };
    let name = std::thread::current().name().unwrap().to_owned();
    guest
        .run::<(), String>(&(), clock, &format!("{TIME_SAVERS} {kernel_args} {name}"), &|_| {})
        .unwrap_or_else(|error| panic!("{error}"))
}

/// The kernel's log from its first oops or warning on.
fn kernel_reports() -> String {
    let log = rustix::fs::open("/dev/kmsg", OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty()).unwrap();
    let lines = std::iter::from_fn(|| {
        let mut line = [0; 2048];
        rustix::io::read(&log, &mut line).ok().map(|length| String::from_utf8_lossy(&line[..length]).into_owned())
    });
    lines
        .skip_while(|line| {
            !["BUG", "Oops", "WARNING: CPU", "segfault", "traps:"].iter().any(|word| line.contains(word))
        })
        .take(50)
        .collect()
}

pub fn command(words: &str) -> Command {
    let mut command = Command::new("/tools/systoll/program");
    command.env("LD_LIBRARY_PATH", "/tools/systoll").args(words.split_whitespace());
    command
}

pub fn systoll(words: &str) -> Run {
    super::run(&mut command(words), b"")
}

#[track_caller]
pub fn auditctl(words: &str) -> String {
    super::run(inside::tool(inside::TOOLS.as_ref(), "auditctl").args(words.split_whitespace()), b"").exits(0).stdout
}

//! What the tests and the benchmarks share: running the real binary, and scratch targets.
#![allow(dead_code)]

pub mod auditd;
pub mod inside;
pub mod synthetic;
pub mod traced;
pub mod workload;

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use systoll_host::scratch::ScratchRoot;
use systoll_rules::abi::Machine;
use systoll_rules::source::{File, Source};
use systoll_rules::target::Target;

pub const SYSTOLL: &str = env!("CARGO_BIN_EXE_systoll");
pub const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/hardened");

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Run {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }
}

/// A scratch folder to work in, with a target's root in `root`.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Scratch {
        let scratch = Scratch(tempfile::tempdir().unwrap());
        fs::create_dir(scratch.path("root")).unwrap();
        scratch
    }

    /// With these paths in the root; one that ends in `/` is a directory.
    pub fn with(paths: &[&str]) -> Scratch {
        let scratch = Scratch::new();
        for path in paths {
            match path.ends_with('/') {
                true => fs::create_dir_all(scratch.path(&format!("root{path}"))).unwrap(),
                false => scratch.write(&format!("root{path}"), ""),
            }
        }
        scratch
    }

    /// With the rule file, or the merged folder, as `source.rules`, and everything that it names in the root.
    pub fn staged_for(rules: &Path) -> Scratch {
        let scratch = Scratch::new();
        let bytes = fs::read(rules).unwrap_or_else(|_| {
            let file = |path: &PathBuf| File { name: path.to_string_lossy().into(), bytes: fs::read(path).unwrap() };
            let files: Vec<File> = rule_files(rules).iter().map(file).collect();
            Source::from_folder("", &files, &Target::default()).unwrap().text().into()
        });
        scratch.write("source.rules", &bytes);
        let source = Source::from_file(&File { name: String::new(), bytes }).unwrap();
        ScratchRoot::for_sources(&[&source], &Target::default()).build_in(&scratch.path("root"), b"").unwrap();
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `systoll audit WORDS`, for Linux 6.12 and auditctl 3.0.9 on the scratch root unless the words say otherwise.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(SYSTOLL);
        command.current_dir(self.0.path()).arg("audit").args(words.split_whitespace());
        let defaults = [["--root", "root"], ["--arch", "x86_64"], ["--kernel", "6.12"], ["--auditctl", "3.0.9"]];
        let is_given =
            |flag: &str| words.split_whitespace().any(|word| word == flag || word == "--facts" || word == "--classify");
        command.args(defaults.iter().filter(|flag| !is_given(flag[0])).flatten());
        command
    }

    pub fn audit(&self, words: &str) -> Run {
        run(&mut self.command(words), b"")
    }

    /// Tunes `source.rules` into a bundle, and leaves its rules as the file `name`.
    pub fn tune_as_bundle(&self, name: &str, flags: &str) {
        self.audit(&format!("tune source.rules --keep-going --bundle {name}.bundle {flags}")).exits(0);
        self.write(name, self.read(&format!("{name}.bundle/audit.rules")));
    }

    /// Ports `source.rules` if the machine is another, tunes it into a bundle, and has a guest of the platform compare
    /// the two. It fails unless the guest is that platform, the model is checked for it, and the two agree.
    pub fn verify_tuning(&self, (machine, series): (Machine, &str), auditctl: &str, flags: &str) -> Run {
        let program = systoll_guest::find_auditctl(machine, auditctl.parse().ok()).unwrap();
        let release = systoll_guest::auditctl_version(&program).unwrap().to_string();
        assert!(release.starts_with(auditctl), "no auditctl {auditctl} for {machine}: run scripts/setup-platforms");
        let (target, mut source) = (format!("--kernel {series} --auditctl {release} --keep-going"), "source.rules");
        if machine != Machine::X86_64 {
            let moved = self.audit(&format!("diff {source} {target} --to-arch {machine} --json")).json();
            assert_eq!(moved["ported"]["coverage"]["differences"], serde_json::json!([]));
            source = "ported.rules";
            self.write(source, moved["ported"]["rules"].as_str().unwrap());
        }
        let target = format!("{target} --arch {machine}");
        let tuned = self.audit(&format!("tune {source} --bundle b --json {target}")).exits(0).json();
        assert_eq!(tuned["target"]["kernel_checked"], true);
        let run = self.audit(&format!("verify {source} b/audit.rules --json {target} {flags}"));
        let found = run.json();
        assert!(found["guest"]["kernel"].as_str().is_some_and(|it| it.starts_with(&format!("{series}."))), "{run:#?}");
        assert_eq!(found["guest"]["auditctl"], *release);
        run
    }

    /// `systoll WORDS`, with the scratch folder as its working and its temporary folder.
    pub fn systoll(&self, words: &str) -> Run {
        run(&mut self.plain_command(words), b"")
    }

    pub fn plain_command(&self, words: &str) -> Command {
        let mut command = Command::new(SYSTOLL);
        command.current_dir(self.0.path()).env("TMPDIR", self.0.path()).args(words.split_whitespace());
        command
    }

    /// A child writes it. Were it open in this process, another test's child could inherit it and keep it busy.
    pub fn write_program(&self, name: &str, bytes: impl AsRef<[u8]>) {
        run(Command::new("install").args(["-D", "/dev/stdin"]).arg(self.path(name)), bytes.as_ref()).exits(0);
    }

    /// Has the command's QEMU start by way of this bash code, which may change its arguments.
    pub fn before_qemu<'a>(&self, code: &str, command: &'a mut Command) -> &'a mut Command {
        let (path, shim) = (std::env::var("PATH").unwrap(), "bin/qemu-system-x86_64");
        self.write_program(shim, format!("#!/bin/bash\nPATH='{path}'\n{code}\nexec qemu-system-x86_64 \"$@\"\n"));
        command.env("PATH", format!("{}:{path}", self.path("bin").display()))
    }

    /// The same command, as nobody if the tests run as root.
    pub fn without_root(&self, like: &Command) -> Run {
        const NOBODY: u32 = 65534;
        let copy = self.path("systoll");
        if !copy.exists() {
            self.write_program("systoll", fs::read(SYSTOLL).unwrap());
        }
        fs::set_permissions(self.0.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let mut command = Command::new(copy);
        command.current_dir(self.0.path()).env("TMPDIR", self.0.path());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        run(command.args(like.get_args()), b"")
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }
}

pub fn run(command: &mut Command, input: &[u8]) -> Run {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run {
        code: output.status.code().unwrap_or_else(|| panic!("{command:?} ended with {}", output.status)),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// Prints a benchmark's line with its verdict, and passes that on.
pub fn report_goal(line: String, is_met: bool) -> bool {
    println!("{line}: {}", if is_met { "met" } else { "MISSED" });
    is_met
}

/// A rule file without its comments and blank lines.
pub fn rules_of(text: &str) -> Vec<&str> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
}

/// The series of the guest kernels that `scripts/setup-guest` unpacks.
pub const SERIES: [&str; 2] = ["6.12", "6.1"];

/// The guest kernel of a series. A test that needs it fails without it, and never takes another.
pub fn kernel(series: &str) -> PathBuf {
    kernel_for(Machine::X86_64, series)
}

/// Every kernel that the model is checked against by a run.
pub const PLATFORMS: [(Machine, &str); 5] = [
    (Machine::X86_64, "5.10"),
    (Machine::X86_64, "6.1"),
    (Machine::X86_64, "6.12"),
    (Machine::X86_64, "7.3"),
    (Machine::Aarch64, "6.12"),
];

pub fn kernel_for(machine: Machine, series: &str) -> PathBuf {
    let start = format!("vmlinuz-{series}.");
    let is_of_series = |image: &PathBuf| image.file_name().unwrap().to_string_lossy().starts_with(&start);
    let image = systoll_guest::unpacked_kernels(machine).into_iter().find(is_of_series);
    image.unwrap_or_else(|| panic!("no guest kernel is Linux {series}: run scripts/setup-platforms on Debian 12"))
}

/// The guests' usual one.
pub fn auditctl() -> PathBuf {
    systoll_guest::find_auditctl(Machine::X86_64, None).unwrap()
}

/// What `kernel/build WORDS` has made: a kernel, and for the module then that.
pub fn kernel_build(words: &str) -> Vec<PathBuf> {
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/kernel/build"));
    run(build.args(words.split(' ')), b"").exits(0).stdout.lines().map(PathBuf::from).collect()
}

/// Packages that `scripts/setup-boot` unpacked. A test that needs them fails without them.
pub fn unpacked(name: &str) -> PathBuf {
    let folder = systoll_guest::cache().map(|cache| cache.join(name)).filter(|folder| folder.is_dir());
    folder.unwrap_or_else(|| panic!("{name} is not unpacked: run scripts/setup-boot, or scripts/test, which does"))
}

/// A C program of `tests/data`, compiled so that it also runs in a guest.
pub fn compiled(name: &str) -> PathBuf {
    compiled_as(name, name, &["-O2", "-static"])
}

/// It gets its name only when it is whole, since another test may be reading the one that it replaces.
pub fn compiled_as(source: &str, name: &str, flags: &[&str]) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (draft, program) = (tempfile::tempdir_in(folder).unwrap(), folder.join(name));
    let (source, output) = (format!("{}/tests/data/{source}.c", env!("CARGO_MANIFEST_DIR")), draft.path().join(name));
    run(Command::new("cc").args(flags).args(["-pthread", &source, "-o"]).arg(&output), b"").exits(0);
    fs::rename(output, &program).unwrap();
    program
}

pub fn workload_program() -> PathBuf {
    compiled("workload")
}

/// A file of `tests/data/formats`, which has one of each stored format and version.
pub fn stored(name: &str) -> Value {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/formats").join(name);
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The deadline is for a starved guest on a busy host.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed().as_secs() < 120, "waited in vain until {what}");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

/// The `*.rules` files of a folder, by name.
pub fn rule_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut files: Vec<PathBuf> =
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("rules".as_ref())).collect();
    files.sort();
    assert!(!files.is_empty(), "{} has no rule files", folder.display());
    files
}

/// The folders in `FOLDER/profiles`, each the `rules.d` of a hardened server.
pub fn profiles(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder.join("profiles")).unwrap().map(|entry| entry.unwrap().path());
    let mut folders: Vec<PathBuf> = entries.filter(|path| path.is_dir()).collect();
    folders.sort();
    assert!(!folders.is_empty());
    folders
}

/// The title and the two sets of each pair in a folder's `pairs.txt`.
pub fn pairs(folder: &Path) -> Vec<(String, [String; 2])> {
    let text = fs::read_to_string(folder.join("pairs.txt")).unwrap();
    let pair = |block: &str| {
        let (title, sets) = block.split_once('\n').unwrap();
        let (a, b) = sets.split_once("\n--\n").unwrap();
        (title.to_owned(), [format!("{a}\n"), b.to_owned()])
    };
    let pairs: Vec<_> = text.split("\n== ").skip(1).map(pair).collect();
    assert!(pairs.len() >= 10);
    pairs
}

/// By GNU time: how the command ended, its seconds, and its peak megabytes.
pub fn timed(command: &Command) -> (Run, f64, f64) {
    let mut timed = Command::new("/usr/bin/time");
    timed.current_dir(command.get_current_dir().unwrap()).args(["-q", "-f", "%M"]);
    let start = std::time::Instant::now();
    let run = run(timed.arg(command.get_program()).args(command.get_args()), b"");
    let kilobytes: f64 = run.stderr.lines().last().unwrap().parse().unwrap();
    (run, start.elapsed().as_secs_f64(), kilobytes / 1000.0)
}

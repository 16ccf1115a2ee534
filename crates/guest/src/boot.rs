//! Starting QEMU, and following the guest to its answer.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use systoll_linux::child::TiedChild;
use systoll_rules::abi::Machine;

use crate::image::Header;
use crate::initramfs::{self, INIT_LIBRARIES, Initramfs, JOB, MODULE};
use crate::inside::MARKER;
use crate::linkage::Needs;
use crate::tools::is_own;
use crate::{Error, wire};

/// Red Hat has only this one, for the machine's own architecture.
const QEMU_KVM: &str = "/usr/libexec/qemu-kvm";
/// Kernel arguments. With random addresses, the emulator translates a program anew each time that it runs.
pub const TIME_SAVERS: &str = "mitigations=off init_on_alloc=0 norandmaps cryptomgr.notests";
const POLL: Duration = Duration::from_millis(25);
const CONSOLE_LINES_SHOWN: usize = 12;

/// How a guest is run, which decides what a time inside it means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    Real,
    /// The host's own CPU runs the guest, through KVM, so that a timed loop is a real time.
    Hardware,
    /// One nanosecond for each instruction, so that a timed loop is a repeatable count.
    Instructions,
}

/// A throwaway QEMU machine: its kernel, its init and the programs that it gets.
#[derive(Clone, Debug)]
pub struct Guest {
    pub kernel_image: PathBuf,
    /// The fast path's, which is on before the job starts.
    pub module: Option<PathBuf>,
    /// A program that calls [`crate::inside::serve`] when [`crate::inside::is_guest`].
    pub init: PathBuf,
    /// Tells the init which kind of job it gets.
    pub role: &'static str,
    /// Programs for the job, by the names that it will ask for.
    pub tools: Vec<(String, PathBuf)>,
    pub cpus: u8,
    /// How long the guest may give no sign of life.
    pub timeout: Duration,
}

/// A file with no name, so that nothing is left behind however we end.
struct TempFile(File);

impl TempFile {
    fn new() -> io::Result<TempFile> {
        tempfile::tempfile().map(TempFile)
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    fn last_lines(&self) -> String {
        let text = String::from_utf8_lossy(&fs::read(self.path()).unwrap_or_default())
            .replace(|c: char| c.is_control() && c != '\n', "");
        let lines: Vec<&str> = text.lines().filter(|line| !line.is_empty()).collect();
        let shown = lines.iter().position(|line| line.contains("Kernel panic")).map_or(lines.len(), |panic| panic + 1);
        lines[shown.saturating_sub(CONSOLE_LINES_SHOWN)..shown].iter().map(|line| format!("\n    {line}")).collect()
    }
}

impl Guest {
    /// That of its init.
    pub fn machine(&self) -> Result<Machine, Error> {
        let machine = Needs::of(&initramfs::read(&self.init)?).and_then(|needs| needs.machine);
        machine.ok_or_else(|| Error::Host(format!("{} is no program for x86_64 or aarch64", self.init.display())))
    }

    /// The kernel as QEMU can boot it, if it cannot boot the file.
    fn unwrapped_kernel(&self, machine: Machine) -> Result<Option<TempFile>, Error> {
        let (image, unreadable) =
            (&self.kernel_image, || Error::cannot(format!("read {}", self.kernel_image.display())));
        let header = Header::of(image).map_err(unreadable())?;
        if let Some(other) = header.machine().filter(|other| *other != machine) {
            return Err(Error::Host(format!(
                "{} is a kernel for {other}, and the target is {machine}",
                image.display()
            )));
        }
        let unwrap = |mut payload: Box<dyn Read>| {
            let mut file = TempFile::new()?;
            io::copy(&mut payload, &mut file.0).map(|_| file)
        };
        header.payload(image).and_then(|payload| payload.map(unwrap).transpose()).map_err(unreadable())
    }

    /// Boots, gives the job to the guest's init, and waits for the answer. `progress` gets the count of steps done.
    pub fn run<Job: Serialize, Answer: DeserializeOwned>(
        &self,
        job: &Job,
        clock: Clock,
        kernel_args: &str,
        progress: &dyn Fn(usize),
    ) -> Result<Answer, Error> {
        let machine = self.machine()?;
        let (unwrapped, is_arm) = (self.unwrapped_kernel(machine)?, machine == Machine::Aarch64);
        let mut files = Initramfs::default();
        files.add_init(&self.init)?;
        self.tools.iter().try_for_each(|(name, program)| files.add_tool(name, program, machine))?;
        self.module.iter().try_for_each(|module| files.copy(MODULE, module))?;
        files.add(JOB, postcard::to_stdvec(job).map_err(|error| Error::Host(error.to_string()))?);

        let scratch = || TempFile::new().map_err(Error::cannot("make a temporary file"));
        let (initramfs, console, answer, stderr) = (scratch()?, scratch()?, scratch()?, scratch()?);
        files.write_to(BufWriter::new(&initramfs.0)).map_err(Error::cannot("write the initramfs"))?;

        let start = |program: &str| {
            let mut qemu = Command::new(program);
            qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none"]);
            let emulated = if is_arm { "cortex-a57" } else { "Nehalem" };
            let (accelerator, cpu) = if clock == Clock::Hardware { ("kvm", "host") } else { ("tcg", emulated) };
            qemu.args(is_arm.then_some(["-machine", "virt,gic-version=max"]).into_iter().flatten());
            qemu.args(["-accel", accelerator, "-cpu", cpu, "-m", "1536"]);
            // A kernel without ACPI finds only one CPU in each socket.
            qemu.args(["-smp", &format!("{0},sockets={0}", self.cpus)]);
            if clock == Clock::Instructions {
                qemu.args(["-icount", "shift=0,sleep=off"]);
            }
            qemu.arg("-kernel").arg(unwrapped.as_ref().map_or(self.kernel_image.clone(), |file| file.path().into()));
            qemu.args(["-initrd", &initramfs.path()]);
            let for_init = format!("{MARKER}={} LD_LIBRARY_PATH={INIT_LIBRARIES}", self.role);
            // That board has one port, and a second would need a driver that most kernels have as a module.
            let (tty, ports) = if is_arm { ("ttyAMA0", &[&answer][..]) } else { ("ttyS0", &[&console, &answer][..]) };
            qemu.args(["-append", &format!("console={tty} quiet panic=-1 no_timer_check {for_init} {kernel_args}")]);
            qemu.args(ports.iter().flat_map(|port| ["-serial".to_owned(), format!("file:{}", port.path())]));
            TiedChild::spawn(qemu.stdin(Stdio::null()).stdout(Stdio::null()).stderr(stderr.0.try_clone()?))
        };
        let program = format!("qemu-system-{machine}");
        let qemu = start(&program)
            .or_else(|error| if is_own(machine) { start(QEMU_KVM).map_err(|_| error) } else { Err(error) });
        let package = if is_arm { "qemu-system-arm" } else { "qemu-system-x86" };
        let qemu = qemu
            .map_err(|error| Error::Host(format!("cannot run {program}: {error}; install QEMU (Debian: {package})")))?;
        self.follow(qemu, &answer, progress, || {
            stderr.last_lines() + &if is_arm { &answer } else { &console }.last_lines()
        })
    }

    fn follow<Answer: DeserializeOwned>(
        &self,
        mut qemu: TiedChild,
        channel: &TempFile,
        progress: &dyn Fn(usize),
        last_output: impl Fn() -> String,
    ) -> Result<Answer, Error> {
        let (mut stream, mut last_sign) = (Vec::new(), Instant::now());
        loop {
            let has_ended = !matches!(qemu.0.try_wait(), Ok(None));
            let arrived = (&channel.0).read_to_end(&mut stream).map_err(Error::cannot("read the guest's answer"))?;
            let (marks, answer) = wire::split(&stream);
            let answer_has_begun = marks.len() < stream.len();
            let stage = match (marks.contains(&wire::SET_UP), marks.contains(&wire::BOOTED)) {
                (true, _) => Error::Job,
                (false, true) => Error::Setup,
                (false, false) => Error::Boot,
            };
            if let Some(answer) = answer {
                return wire::decode(answer).map_err(stage);
            } else if has_ended {
                return Err(stage(format!("it stopped without an answer{}", last_output())));
            } else if arrived > 0 && (answer_has_begun || stream[stream.len() - arrived..].iter().any(wire::is_mark)) {
                last_sign = Instant::now();
                progress(marks.iter().filter(|mark| **mark == wire::PROGRESS).count());
            } else if last_sign.elapsed() > self.timeout {
                return Err(stage(format!(
                    "it gave no sign of life for {} s{}",
                    self.timeout.as_secs(),
                    last_output()
                )));
            }
            std::thread::sleep(POLL);
        }
    }
}

//! What a target's files say of its architecture, its kernel, its auditctl and its accounts. What cannot be read is unknown, and only
//! what is past a limit is an error.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use anyhow::bail;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, elf};
use systoll_formats::auditd_conf::AuditdConf;
use systoll_formats::proc::accounts;
use systoll_linux::bounded::{Bounded, MAX_BYTES, unless_unreadable};
use systoll_linux::files::Root;
use systoll_rules::abi::Machine;
use systoll_rules::objects::Runner;
use systoll_rules::version::{Release, Version};

/// These are the machine's own, where another program may be an emulator or a leftover of building the image.
const OWN_PROGRAMS: [&str; 7] = [
    "/usr/sbin/auditctl",
    "/sbin/auditctl",
    "/usr/lib/systemd/systemd",
    "/sbin/init",
    "/bin/sh",
    "/usr/bin/sh",
    "/usr/bin/env",
];
const PROGRAM_FOLDERS: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];

pub fn text(root: &Root, path: &str) -> io::Result<Option<String>> {
    Ok(unless_unreadable(path, root.read(path))?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

pub fn names(root: &Root, folder: &str) -> io::Result<Vec<String>> {
    Ok(unless_unreadable(folder, root.names(folder))?.unwrap_or_default())
}

pub fn auditd_conf(root: &Root) -> io::Result<Option<AuditdConf>> {
    Ok(text(root, "/etc/audit/auditd.conf")?.map(AuditdConf))
}

/// Where auditd writes.
pub fn log_file(root: &Root) -> io::Result<String> {
    Ok(auditd_conf(root)?.unwrap_or_default().log_file().to_owned())
}

pub fn account_ids(root: &Root, path: &str) -> io::Result<BTreeMap<String, u32>> {
    Ok(accounts(&text(root, path)?.unwrap_or_default()).collect())
}

/// `None` if it is no ELF file, and `Some(None)` if it is for none of the machines that systoll knows.
fn machine_of(root: &Root, program: &str) -> Option<Option<Machine>> {
    let (file, _) = root.look_up(program, true).ok().filter(|found| found.1.is_file())?;
    let mut start = [0; size_of::<elf::FileHeader64<Endianness>>()];
    Bounded::found(&file, MAX_BYTES).ok()?.read_exact(&mut start).ok()?;
    let Ok(header) = elf::FileHeader64::<Endianness>::parse(&start[..]) else {
        // A 32-bit program may run on either kind of kernel.
        return start.starts_with(&elf::ELFMAG).then_some(None);
    };
    let endian = header.endian().ok()?;
    Some(match (header.e_machine(endian), endian) {
        (elf::EM_X86_64, Endianness::Little) => Some(Machine::X86_64),
        (elf::EM_AARCH64, Endianness::Little) => Some(Machine::Aarch64),
        (elf::EM_PPC64, Endianness::Little) => Some(Machine::Ppc64le),
        (elf::EM_S390, Endianness::Big) => Some(Machine::S390x),
        _ => None,
    })
}

/// What its programs are built for. The error says why they do not tell.
pub fn machine(root: &Root) -> anyhow::Result<Machine> {
    let of_program = |program: String| Some((machine_of(root, &program)?, program));
    let mut found: Vec<_> = OWN_PROGRAMS.map(str::to_owned).into_iter().filter_map(of_program).collect();
    if found.is_empty() {
        for folder in PROGRAM_FOLDERS {
            found.extend(names(root, folder)?.iter().map(|name| format!("{folder}/{name}")).filter_map(of_program));
        }
    }
    let Some((first, program)) = found.first() else {
        bail!("it has no /proc/sys/kernel/arch, and no program that would tell")
    };
    match (first, found.iter().find(|other| other.0 != *first)) {
        (_, Some((_, other))) => bail!("its {program} and {other} are built for different machines"),
        (None, None) => bail!("its {program} is not built for x86_64, aarch64, ppc64le or s390x"),
        (Some(machine), None) => Ok(*machine),
    }
}

/// By the start of a regular file.
pub fn runner(file: &Path) -> Option<Runner> {
    /// The kernel reads no more of a script.
    const LONGEST_LINE: usize = 255;
    let mut start = Vec::new();
    Bounded::found(file, MAX_BYTES).ok()?.take(4096).read_to_end(&mut start).ok()?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if let Some(script) = start[..start.len().min(LONGEST_LINE)].strip_prefix(b"#!") {
        return Some(Runner::Interpreter(text(script.split(|byte| *byte == b'\n').next()?)));
    }
    let header = elf::FileHeader64::<Endianness>::parse(&start[..]).ok()?;
    let endian = header.endian().ok()?;
    let mut segments = header.program_headers(endian, &start[..]).ok()?.iter();
    segments.find_map(|segment| segment.interpreter(endian, &start[..]).ok()?).map(|path| Runner::Loader(text(path)))
}

pub fn newest_kernel(root: &Root) -> io::Result<Option<Release>> {
    Ok(names(root, "/boot")?.iter().filter_map(|name| name.strip_prefix("vmlinuz-")?.parse().ok()).max())
}

pub fn auditctl(root: &Root) -> io::Result<Option<Version>> {
    for path in ["/usr/sbin/auditctl", "/sbin/auditctl"] {
        if let Some(version) = unless_unreadable(path, root.read(path))?.and_then(|bytes| Version::in_auditctl(&bytes))
        {
            return Ok(Some(version));
        }
    }
    Ok(text(root, "/var/lib/dpkg/status")?.and_then(|status| version_in_dpkg_status(&status)))
}

/// libaudit does the parsing, and always comes in the same version as auditctl.
fn version_in_dpkg_status(status: &str) -> Option<Version> {
    let package = status
        .split("\n\n")
        .find(|package| package.starts_with("Package: libaudit1\n") && package.contains(" ok installed\n"))?;
    let version = package.lines().find_map(|line| line.strip_prefix("Version: "))?;
    version.split_once(':').map_or(version, |(_, after_epoch)| after_epoch).parse().ok()
}

//! From the user's words to the points that get a probe.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use systoll_linux::empty_functions::FirstInstruction;
use systoll_rules::version::Version;

use super::binaries::Binaries;
use super::return_sites::{self, ReturnSites};
use crate::procfs;
use crate::symbols::debug_file::ReadOptions;
use crate::symbols::elf::{Elf, Function};
use crate::symbols::maps::root_of;
use crate::symbols::names::{KernelFunctions, full_name, matching, short_name, suggestions};

const KERNEL: &str = "kernel";
const MOST_FUNCTIONS: usize = 32;
/// Words in the names of functions that return twice, or never, or look at their return address.
const IRREGULAR: [&str; 10] =
    ["setjmp", "longjmp", "vfork", "context", "clone", "dlopen", "dlsym", "dlvsym", "_Unwind_", "backtrace"];

/// Where a probe goes: an offset in a file for a uprobe, or a symbol for a kprobe.
#[derive(Clone, Debug)]
pub enum ProbePoint {
    User { file: Rc<File>, offset: u64 },
    Kernel(String),
}

impl PartialEq for ProbePoint {
    fn eq(&self, other: &ProbePoint) -> bool {
        let identity = |file: &File| file.metadata().ok().map(|is| (is.dev(), is.ino()));
        match (self, other) {
            (ProbePoint::User { file, offset }, ProbePoint::User { file: other, offset: at }) => {
                offset == at && identity(file) == identity(other)
            }
            (ProbePoint::Kernel(name), ProbePoint::Kernel(other)) => name == other,
            _ => false,
        }
    }
}

/// How the end of a call is seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ReturnMethod {
    ReturnInstructions,
    ReturnProbe,
    NotTimed,
}

/// A function with the points at which its calls are seen to start and to end.
#[derive(Clone, Debug)]
pub struct ProbedFunction {
    pub name: String,
    pub binary: String,
    pub entry: ProbePoint,
    pub return_method: ReturnMethod,
    pub returns: Vec<ProbePoint>,
    /// `None` in the kernel.
    pub first_instruction: Option<FirstInstruction>,
    pub loops_to_start: bool,
}

/// At the first colon that is not half of a `::`.
fn split(words: &str) -> (Option<&str>, &str) {
    let is_alone = |at: &usize| !words[..*at].ends_with(':') && !words[at + 1..].starts_with(':');
    let colon = words.match_indices(':').map(|found| found.0).find(is_alone);
    colon.map_or((None, words), |at| (Some(&words[..at]).filter(|binary| !binary.is_empty()), &words[at + 1..]))
}

/// These kernels make a syscall of the return probe, and a filter that does not know it kills the process.
fn seccomp_kills_return_probes(processes: &[i32]) -> bool {
    let is_affected = |version| {
        (Version(6, 11, 0)..Version(6, 12, 14)).contains(&version)
            || (Version(6, 13, 0)..Version(6, 13, 3)).contains(&version)
    };
    let is_filtered = |pid: &i32| procfs::status(*pid, "Seccomp").is_some_and(|mode| mode != "0");
    systoll_linux::uname().0.parse().is_ok_and(is_affected)
        && processes.iter().chain(&[std::process::id() as i32]).any(is_filtered)
}

/// The functions to probe, in the user's words.
pub struct ProbeSpec {
    /// Each is `BINARY:SYMBOL`, or a symbol alone.
    pub functions: Vec<String>,
    pub debug_file: Option<PathBuf>,
    pub counts_only: bool,
}

/// The functions that a [`ProbeSpec`] stands for in some processes, with notes on those that cannot be timed in full.
pub struct Plan<'a> {
    spec: &'a ProbeSpec,
    processes: Vec<i32>,
    binaries: Binaries,
    pub functions: Vec<ProbedFunction>,
    pub notes: Vec<String>,
}

impl<'a> Plan<'a> {
    pub fn of(spec: &'a ProbeSpec, processes: Vec<i32>, has_started: bool) -> anyhow::Result<Plan<'a>> {
        let binaries = Binaries::of(&processes, has_started);
        let mut plan = Plan { spec, processes, binaries, functions: Vec::new(), notes: Vec::new() };
        let mistakes = spec.functions.iter().filter_map(|words| plan.add(words).err());
        let mistakes: Vec<String> = mistakes.map(|error| format!("{error:#}")).collect();
        ensure!(mistakes.is_empty(), mistakes.join("\n"));
        let count = plan.functions.len();
        ensure!(
            count <= MOST_FUNCTIONS,
            "that is {count} functions, and at most {MOST_FUNCTIONS} can be probed; give full names"
        );
        Ok(plan)
    }

    fn add(&mut self, words: &str) -> anyhow::Result<()> {
        let (binary, symbol) = split(words);
        ensure!(!symbol.is_empty(), "`{words}` names no function; write BINARY:SYMBOL");
        let found = match binary {
            Some(KERNEL) => self.in_kernel(symbol),
            Some(binary) => self.in_file(binary, symbol),
            None => {
                let program = self.binaries.program.as_deref().unwrap_or(Path::new("")).to_string_lossy().into_owned();
                self.in_file(&program, symbol).or_else(|error| self.in_kernel(symbol).map_err(|_| error))
            }
        };
        for function in found? {
            self.functions.extend(self.functions.iter().all(|known| known.entry != function.entry).then_some(function));
        }
        Ok(())
    }

    fn in_kernel(&self, symbol: &str) -> anyhow::Result<Vec<ProbedFunction>> {
        let kernel = KernelFunctions::read()?;
        let mut names = kernel.named(symbol);
        if names.is_empty() {
            names.extend(kernel.of_syscall(symbol).first());
        }
        ensure!(!names.is_empty(), "the kernel has no function `{symbol}`{}", suggestions(symbol, kernel.all()));
        Ok(names.into_iter().map(|name| ProbedFunction::in_kernel(name, self.spec.counts_only)).collect())
    }

    /// Why the kernel's return probe could kill the program, if it could.
    fn hazard(&self, elf: &Elf, function: &Function, is_in_use: bool) -> Option<&'static str> {
        let program = self.binaries.program.as_deref().and_then(|path| self.binaries.find(path.to_str()?).ok());
        let program =
            || program.and_then(|program| Elf::read(&program.file, &program.path, ReadOptions::default()).ok());
        if seccomp_kills_return_probes(&self.processes) {
            Some("on this kernel a seccomp filter kills a process at a return probe")
        } else if IRREGULAR.iter().any(|word| function.symbol.contains(word)) {
            Some("it may not return as other functions do")
        } else if elf.walks_stacks
            || self.binaries.have_a_runtime()
            || program().is_none_or(|elf| elf.walks_stacks || elf.is_go)
        {
            Some("a return probe would kill the program at an exception or a switch of stacks")
        } else if !is_in_use && !elf.functions.iter().any(|function| function.symbol == "main") {
            Some("a return probe is not safe in a program that is not known yet")
        } else {
            None
        }
    }

    fn in_file(&mut self, name: &str, symbol: &str) -> anyhow::Result<Vec<ProbedFunction>> {
        let binary = self.binaries.find(name)?;
        let (path, root) = (binary.path.display().to_string(), self.processes.first().map(|pid| root_of(*pid)));
        let wanted = ReadOptions {
            debug_file: self.spec.debug_file.as_deref(),
            root: root.as_deref(),
            ..ReadOptions::default()
        };
        let elf = Elf::read(&binary.file, &binary.path, wanted).with_context(|| path.clone())?;
        ensure!(
            !elf.is_go || self.spec.counts_only,
            "{path} is a Go program. Go moves its stacks, so a return probe would crash it; --count-only is safe"
        );
        let functions = matching(&elf.functions, symbol);
        let others = || elf.functions.iter().filter(|one| !one.is_ifunc).map(|one| short_name(&one.symbol));
        if functions.is_empty() {
            let cause = if elf.has_symbol_table {
                "it may have been inlined"
            } else {
                "it is stripped: install its debug symbols, or give --debug-file"
            };
            bail!("{path} has no function `{symbol}` ({cause}){}", suggestions(symbol, others()));
        }
        ensure!(
            !functions.iter().any(|function| function.is_ifunc),
            "`{symbol}` in {path} only chooses among versions for different CPUs (an IFUNC). Probe the one that `systoll profile` shows{}",
            suggestions(&format!("_{symbol}_"), others())
        );
        self.notes.extend(
            (!binary.is_in_use).then(|| format!("{path} is not known to be in use; it is probed if it gets loaded.")),
        );
        let file = Rc::new(binary.file);
        let point = |address| Some(ProbePoint::User { file: file.clone(), offset: elf.offset_of(address)? });
        let read = |part: &Function| {
            let mut code = vec![0; part.bytes as usize];
            file.read_exact_at(&mut code, elf.offset_of(part.address)?).ok().map(|()| code)
        };
        let mut probed = Vec::new();
        for function in functions {
            let (name, ReturnSites { first_instruction, returns, is_closed, loops_to_start }) =
                (full_name(&function.symbol), return_sites::find(&elf, function, read));
            let loops = loops_to_start.then_some("it loops to its first instruction");
            let return_method = if self.spec.counts_only {
                ReturnMethod::NotTimed
            } else if is_closed {
                ReturnMethod::ReturnInstructions
            } else if let Some(hazard) = self.hazard(&elf, function, binary.is_in_use).or(loops) {
                let what = if returns.is_empty() { "is only counted" } else { "may have calls that are not timed" };
                self.notes.push(format!("`{name}` {what}: not all of its ways back can be found, and {hazard}."));
                if returns.is_empty() { ReturnMethod::NotTimed } else { ReturnMethod::ReturnInstructions }
            } else {
                ReturnMethod::ReturnProbe
            };
            if loops_to_start && return_method == ReturnMethod::NotTimed {
                self.notes.push(format!("`{name}` can jump to its own start, which counts as a call."));
            }
            let entry = point(function.address)
                .with_context(|| format!("{path} has no code for `{name}`; name the program, not its debug file"))?;
            let returns = returns
                .into_iter()
                .filter(|_| return_method == ReturnMethod::ReturnInstructions)
                .filter_map(point)
                .collect();
            let (binary, first_instruction) = (path.clone(), Some(first_instruction));
            probed.push(ProbedFunction {
                name,
                binary,
                entry,
                return_method,
                returns,
                first_instruction,
                loops_to_start,
            });
        }
        Ok(probed)
    }
}

impl ProbedFunction {
    pub fn in_kernel(name: &str, counts_only: bool) -> ProbedFunction {
        let return_method = if counts_only { ReturnMethod::NotTimed } else { ReturnMethod::ReturnProbe };
        let (entry, name, binary) = (ProbePoint::Kernel(name.to_owned()), name.to_owned(), KERNEL.to_owned());
        ProbedFunction {
            name,
            binary,
            entry,
            return_method,
            returns: Vec::new(),
            first_instruction: None,
            loops_to_start: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_is_not_taken_for_a_binary() {
        assert_eq!(split("./db:a::b"), (Some("./db"), "a::b"));
        assert_eq!([split("a::b"), split(":f")], [(None, "a::b"), (None, "f")]);
    }
}

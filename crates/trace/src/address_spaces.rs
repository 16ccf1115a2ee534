//! Which code each process has where, as that changes.

use std::collections::BTreeMap;
use std::path::Path;

use rustc_hash::FxHashMap;
use systoll_formats::perf_samples::{Function, UNKNOWN};

use super::unwind::UnwindTables;
use crate::procfs;
use crate::symbols::debug_file::ReadOptions;
use crate::symbols::elf::Elf;
use crate::symbols::maps::{Mapping, VDSO, own_vdso, root_of};
use crate::symbols::names::short_name;

/// An instruction, named so that it is the same in every process that maps its file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileOffset {
    file: usize,
    offset: u64,
}

struct File {
    path: String,
    /// It is opened at once, while its process lives, and read when a sample needs it.
    unread: Option<(std::fs::File, i32)>,
    elf: Elf,
    tables: UnwindTables,
}

#[derive(Clone, Default)]
struct Process {
    command: String,
    /// By start: the end, and what is at the start.
    code: BTreeMap<u64, (u64, FileOffset)>,
}

/// The executable mappings of every sampled process, and the files behind them.
#[derive(Default)]
pub struct AddressSpaces {
    processes: FxHashMap<u32, Process>,
    files: Vec<File>,
    by_identity: FxHashMap<(String, u64), usize>,
}

impl AddressSpaces {
    pub fn add_running(&mut self, pid: i32) {
        self.execute(pid as u32, procfs::text(pid, "comm").unwrap_or_default());
        Mapping::all_of(pid).iter().for_each(|mapping| self.map(pid as u32, mapping));
    }

    pub fn execute(&mut self, pid: u32, command: String) {
        self.processes.insert(pid, Process { command, code: BTreeMap::new() });
    }

    pub fn fork(&mut self, parent: u32, child: u32) {
        if parent != child {
            self.processes.insert(child, self.processes.get(&parent).cloned().unwrap_or_default());
        }
    }

    /// Threads may outlive the first.
    pub fn end(&mut self, pid: u32) {
        if !procfs::is_running(pid as i32) {
            self.processes.remove(&pid);
        }
    }

    pub fn file_for(&mut self, pid: u32, mapping: &Mapping) -> usize {
        *self.by_identity.entry((mapping.path.clone(), mapping.inode)).or_insert_with(|| {
            let mut elf = (mapping.path == VDSO).then(own_vdso).flatten().unwrap_or_default();
            let unread = mapping.open(pid as i32).map(|file| (file, pid as i32));
            self.files.push(File {
                path: mapping.path.clone(),
                unread,
                tables: UnwindTables::take_from(&mut elf),
                elf,
            });
            self.files.len() - 1
        })
    }

    pub fn map(&mut self, pid: u32, mapping: &Mapping) {
        let (file, addresses) = (self.file_for(pid, mapping), mapping.addresses.clone());
        let code = &mut self.processes.entry(pid).or_default().code;
        // What the new one covers goes, and what lies behind it stays.
        let behind = code.range(..addresses.end).next_back().filter(|(_, (end, _))| *end > addresses.end);
        let behind = behind.map(|(start, (end, location))| {
            (addresses.end, (*end, FileOffset { offset: location.offset + (addresses.end - start), ..*location }))
        });
        code.retain(|start, _| !addresses.contains(start));
        code.extend(
            behind.into_iter().chain([(addresses.start, (addresses.end, FileOffset { file, offset: mapping.offset }))]),
        );
    }

    pub fn command(&self, pid: u32) -> &str {
        self.processes.get(&pid).map_or(UNKNOWN, |process| &process.command)
    }

    pub fn locate(&self, pid: u32, address: u64) -> Option<FileOffset> {
        let (start, (end, location)) = self.processes.get(&pid)?.code.range(..=address).next_back()?;
        (address < *end).then(|| FileOffset { offset: location.offset.wrapping_add(address - start), ..*location })
    }

    /// Whether there was anything to read.
    pub fn read_file_of(&mut self, location: FileOffset) -> bool {
        let file = &mut self.files[location.file];
        let Some((opened, pid)) = file.unread.take() else { return false };
        let root = root_of(pid);
        let wanted = ReadOptions { unwind_tables: true, root: Some(&root), debug_file: None };
        file.elf = Elf::read(&opened, Path::new(&file.path), wanted).unwrap_or_default();
        file.tables = UnwindTables::take_from(&mut file.elf);
        true
    }

    pub fn tables(&self, pid: u32, address: u64) -> Option<(&UnwindTables, u64)> {
        let location = self.locate(pid, address)?;
        let file = &self.files[location.file];
        Some((&file.tables, file.elf.address_of(location.offset)?))
    }

    pub fn function(&self, location: FileOffset) -> Function {
        let file = &self.files[location.file];
        let function = file.elf.address_of(location.offset).and_then(|address| file.elf.function_at(address));
        let path = if file.path.is_empty() || file.path == "//anon" { "[anonymous]" } else { &file.path };
        Function::new(&function.map(|function| short_name(&function.symbol)).unwrap_or_default(), path, false)
    }
}

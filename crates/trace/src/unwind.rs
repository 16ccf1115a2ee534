//! Finding the callers in a copy of a user's stack by the tables in `.eh_frame`, which most programs have and need no
//! frame pointers for.

use crate::symbols::elf::Elf;
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder};
use systoll_linux::perf::Registers;

use systoll_formats::perf_samples::DEEPEST;

pub const IS_SUPPORTED: bool = cfg!(target_arch = "x86_64");

/// One file's `.eh_frame`, at the addresses that it was linked for, so that all processes share it.
/// Without one it follows frame pointers.
#[derive(Default)]
pub struct UnwindTables(UnwinderX86_64<Vec<u8>>);

/// An unwinder, with its cache of the rules that it has looked up.
#[derive(Default)]
pub struct StackWalker {
    cache: CacheX86_64,
    no_tables: UnwindTables,
}

impl UnwindTables {
    pub fn take_from(elf: &mut Elf) -> UnwindTables {
        let [frames, index] =
            std::mem::take(&mut elf.unwind_tables).map(|section| section.map(|one| (one.addresses, one.bytes)).unzip());
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: frames.0,
            eh_frame: frames.1,
            eh_frame_hdr_svma: index.0,
            eh_frame_hdr: index.1,
            ..ExplicitModuleSectionInfo::default()
        };
        let mut tables = UnwindTables::default();
        tables.0.add_module(Module::new(String::new(), 0..u64::from(u32::MAX), 0, sections));
        tables
    }
}

impl StackWalker {
    /// The instruction and then the return addresses, and whether they reach the thread's start.
    /// `locate` gives an address's tables, and the address in them.
    pub fn walk<'a>(
        &mut self,
        at: Registers,
        stack: &[u8],
        locate: impl Fn(u64) -> Option<(&'a UnwindTables, u64)>,
    ) -> (Vec<u64>, bool) {
        let mut registers = UnwindRegsX86_64::new(at.instruction, at.stack, at.frame);
        let mut read = |address: u64| {
            let bytes = address.checked_sub(at.stack).and_then(|offset| stack.get(offset as usize..)?.first_chunk());
            bytes.map(|bytes| u64::from_ne_bytes(*bytes)).ok_or(())
        };
        let mut addresses = vec![at.instruction];
        while let Some(&address) = addresses.last().filter(|_| addresses.len() < DEEPEST) {
            let (tables, linked) = locate(address).unwrap_or((&self.no_tables, address));
            let frame = FrameAddress::from_return_address(linked).filter(|_| addresses.len() > 1);
            let frame = frame.unwrap_or(FrameAddress::from_instruction_pointer(linked));
            match tables.0.unwind_frame(frame, &mut registers, &mut self.cache, &mut read) {
                Ok(Some(caller)) => addresses.push(caller),
                Ok(None) => return (addresses, true),
                Err(_) => break,
            }
        }
        (addresses, false)
    }
}

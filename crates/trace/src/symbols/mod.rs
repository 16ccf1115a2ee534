//! Naming code: ELF files, their debug files, what a process has mapped, and the kernel's functions.

pub mod debug_file;
pub mod elf;
pub mod maps;
pub mod names;
pub mod wrappers;

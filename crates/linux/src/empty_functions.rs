//! Functions that do nothing, so that probing one shows what a probe costs.
#![allow(unsafe_code)]

/// What a uprobe does with the instruction that it displaces. Stepping through one is much dearer than emulating it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirstInstruction {
    Emulated,
    /// `endbr64`, which is one or the other, depending on the kernel.
    BranchTarget,
    Stepped,
}

#[cfg(target_arch = "x86_64")]
impl FirstInstruction {
    pub fn empty_function(self) -> extern "C" fn() {
        // SAFETY: each of the three returns with the stack and the callee's saved registers as they were.
        #[unsafe(naked)]
        extern "C" fn emulated() {
            std::arch::naked_asm!("push rbp", "pop rbp", "ret")
        }
        #[unsafe(naked)]
        extern "C" fn branch_target() {
            std::arch::naked_asm!("endbr64", "ret")
        }
        #[unsafe(naked)]
        extern "C" fn stepped() {
            std::arch::naked_asm!("mov rax, rdi", "ret")
        }
        match self {
            FirstInstruction::Emulated => emulated,
            FirstInstruction::BranchTarget => branch_target,
            FirstInstruction::Stepped => stepped,
        }
    }

    /// How far into the empty function its `ret` is.
    pub fn return_offset(self) -> u64 {
        match self {
            FirstInstruction::Emulated => 2,
            FirstInstruction::BranchTarget => 4,
            FirstInstruction::Stepped => 3,
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl FirstInstruction {
    pub fn empty_function(self) -> extern "C" fn() {
        #[inline(never)]
        extern "C" fn empty() {
            std::hint::black_box(0x5157);
        }
        empty
    }

    /// Return instructions are probed only on x86_64.
    pub fn return_offset(self) -> u64 {
        0
    }
}

//! Reading an x86_64 function's instructions to find where it returns.
//!
//! The kernel's return probe swaps the return address on the stack, which kills a program that throws an exception
//! through it or switches stacks. A plain probe on each `ret` changes nothing that the program can see.

use std::collections::BTreeSet;

use crate::symbols::elf::{Elf, Function};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};
use systoll_linux::empty_functions::FirstInstruction;

const MOST_PARTS: usize = 8;
const MOST_RETURNS: usize = 32;
const MOST_BYTES: u64 = 4 << 20;

/// What a function's disassembly shows of the ways in which it returns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReturnSites {
    pub first_instruction: FirstInstruction,
    /// The addresses of its `ret` instructions, and of those of the functions that it jumps to.
    pub returns: BTreeSet<u64>,
    /// Whether there is no other way back.
    pub is_closed: bool,
    /// A loop starts at its first instruction, so the entry probe fires more than once in a call.
    pub loops_to_start: bool,
}

impl ReturnSites {
    pub const UNKNOWN: ReturnSites = ReturnSites {
        first_instruction: FirstInstruction::Stepped,
        returns: BTreeSet::new(),
        is_closed: false,
        loops_to_start: false,
    };
}

fn jump_target(instruction: &Instruction) -> Option<u64> {
    let is_jump =
        matches!(instruction.flow_control(), FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch);
    is_jump.then(|| instruction.near_branch_target())
}

fn position(instructions: &[Instruction], address: u64) -> Option<usize> {
    instructions.binary_search_by_key(&address, Instruction::ip).ok()
}

/// `None` unless it is instructions from end to end, with every jump inside it landing on one: data among the code
/// could pass for a `ret`.
fn decode(address: u64, code: &[u8]) -> Option<Vec<Instruction>> {
    let instructions: Vec<Instruction> =
        Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().collect();
    let within = address..address.checked_add(code.len() as u64)?;
    let mut targets = instructions.iter().filter_map(jump_target).filter(|target| within.contains(target));
    let is_sound = !instructions.iter().any(Instruction::is_invalid)
        && targets.all(|target| position(&instructions, target).is_some());
    (is_sound && !instructions.is_empty()).then_some(instructions)
}

/// Those that can be reached from the first. Behind a computed jump, any can.
fn reachable(instructions: &[Instruction]) -> Vec<&Instruction> {
    let (mut is_reached, mut waiting) = (vec![false; instructions.len()], vec![0]);
    while let Some(index) = waiting.pop() {
        let Some(instruction) = instructions.get(index).filter(|_| !is_reached[index]) else { continue };
        is_reached[index] = true;
        match instruction.flow_control() {
            // So can the code that catches an exception, behind a call. Hand-written code with data in it seldom calls.
            FlowControl::IndirectBranch | FlowControl::Call | FlowControl::IndirectCall => {
                return instructions.iter().collect();
            }
            FlowControl::Return | FlowControl::UnconditionalBranch | FlowControl::Exception => {}
            _ => waiting.push(index + 1),
        }
        waiting.extend(jump_target(instruction).and_then(|target| position(instructions, target)));
    }
    instructions.iter().zip(is_reached).filter(|one| one.1).map(|one| one.0).collect()
}

fn first_instruction(first: &Instruction) -> FirstInstruction {
    match first.mnemonic() {
        Mnemonic::Endbr64 => FirstInstruction::BranchTarget,
        Mnemonic::Push if first.op0_kind() == OpKind::Register => FirstInstruction::Emulated,
        Mnemonic::Nop if first.len() == 1 => FirstInstruction::Emulated,
        _ if jump_target(first).is_some() || first.is_call_near() => FirstInstruction::Emulated,
        _ => FirstInstruction::Stepped,
    }
}

/// `read` gives a function's bytes.
pub fn find(elf: &Elf, function: &Function, read: impl Fn(&Function) -> Option<Vec<u8>>) -> ReturnSites {
    let mut sites = ReturnSites { is_closed: true, ..ReturnSites::UNKNOWN };
    let (mut parts, mut done) = (vec![function], 0);
    while let Some(part) = parts.get(done).copied() {
        done += 1;
        let code = (elf.is_x86_64 && part.bytes <= MOST_BYTES && done <= MOST_PARTS).then(|| read(part)).flatten();
        let Some(instructions) = code.and_then(|code| decode(part.address, &code)) else {
            sites.is_closed = false;
            continue;
        };
        if done == 1 {
            sites.first_instruction = first_instruction(&instructions[0]);
        }
        for instruction in reachable(&instructions) {
            if instruction.mnemonic() == Mnemonic::Ret {
                sites.returns.insert(instruction.ip());
            }
            sites.is_closed &= instruction.flow_control() != FlowControl::IndirectBranch;
            let Some(target) = jump_target(instruction) else { continue };
            sites.loops_to_start |= target == function.address;
            match elf.function_at(target) {
                Some(next) if parts.iter().any(|part| part.address == next.address) => {}
                Some(next) => parts.push(next),
                None => sites.is_closed = false,
            }
        }
    }
    // Two probes on one instruction fire in no known order.
    if sites.returns.len() > MOST_RETURNS || sites.returns.contains(&function.address) {
        (sites.returns, sites.is_closed) = (BTreeSet::new(), false);
    }
    sites
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first is at 0x100, and the second at 0x110.
    fn sites_of(codes: &[&[u8]]) -> ReturnSites {
        let mut elf = Elf::default();
        let function = |(code, index): (&&[u8], u64)| Function {
            symbol: String::new(),
            address: 0x100 + 16 * index,
            bytes: code.len() as u64,
            is_ifunc: false,
        };
        (elf.is_x86_64, elf.functions) = (true, codes.iter().zip(0..).map(function).collect());
        find(&elf, &elf.functions[0], |function| Some(codes[(function.address as usize - 0x100) / 16].to_vec()))
    }

    #[test]
    fn returns_are_found_only_where_they_are_sure_to_be_instructions() {
        let found = |codes: &[&[u8]]| (Vec::from_iter(sites_of(codes).returns), sites_of(codes).is_closed);
        // mov eax, 0xc3; ret
        assert_eq!(found(&[&[0xb8, 0xc3, 0, 0, 0, 0xc3]]), (vec![0x105], true));
        // push rbp; pop rbp; jmp to the second, which is a nop and a ret
        assert_eq!(found(&[&[0x55, 0x5d, 0xeb, 0x0c], &[0x90, 0xc3]]), (vec![0x111], true));
        // The same jump, to where no function is; and jmp rax
        assert_eq!(found(&[&[0x55, 0x5d, 0xeb, 0x0c]]), (vec![], false));
        assert_eq!(found(&[&[0x74, 0x01, 0xc3, 0xff, 0xe0]]), (vec![0x102], false));
        // A jump into an instruction; a cut instruction; data behind the end
        assert_eq!(found(&[&[0xeb, 0x01, 0xb8, 0xc3, 0, 0, 0, 0xc3]]), (vec![], false));
        assert_eq!(found(&[&[0x90, 0xc3, 0xb8, 0]]), (vec![], false));
        assert_eq!(found(&[&[0x90, 0xc3, 0xc3, 0xc3]]), (vec![0x101], true));
        // dec edi; jnz to the start; ret
        assert!(sites_of(&[&[0xff, 0xcf, 0x75, 0xfc, 0xc3]]).loops_to_start);
    }
}

//! The stub for 32-bit Arm, where a 64-bit process cannot make a 32-bit call. It knows only calls and forks.
//!
//! No compiler for aarch64 assembles it, so it stands here as words. r8 is the step.

use crate::script::{BASE, PREPARATION, SIZE, STEP_BYTES};

const _: () = assert!(BASE == 0x1000_0000 && SIZE == 0x4000 && STEP_BYTES == 64 && PREPARATION == 0x5e70_5e70);

#[rustfmt::skip]
const CODE: [u32; 41] = [
    // Without an argument it exits at once.
    0xe59d_0000, // ldr r0, [sp]
    0xe350_0002, // cmp r0, #2
    0x3a00_0020, // blo end
    // mmap2(BASE, SIZE, read and write, shared and fixed, standard input, 0)
    0xe3a0_0201, // mov r0, #0x10000000
    0xe3a0_1901, // mov r1, #0x4000
    0xe3a0_2003, // mov r2, #3
    0xe3a0_3011, // mov r3, #0x11
    0xe3a0_4000, // mov r4, #0
    0xe3a0_5000, // mov r5, #0
    0xe3a0_70c0, // mov r7, #192
    0xef00_0000, // svc #0
    0xe240_8040, // sub r8, r0, #64
    // Each step is a call, but for the fork and the zeros at the end.
    0xe5b8_9040, // next: ldr r9, [r8, #64]!
    0xe359_0000, // cmp r9, #0
    0x0a00_0014, // beq end
    0xe359_0006, // cmp r9, #6
    0x0a00_0008, // beq fork
    0xe598_7008, // ldr r7, [r8, #8]
    0xe598_0010, // ldr r0, [r8, #16]
    0xe598_1018, // ldr r1, [r8, #24]
    0xe598_2020, // ldr r2, [r8, #32]
    0xe598_3028, // ldr r3, [r8, #40]
    0xe598_4030, // ldr r4, [r8, #48]
    0xe598_5038, // ldr r5, [r8, #56]
    0xef00_0000, // svc #0
    0xeaff_fff1, // b next
    // fork; the parent does wait4(-1, 0, 0, 0) and exits.
    0xe3a0_7002, // fork: mov r7, #2
    0xef00_0000, // svc #0
    0xe350_0000, // cmp r0, #0
    0x0aff_ffed, // beq next
    0xe3e0_0000, // mvn r0, #0
    0xe3a0_1000, // mov r1, #0
    0xe3a0_2000, // mov r2, #0
    0xe3a0_3000, // mov r3, #0
    0xe3a0_7072, // mov r7, #114
    0xef00_0000, // svc #0
    // exit_group(0), marked as a preparation
    0xe3a0_0000, // end: mov r0, #0
    0xe305_3e70, // movw r3, #0x5e70
    0xe345_3e70, // movt r3, #0x5e70
    0xe3a0_70f8, // mov r7, #248
    0xef00_0000, // svc #0
];

/// The program as an ELF file.
pub fn program() -> Vec<u8> {
    const HEADERS: u32 = 52 + 32;
    const EABI_5: u32 = 5 << 24;
    let (address, length) = (super::LOAD_ADDRESS as u32, HEADERS + 4 * CODE.len() as u32);
    let mut file = b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    // An executable for Arm; its entry; one program header, right after this one.
    file.extend([2u16, 40, 1, 0].map(u16::to_le_bytes).concat());
    file.extend([address + HEADERS, 52, 0, EABI_5].map(u32::to_le_bytes).concat());
    file.extend([52u16, 32, 1, 0, 0, 0].map(u16::to_le_bytes).concat());
    // One segment, readable and executable, that maps the whole file.
    file.extend([1, 0, address, address, length, length, 5, 0x1000].map(u32::to_le_bytes).concat());
    file.extend(CODE.map(u32::to_le_bytes).concat());
    file
}

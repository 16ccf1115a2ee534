//! The stub for aarch64. x19 is the step, and x20 what the last call returned.

std::arch::global_asm!(
    ".pushsection .rodata",
    ".balign 4",
    ".globl systoll_stub_code",
    "systoll_stub_code:",
    "ldr x0, [sp]; cmp x0, 2; b.lo 20f",
    // mmap(BASE, SIZE, read and write, shared and fixed, standard input, 0)
    "mov x0, {base}; mov x1, {size}; mov x2, 3; mov x3, 0x11; mov x4, 0; mov x5, 0; mov x8, 222; svc 0",
    "sub x19, x0, {step}",
    "2: add x19, x19, {step}",
    "3: ldp x9, x8, [x19]; ldp x0, x1, [x19, 16]; ldp x2, x3, [x19, 32]; ldp x4, x5, [x19, 48]",
    "cmp x9, 1; b.ne 5f",
    "svc 0; mov x20, x0; b 2b",
    "5: cmp x9, 3; b.ne 6f",
    "4: cbz x2, 2b; sub x2, x2, 1; ldrb w9, [x1, x2]; strb w9, [x20, x2]; b 4b",
    "6: cmp x9, 4; b.ne 7f",
    "ldr w9, [x1]; add x9, x9, x0; str w2, [x20, x9]; b 2b",
    // A finished loop puts its counter back, so that loops can nest.
    "7: cmp x9, 5; b.ne 9f",
    "subs x1, x1, 1; b.eq 8f; str x1, [x19, 24]; sub x19, x19, x0; b 3b",
    "8: str x2, [x19, 24]; b 2b",
    // clone(SIGCHLD); the parent does wait4(-1, 0, 0, 0) and exits.
    "9: cmp x9, 6; b.ne 20f",
    "mov x0, 17; mov x8, 220; svc 0; cbz x0, 2b",
    "mov x0, -1; mov x8, 260; svc 0",
    "20: mov x0, 0; mov x3, {preparation} & 0xffff; movk x3, {preparation} >> 16, lsl 16; mov x8, 94; svc 0",
    ".org systoll_stub_code + {bytes}",
    ".popsection",
    base = const crate::script::BASE,
    size = const crate::script::SIZE,
    step = const crate::script::STEP_BYTES,
    preparation = const crate::script::PREPARATION,
    bytes = const super::CODE_BYTES,
);

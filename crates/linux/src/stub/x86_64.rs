//! The stub for x86_64, which makes 32-bit calls too.

std::arch::global_asm!(
    ".pushsection .rodata",
    ".globl systoll_stub_code",
    "systoll_stub_code:",
    "cmp qword ptr [rsp], 2; jb 20f",
    // mmap(BASE, SIZE, read and write, shared and fixed, standard input, 0)
    "mov eax, 9; mov edi, {base}; mov esi, {size}; mov edx, 3; mov r10d, 0x11; xor r8d, r8d; xor r9d, r9d; syscall",
    "mov r12d, {base} - {step}",
    "2: add r12, {step}",
    "3: mov r13, [r12]; mov rax, [r12 + 8]; mov rdi, [r12 + 16]; mov rsi, [r12 + 24]; mov rdx, [r12 + 32]",
    "mov r10, [r12 + 40]; mov r8, [r12 + 48]; mov r9, [r12 + 56]",
    "cmp r13, 1; jne 4f",
    "syscall; mov r14, rax; jmp 2b",
    "4: cmp r13, 2; jne 5f",
    "mov rbx, rdi; mov rcx, rsi; mov rsi, r10; mov rdi, r8; mov rbp, r9; int 0x80; jmp 2b",
    "5: cmp r13, 3; jne 6f",
    "mov rdi, r14; mov rcx, rdx; rep movsb; jmp 2b",
    "6: cmp r13, 4; jne 7f",
    "mov eax, [rsi]; add rax, rdi; mov [r14 + rax], edx; jmp 2b",
    // A finished loop puts its counter back, so that loops can nest.
    "7: cmp r13, 5; jne 9f",
    "dec qword ptr [r12 + 24]; jz 8f; sub r12, rdi; jmp 3b",
    "8: mov [r12 + 24], rdx; jmp 2b",
    // fork; the parent does wait4(-1, 0, 0, 0) and exits.
    "9: cmp r13, 6; jne 20f",
    "mov eax, 57; syscall; test eax, eax; jz 2b",
    "mov eax, 61; mov rdi, -1; syscall",
    "20: mov eax, 231; xor edi, edi; mov r10d, {preparation}; syscall",
    ".org systoll_stub_code + {bytes}",
    ".popsection",
    base = const crate::script::BASE,
    size = const crate::script::SIZE,
    step = const crate::script::STEP_BYTES,
    preparation = const crate::script::PREPARATION,
    bytes = const super::CODE_BYTES,
);

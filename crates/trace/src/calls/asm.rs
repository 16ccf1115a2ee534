//! As much of BPF's instruction set as the programs beside this use. Its numbers are those of RFC 9669.

use std::os::fd::{AsRawFd, OwnedFd};

/// R0 has a helper's result, R1 to R5 its arguments, and R6 to R9 outlast it.
#[derive(Clone, Copy)]
pub enum Register {
    R0,
    R1,
    R2,
    R3,
    R4,
    R6 = 6,
    R7,
    R8,
    R9,
    Frame,
}

/// The second operand of an instruction.
#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    Number(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Operand {
        Operand::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(number: i32) -> Operand {
        Operand::Number(number)
    }
}

/// Arithmetic on 64 bits.
#[derive(Clone, Copy)]
pub enum Alu {
    Add = 0x07,
    Sub = 0x17,
    Or = 0x47,
    And = 0x57,
    ShiftLeft = 0x67,
    ShiftRight = 0x77,
    Move = 0xb7,
    /// Of the lower half alone.
    Move32 = 0xb4,
}

/// A comparison without signs.
#[derive(Clone, Copy)]
pub enum Test {
    Equal = 0x15,
    Above = 0x25,
    Differs = 0x55,
    Below = 0xa5,
}

/// A function of the kernel's that a program may call.
#[derive(Clone, Copy)]
pub enum Helper {
    MapLookup = 1,
    MapUpdate = 2,
    MapDelete = 3,
    Now = 5,
    PidAndThread = 14,
    CurrentTask = 35,
    IsUnderCgroup = 37,
    ReadKernel = 113,
}

/// A program as it is written. Its memory goes by words.
#[derive(Default)]
pub struct Assembler(Vec<u64>);

impl Assembler {
    fn emit(&mut self, code: u8, to: Register, from: u8, offset: i16, number: i32) -> &mut Self {
        let fields = u64::from(code) | (to as u64) << 8 | u64::from(from) << 12 | u64::from(offset as u16) << 16;
        self.0.push(fields | u64::from(number as u32) << 32);
        self
    }

    fn with_operand(&mut self, code: u8, to: Register, operand: Operand) -> &mut Self {
        match operand {
            Operand::Register(from) => self.emit(code | 8, to, from as u8, 0, 0),
            Operand::Number(number) => self.emit(code, to, 0, 0, number),
        }
    }

    pub fn alu(&mut self, operation: Alu, to: Register, operand: impl Into<Operand>) -> &mut Self {
        self.with_operand(operation as u8, to, operand.into())
    }

    pub fn set(&mut self, to: Register, operand: impl Into<Operand>) -> &mut Self {
        self.alu(Alu::Move, to, operand)
    }

    pub fn load(&mut self, to: Register, (base, word): (Register, i16)) -> &mut Self {
        self.emit(0x79, to, base as u8, 8 * word, 0)
    }

    pub fn store(&mut self, (base, word): (Register, i16), operand: impl Into<Operand>) -> &mut Self {
        match operand.into() {
            Operand::Register(from) => self.emit(0x7b, base, from as u8, 8 * word, 0),
            Operand::Number(number) => self.emit(0x7a, base, 0, 8 * word, number),
        }
    }

    pub fn add_atomically(&mut self, (base, word): (Register, i16), from: Register) -> &mut Self {
        self.emit(0xdb, base, from as u8, 8 * word, 0)
    }

    pub fn address(&mut self, to: Register, (base, word): (Register, i16)) -> &mut Self {
        self.set(to, base).alu(Alu::Add, to, 8 * i32::from(word))
    }

    pub fn map(&mut self, to: Register, map: &OwnedFd) -> &mut Self {
        self.emit(0x18, to, 1, 0, map.as_raw_fd()).emit(0, Register::R0, 0, 0, 0)
    }

    /// The address of a word in the one entry of an array.
    pub fn map_word(&mut self, to: Register, array: &OwnedFd, word: usize) -> &mut Self {
        self.emit(0x18, to, 2, 0, array.as_raw_fd()).emit(0, Register::R0, 0, 0, 8 * word as i32)
    }

    pub fn call(&mut self, helper: Helper) -> &mut Self {
        self.emit(0x85, Register::R0, 0, 0, helper as i32)
    }

    /// Jumps over the body if the test holds.
    pub fn unless(
        &mut self,
        (left, test, right): (Register, Test, impl Into<Operand>),
        body: impl FnOnce(&mut Self) -> &mut Self,
    ) -> &mut Self {
        let jump = self.with_operand(test as u8, left, right.into()).0.len();
        let end = body(self).0.len();
        self.0[jump - 1] |= ((end - jump) as u64) << 16;
        self
    }

    /// It lets the event pass.
    pub fn exit(&mut self) -> &mut Self {
        self.set(Register::R0, 1).emit(0x95, Register::R0, 0, 0, 0)
    }

    /// The rest of the program runs only if the test holds.
    pub fn require(&mut self, test: (Register, Test, impl Into<Operand>)) -> &mut Self {
        self.unless(test, Self::exit)
    }

    pub fn finish(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.exit().0)
    }
}

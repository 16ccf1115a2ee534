//! Scripts of raw syscalls, which the [stub](crate::stub) runs in a process of its own.

use serde::{Deserialize, Serialize};

/// Where the stub maps its script. It is below 4 GiB, so that 32-bit calls can point into it.
pub const BASE: u64 = 0x1000_0000;
pub const SIZE: u64 = 0x4000;
/// Where, in the script's file, its data starts.
pub const DATA_OFFSET: u64 = 0x2000;
pub const STEP_BYTES: u64 = 64;
/// In the fourth argument of a call that only prepares another, where the call has no use for it.
pub const PREPARATION: u64 = 0x5e70_5e70;

/// One instruction of the stub.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Step {
    /// In the stub's own ABI.
    Call { nr: u32, args: [u64; 6] },
    /// By `int 0x80`, which the kernel takes as i386. On aarch64, it makes the whole script one for the 32-bit stub.
    Call32 { nr: u32, args: [u64; 6] },
    /// To the address that the last 64-bit call returned.
    Copy { from: u64, bytes: u64 },
    /// Stores a 32-bit value at that address, plus the 32-bit offset found at `offset_at`, plus `past`.
    Store { offset_at: u64, past: u64, value: u32 },
    /// Runs the last `steps` steps until they have run `times` times.
    Repeat { steps: u64, times: u64 },
    /// Goes on in a child process, and waits for it.
    Fork,
}

/// The syscalls that the stub makes, and the data that they point to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Script {
    pub steps: Vec<Step>,
    pub data: Vec<u8>,
}

impl Script {
    /// Adds data, and gives the address that it will have.
    pub fn bytes(&mut self, bytes: &[u8]) -> u64 {
        self.data.resize(self.data.len().next_multiple_of(8), 0);
        let address = BASE + DATA_OFFSET + self.data.len() as u64;
        self.data.extend(bytes);
        address
    }

    pub fn words(&mut self, words: &[u32]) -> u64 {
        self.bytes(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
    }

    pub fn string(&mut self, text: &str) -> u64 {
        self.bytes(&[text.as_bytes(), &[0]].concat())
    }

    /// Adds a call that only prepares another.
    pub fn prepare(&mut self, nr: u32, given: &[u64]) {
        let mut args = [0, 0, 0, PREPARATION, 0, 0];
        args[..given.len()].copy_from_slice(given);
        self.steps.push(Step::Call { nr, args });
    }

    /// The file that the stub maps, or `None` if the script does not fit.
    pub fn assemble(&self) -> Option<Vec<u8>> {
        let mut image = Vec::with_capacity(SIZE as usize);
        for step in &self.steps {
            let (kind, nr, args) = match *step {
                Step::Call { nr, args } => (1, nr, args),
                Step::Call32 { nr, args } => (2, nr, args),
                Step::Copy { from, bytes } => (3, 0, [0, from, bytes, 0, 0, 0]),
                Step::Store { offset_at, past, value } => (4, 0, [past, offset_at, value.into(), 0, 0, 0]),
                Step::Repeat { steps, times } => (5, 0, [steps * STEP_BYTES, times, times, 0, 0, 0]),
                Step::Fork => (6, 0, [0; 6]),
            };
            image.extend([kind, nr.into()].into_iter().chain(args).flat_map(u64::to_le_bytes));
        }
        // The zeros after the last step are the step that ends the script.
        let fits = image.len() < DATA_OFFSET as usize && self.data.len() <= (SIZE - DATA_OFFSET) as usize;
        image.resize(DATA_OFFSET as usize, 0);
        image.extend(&self.data);
        image.resize(SIZE as usize, 0);
        fits.then_some(image)
    }
}

//! Setting up an io_uring from a script.

use systoll_linux::script::Step;

use crate::script::{AT_FDCWD, Calls, FD};

pub const OPENAT: u32 = 18;
pub const UNLINKAT: u32 = 36;
pub const MKDIRAT: u32 = 37;

/// A `struct io_uring_sqe`, in words.
#[derive(Clone, Copy)]
pub struct Sqe([u32; 16]);

impl Sqe {
    pub fn new(op: u32, descriptor: u32, address: u32, flags: u32) -> Sqe {
        let mut words = [0; 16];
        (words[0], words[1], words[4], words[7]) = (op, descriptor, address, flags);
        Sqe(words)
    }

    pub fn open(path: u32) -> Sqe {
        Sqe::new(OPENAT, AT_FDCWD, path, 0)
    }

    /// Holds the next operation back until the descriptor can be read.
    pub fn poll_first(descriptor: u32) -> Sqe {
        const POLL_ADD: u32 = 6;
        const POLLIN: u32 = 1;
        const IOSQE_IO_LINK: u32 = 1 << 2;
        Sqe::new(POLL_ADD | IOSQE_IO_LINK << 8, descriptor, 0, POLLIN)
    }

    pub fn on_worker(mut self) -> Sqe {
        const IOSQE_ASYNC: u32 = 1 << 4;
        self.0[0] |= IOSQE_ASYNC << 8;
        self
    }
}

/// Adds the data to the script, and gives the steps that make a ring as descriptor 3 and queue the operations on it.
pub fn submit(script: &mut Calls, ring_flags: u32, operations: &[Sqe]) -> Vec<Step> {
    // The offsets at which the ring and its entries are mapped.
    const RING: u64 = 0;
    const ENTRIES: u64 = 0x1000_0000;
    // Where `sq_off.tail` and `sq_off.array` are in `io_uring_params`.
    const TAIL_OFFSET: u64 = 44;
    const ARRAY_OFFSET: u64 = 64;
    let count = operations.len() as u64;
    let words: Vec<u32> = operations.iter().flat_map(|operation| operation.0).collect();
    let mut params = [0; 30];
    params[2] = ring_flags;
    let (params, entries) = (script.words(&params), script.words(&words));
    let mut ring = script.more();
    ring.prepare("io_uring_setup", &[count, params]);
    let fill = Step::Copy { from: entries, bytes: 64 * count };
    let queue = Step::Store { offset_at: params + TAIL_OFFSET, past: 0, value: count as u32 };
    for (offset, step) in [(ENTRIES, fill), (RING, queue)] {
        // Shared, for reading and writing, at an address of the kernel's choosing: it accepts no other.
        ring.prepare("mmap", &[0, 64, 3, 1, FD, offset]);
        ring.steps.push(step);
    }
    // The array of positions starts as zeros, which is right for the first.
    let order = (1..count).map(|position| Step::Store {
        offset_at: params + ARRAY_OFFSET,
        past: 4 * position,
        value: position as u32,
    });
    ring.script.steps.into_iter().chain(order).collect()
}

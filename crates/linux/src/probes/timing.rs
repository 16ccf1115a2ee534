//! Running a loop between two readings of the clock.

use std::hint::black_box;
use std::io;
use std::time::Instant;

/// A probe with all that it needs, ready to run.
pub struct Loop {
    run: Box<dyn FnMut(u64) -> io::Result<()>>,
    /// Undoes the last run, outside the timing.
    pub(super) rewind: Option<Box<dyn FnMut() -> io::Result<()>>>,
    /// The most calls in one run.
    pub max_calls: u64,
}

impl Loop {
    /// `call` says whether it succeeded, so that an error path is never timed in a call's place.
    pub(super) fn of(mut call: impl FnMut() -> bool + 'static) -> Loop {
        let run = move |calls| if (0..calls).all(|_| call()) { Ok(()) } else { Err(io::Error::last_os_error()) };
        Loop { run: Box::new(run), rewind: None, max_calls: 1 << 20 }
    }

    /// The same loop with no call in it.
    pub fn empty() -> Loop {
        Loop::of(|| black_box(true))
    }

    /// Lets `measure` start and stop something just around the calls.
    pub fn run_within<T>(
        &mut self,
        calls: u64,
        measure: impl FnOnce(&mut dyn FnMut() -> io::Result<()>) -> io::Result<T>,
    ) -> io::Result<T> {
        self.rewind.as_mut().map_or(Ok(()), |rewind| rewind())?;
        let calls = calls.min(self.max_calls);
        measure(&mut || (self.run)(calls))
    }

    /// Of all the calls together.
    pub fn time_ns(&mut self, calls: u64) -> io::Result<f64> {
        self.run_within(calls, |run| {
            let start = Instant::now();
            run().map(|()| start.elapsed().as_nanos() as f64)
        })
    }
}

/// The time of a fixed sum that never enters the kernel. Its eight chains fill the core, so it slows down not only
/// with the clock but also when the core's other thread is busy, which is the usual noise in a virtual machine.
#[inline(never)]
pub fn control_ns() -> f64 {
    const STEPS: u64 = 3000;
    let start = Instant::now();
    let [mut a, mut b, mut c, mut d, mut e, mut f, mut g, mut h] = black_box([1u64; 8]);
    for step in 0..black_box(STEPS) {
        (a, b) = (a.wrapping_add(step).rotate_left(1), (b ^ step).rotate_left(3));
        (c, d) = (c.wrapping_sub(step).rotate_left(5), (d ^ a).wrapping_add(step));
        (e, f) = ((e ^ step).wrapping_add(b), f.wrapping_add(c) ^ step);
        (g, h) = (g.wrapping_sub(d) ^ step, (h ^ e).wrapping_sub(step));
    }
    black_box(a ^ b ^ c ^ d ^ e ^ f ^ g ^ h);
    start.elapsed().as_nanos() as f64
}

//! One line of the function_graph tracer's text, as the kernel, `perf ftrace` or `trace-cmd report` prints it.
//!
//! Every column is optional, and no header is needed: each is known by its shape.

const INDENT: usize = 2;
const LONGEST_NAME: usize = 512;
/// A task's name and number are never further into their column.
const LONGEST_TASK: usize = 40;
const POWERS_OF_TEN: [u64; 10] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];
const IS_IN_NAME: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0u8);
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$' | b':');
        byte += 1;
    }
    table
};

/// The columns before a line's function, as far as the trace has them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context<'a> {
    pub time_ns: Option<u64>,
    pub cpu: Option<u32>,
    pub task: Option<Task<'a>>,
    /// Known only with the latency flags.
    pub is_in_hard_interrupt: bool,
    pub duration_ns: Option<u64>,
    pub depth: usize,
}

/// The thread that a line is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task<'a> {
    pub name: &'a [u8],
    pub pid: u32,
}

/// What one line of a trace says. Names come without their module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line<'a> {
    Entry(Context<'a>, &'a [u8]),
    /// A call with no others inside it.
    Leaf(Context<'a>, &'a [u8]),
    Exit(Context<'a>, Option<&'a [u8]>),
    /// The next call on the CPU is an interrupt's handler.
    Interrupt(Context<'a>),
    Switch {
        cpu: u32,
        from: u32,
        to: u32,
    },
    Lost {
        cpu: Option<u32>,
        count: Option<u64>,
    },
    /// A header, a rule, a blank line, or a tracepoint.
    Aside,
}

#[derive(Clone, Copy)]
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take_while(&mut self, is_wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(self.0.iter().position(|byte| !is_wanted(*byte)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    /// Half of a trace is spaces, so they are taken eight at a time.
    #[inline(always)]
    fn blanks(&mut self) -> usize {
        let before = self.0.len();
        while let Some(word) = self.0.first_chunk() {
            let spaces = (u64::from_le_bytes(*word) ^ u64::from_le_bytes([b' '; 8])).trailing_zeros() as usize / 8;
            self.0 = &self.0[spaces..];
            if spaces < 8 {
                break;
            }
        }
        self.take_while(|byte| byte == b' ' || byte == b'\t');
        before - self.0.len()
    }

    #[inline(always)]
    fn exactly(&mut self, text: &[u8]) -> Option<()> {
        self.0 = self.0.strip_prefix(text)?;
        Some(())
    }

    #[inline(always)]
    fn word(&mut self, text: &[u8]) -> Option<()> {
        self.blanks();
        self.exactly(text)
    }

    /// Moves on only if `read` succeeds.
    #[inline(always)]
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Cursor<'a>) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        let value = read(&mut ahead)?;
        *self = ahead;
        Some(value)
    }

    /// The value of up to so many digits, and their count.
    #[inline(always)]
    fn digits(&mut self, most: usize) -> (u64, usize) {
        let (mut value, mut count) = (0, 0);
        while let Some(digit @ b'0'..=b'9') = self.0.get(count).filter(|_| count < most) {
            (value, count) = (10 * value + u64::from(digit - b'0'), count + 1);
        }
        self.0 = &self.0[count..];
        (value, count)
    }

    #[inline(always)]
    fn number(&mut self) -> Option<u64> {
        self.blanks();
        let (value, count) = self.digits(19);
        (count > 0).then_some(value)
    }

    /// In units of so many decimal places.
    #[inline(always)]
    fn decimal(&mut self, places: usize) -> Option<u64> {
        let units = self.number()?.checked_mul(POWERS_OF_TEN[places])?;
        let (fraction, count) = self.exactly(b".").map_or((0, 0), |()| self.digits(places));
        self.take_while(|byte| byte.is_ascii_digit());
        units.checked_add(fraction * POWERS_OF_TEN[places - count])
    }

    fn cpu(&mut self) -> Option<u32> {
        let cpu = self.number()?;
        self.exactly(b")")?;
        self.exactly(b" ");
        cpu.try_into().ok()
    }

    /// The task's name may hold anything, the mark too.
    fn task_before(&mut self, mark: u8) -> Option<Task<'a>> {
        let column = &self.0[..self.0.len().min(LONGEST_TASK)];
        let (end, task) = memchr::memchr_iter(mark, column).find_map(|end| Some((end, task(&column[..end])?)))?;
        self.0 = &self.0[end + 1..];
        Some(task)
    }

    fn task_column(&mut self) -> Option<Task<'a>> {
        let task = self.task_before(b'|')?;
        self.exactly(b" ");
        Some(task)
    }

    /// Whether they say that a hard interrupt is being served. Old kernels put no bar behind them.
    fn flags(&mut self) -> Option<bool> {
        self.blanks();
        let &[off, resched, kind, ref counts @ ..] = self.take_while(|byte| byte != b' ') else { return None };
        let is_hard = matches!(kind, b'Z' | b'z' | b'H' | b'h');
        let are_flags = matches!(off, b'.' | b'd' | b'D' | b'b' | b'X')
            && matches!(resched, b'.' | b'N' | b'n' | b'p' | b'L' | b'l' | b'B' | b'b')
            && (is_hard || matches!(kind, b'.' | b's'))
            && (1..=3).contains(&counts.len())
            && counts.iter().all(|count| *count == b'.' || count.is_ascii_hexdigit());
        self.exactly(b" | ");
        are_flags.then_some(is_hard)
    }

    /// A call's entry has the column, but no duration.
    #[inline(always)]
    fn duration_column(&mut self) -> Option<Option<u64>> {
        self.blanks();
        self.take_while(|byte| matches!(byte, b'+' | b'!' | b'#' | b'*' | b'@' | b'$'));
        let duration = self.attempt(|ahead| ahead.decimal(3).filter(|_| ahead.word(b"us").is_some()));
        self.word(b"|")?;
        self.exactly(b"  ");
        Some(duration)
    }

    fn function(&mut self) -> Option<&'a [u8]> {
        let name = self.take_while(|byte| IS_IN_NAME[usize::from(byte)]);
        self.attempt(|ahead| {
            ahead.exactly(b" [")?;
            ahead.take_while(|byte| byte != b']');
            ahead.exactly(b"]")
        });
        (1..=LONGEST_NAME).contains(&name.len()).then_some(name)
    }

    fn kernel_columns(&mut self) -> Context<'a> {
        let time_ns = self.attempt(|ahead| ahead.decimal(9).filter(|_| ahead.exactly(b" |  ").is_some()));
        // The latency tracers count from their start. Only the CPU's number tells that from a duration.
        let cpu = self.attempt(Cursor::cpu).or_else(|| {
            self.attempt(|ahead| ahead.number().and_then(|_| ahead.exactly(b" us |")).and_then(|()| ahead.cpu()))
        });
        let mut context = Context { time_ns, cpu, ..Context::default() };
        // Most traces have neither of the columns that come before the duration.
        let mut duration_ns = self.attempt(Cursor::duration_column);
        if duration_ns.is_none() {
            context.task = self.attempt(Cursor::task_column);
            context.is_in_hard_interrupt = self.attempt(Cursor::flags) == Some(true);
            duration_ns = self.attempt(Cursor::duration_column);
        }
        Context { duration_ns: duration_ns.flatten(), ..context }
    }

    /// `name-pid [cpu] flags seconds: event:`
    fn trace_cmd_columns(&mut self) -> Option<(Context<'a>, &'a [u8])> {
        let task = Some(self.task_before(b'[')?);
        let cpu = self.number()?.try_into().ok();
        self.exactly(b"]")?;
        let is_in_hard_interrupt = self.attempt(Cursor::flags) == Some(true);
        let time_ns = Some(self.decimal(9)?);
        self.exactly(b":")?;
        self.blanks();
        let event = self.take_while(|byte| byte != b':');
        self.exactly(b":")?;
        let duration_ns = self.attempt(Cursor::duration_column).flatten();
        Some((Context { time_ns, cpu, task, is_in_hard_interrupt, duration_ns, depth: 0 }, event))
    }

    fn call(mut self, mut context: Context<'a>) -> Option<Line<'a>> {
        context.depth = self.blanks() / INDENT;
        match self.0 {
            [b'}', rest @ ..] => {
                let mut comment = Cursor(rest);
                Some(Line::Exit(context, comment.word(b"/* ").and_then(|()| comment.function())))
            }
            [b'/', b'*', ..] => Some(Line::Aside),
            arrow if arrow.starts_with(b"==========>") => Some(Line::Interrupt(context)),
            arrow if arrow.starts_with(b"<==========") => Some(Line::Aside),
            _ => {
                let name = self.function()?;
                self.exactly(b"(")?;
                // Arguments can hold brackets and braces, and a comment with a return value or address may follow.
                self.0.iter().enumerate().filter(|(_, byte)| **byte == b')').find_map(|(at, _)| {
                    match &self.0[at + 1..] {
                        [b';', ..] => Some(Line::Leaf(context, name)),
                        [b' ', b'{', ..] => Some(Line::Entry(context, name)),
                        _ => None,
                    }
                })
            }
        }
    }

    fn switch(mut self) -> Option<Line<'a>> {
        let (cpu, arrow) = (self.cpu()?, memchr::memmem::find(self.0, b" => ")?);
        Some(Line::Switch { cpu, from: task(&self.0[..arrow])?.pid, to: task(&self.0[arrow + 4..])?.pid })
    }

    fn loss(mut self) -> Option<Line<'a>> {
        self.word(b"CPU:")?;
        let cpu = self.number()?.try_into().ok();
        self.word(b"[")?;
        self.exactly(b"LOST");
        Some(Line::Lost { cpu, count: self.number() })
    }
}

fn task(column: &[u8]) -> Option<Task<'_>> {
    let column = column.trim_ascii_end();
    let (name, digits) = column.split_at(column.iter().rposition(|byte| !byte.is_ascii_digit())? + 1);
    Some(Task { name: name.strip_suffix(b"-")?.trim_ascii_start(), pid: Cursor(digits).number()?.try_into().ok()? })
}

fn is_decoration(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    line.iter().all(|byte| *byte == b'-')
        || ["#", "(Overruns:", "cpus=", "version = ", "CPU "].iter().any(|start| line.starts_with(start.as_bytes()))
}

/// `None` if it is no line of such a trace.
pub fn parse(line: &[u8]) -> Option<Line<'_>> {
    let mut cursor = Cursor(line);
    let context = cursor.kernel_columns();
    let by_trace_cmd = || {
        let mut cursor = Cursor(line);
        let (context, event) = cursor.trace_cmd_columns()?;
        if event.starts_with(b"funcgraph_") { cursor.call(context) } else { Some(Line::Aside) }
    };
    // A duration's mark can be a `#` too, so headers come last.
    cursor
        .call(context)
        .or_else(by_trace_cmd)
        .or_else(|| Cursor(line).switch())
        .or_else(|| Cursor(line).loss())
        .or_else(|| is_decoration(line).then_some(Line::Aside))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_mix_of_columns_gives_the_same_call() {
        for columns in 0..32 {
            let has = |column: u32| columns >> column & 1 == 1;
            let parts = ["  384.000250 |  ", " 12) ", "  a|b c-1556   | ", " d.h2. | ", "# 1234.567 us |  "];
            let start: String = (0..5).filter(|column| has(*column)).map(|column| parts[column as usize]).collect();
            let context = Context {
                time_ns: has(0).then_some(384_000_250_000),
                cpu: has(1).then_some(12),
                task: has(2).then_some(Task { name: b"a|b c", pid: 1556 }),
                is_in_hard_interrupt: has(3),
                duration_ns: has(4).then_some(1_234_567),
                depth: 2,
            };
            for (body, due) in [
                ("f.isra.0();", Line::Leaf(context, b"f.isra.0")),
                ("f [ext4](); /* = -22 */", Line::Leaf(context, b"f")),
                ("f(a=0x1, b=(null), c={1}); /* <-g+0x1/0x9 ret=0x0 */", Line::Leaf(context, b"f")),
                ("f() { /* <-g+0x1/0x9 */", Line::Entry(context, b"f")),
                ("}", Line::Exit(context, None)),
                ("} /* f [ext4] = 0x0 */", Line::Exit(context, Some(b"f"))),
                ("/* sys_brk(brk: 0); */", Line::Aside),
            ] {
                let line = format!("{start}    {body}");
                assert_eq!(parse(line.as_bytes()), Some(due), "{line}");
            }
        }
    }

    #[test]
    fn the_other_lines_are_told_apart() {
        let on = |cpu| Context { cpu: Some(cpu), ..Context::default() };
        let by_trace_cmd = Context { time_ns: Some(7_500_000_000), task: Some(Task { name: b"dd", pid: 9 }), ..on(1) };
        for (line, due) in [
            (" 1)   a-b-19    =>   <idle>-0  ", Some(Line::Switch { cpu: 1, from: 19, to: 0 })),
            ("CPU:3 [LOST 77 EVENTS]", Some(Line::Lost { cpu: Some(3), count: Some(77) })),
            ("CPU:3 [LOST EVENTS]", Some(Line::Lost { cpu: Some(3), count: None })),
            ("CPU:3 [5 EVENTS DROPPED]", Some(Line::Lost { cpu: Some(3), count: Some(5) })),
            (" 0)   ==========> |", Some(Line::Interrupt(Context { depth: 1, ..on(0) }))),
            (" 0) $ 2000123 us |  }", Some(Line::Exit(Context { duration_ns: Some(2_000_123_000), ..on(0) }, None))),
            ("       12 us |   0)               |  f() {", Some(Line::Entry(on(0), b"f"))),
            (" 0)  d..1  0.5 us    |  f();", Some(Line::Leaf(Context { duration_ns: Some(500), ..on(0) }, b"f"))),
            ("  dd-9  [001]  7.5: funcgraph_entry:     |  f() {", Some(Line::Entry(by_trace_cmd, b"f"))),
            ("  dd-9  [001]  7.5: sched_switch: dd:9 [120] S ==> x:1", Some(Line::Aside)),
            ("# CPU  DURATION                  FUNCTION CALLS", Some(Line::Aside)),
            (" 0)   0.5 us    |  vfs_re", None),
            ("Dear reader,", None),
        ] {
            assert_eq!(parse(line.as_bytes()), due, "{line}");
        }
    }
}

//! What the kernel, a guest and the linker write: tables, ring records and ELF files.

use systoll_formats::kallsyms::Symbols;
use systoll_formats::{btf, tracepoint};
use systoll_linux::perf::{Layout, Record, Source, Stacks};
use systoll_rules::version::Version;
use systoll_trace::symbols::elf::Elf;
use systoll_trace::symbols::names;

/// Each of these passes over what is not its own, so all get the same bytes.
pub fn tables(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    assert!(btf::member_offset(input, "audit_entry", "rule").is_none_or(|offset| offset < 1 << 21));
    if let Some(symbols) = Symbols::parse(text.to_string()) {
        for name in text.split_ascii_whitespace().take(12) {
            let Some(code) = symbols.find(name) else { continue };
            assert_eq!(symbols.start_at(code.start), Some(code.start));
            assert!(symbols.name_at(code.start).is_some_and(|name| text.contains(name)));
        }
    }
    tracepoint::id(&text);
    tracepoint::field(&text, "id").and_then(|field| field.read(input));
    systoll_linux::process::listed_cpus(&text);
    assert!(!systoll_trace::journal::setting_in(&text).contains('\n'));
    let image = systoll_guest::image::Header(input.to_vec());
    let _ = (Version::in_auditctl(input), image.machine(), image.release());
    let (marks, answer) = systoll_guest::split_stream(input);
    assert!(marks.len() + answer.map_or(0, <[u8]>::len) <= input.len());
    ring_record(input);
}

/// Its kind, its sources and the high byte of its flags come first.
fn ring_record(input: &[u8]) {
    let &[kind, choice, flags, ref body @ ..] = input else { return };
    let timer = |stacks| Source::Timer { hertz: 99, stacks };
    let all = [
        timer(Stacks::Kernel),
        timer(Stacks::Whole { copied_bytes: 64, sees_kernel: true }),
        Source::SyscallTracepoint { id: 1 },
        Source::Tracepoint { id: 2 },
        Source::Probe { id: 3 },
    ];
    let sources = all.get(usize::from(choice)).map_or(all.to_vec(), |one| vec![*one]);
    let layout = Layout { events: (0..).zip(0..sources.len()).collect(), sources };
    if let Some(Record::Sample(sample)) = layout.parse(kind.into(), u16::from(flags) << 8, body) {
        let frames = sample.kernel_stack().chain(sample.user_stack()).count();
        assert!(8 * frames + sample.data.len() + sample.stack_copy.len() <= body.len());
    }
}

pub fn elf(input: &[u8]) {
    let Ok(elf) = Elf::parse(input, true) else { return };
    assert!(elf.functions.is_sorted_by_key(|function| function.address));
    for function in elf.functions.iter().take(16) {
        assert_eq!(elf.function_at(function.address).map(|found| found.address), Some(function.address));
        elf.offset_of(function.address).and_then(|offset| elf.address_of(offset));
        names::matching(std::slice::from_ref(function), &names::short_name(&function.symbol));
    }
}

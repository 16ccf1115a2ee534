//! What the names of kernel functions say.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use systoll_formats::kallsyms::plain_name;

const MOST_SPELLINGS: usize = 100_000;
const TOO_MANY: &str = "(other)";
const SYSCALL_PREFIXES: &str =
    "__x64_sys_ __ia32_sys_ __arm64_sys_ __s390x_sys_ __riscv_sys_ __se_sys_ __do_sys_ SyS_ SYSC_ sys_";
/// The first functions of an interrupt that can be traced. Since Linux 5.8, x86 prints no arrow for them.
const INTERRUPTS: &str = "irq_enter irq_enter_rcu irq_exit irq_exit_rcu __irq_exit_rcu do_IRQ common_interrupt \
    __common_interrupt gic_handle_irq do_interrupt_handler xen_evtchn_do_upcall __xen_pv_evtchn_do_upcall \
    timer_interrupt do_io_irq do_ext_irq";
/// They end an interrupt, and call something only to preempt the task.
const AFTER_INTERRUPTS: &str = "raw_irqentry_exit_cond_resched irqentry_exit_cond_resched";
const SCHEDULERS: &str = "schedule __schedule schedule_idle schedule_rtlock preempt_schedule_irq";
/// These stand for the scheduler where the trace does not go that deep.
const SLEEPERS: &str = "io_schedule schedule_timeout io_schedule_timeout schedule_hrtimeout_range \
    schedule_hrtimeout_range_clock do_nanosleep futex_wait_queue futex_wait_queue_me";
/// The scheduler's core cannot be traced, so these seem to be called by whatever entered it.
const SWITCHERS: &str = "finish_task_switch rcu_note_context_switch";
/// The same code under an old name and a new one.
const RENAMED: [(&str, &str); 7] = [
    ("generic_file_buffered_read", "filemap_read"),
    ("futex_wait_queue_me", "futex_wait_queue"),
    ("alloc_pages_nodemask", "alloc_pages"),
    ("alloc_pages_current", "alloc_pages"),
    ("mark_page_accessed", "folio_mark_accessed"),
    ("unlock_page", "folio_unlock"),
    ("pagecache_get_page", "filemap_get_folio"),
];

/// What a function's name says of the time that is spent in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    Plain,
    Interrupt,
    AfterInterrupt,
    Scheduler,
    Sleeper,
    Switcher,
}

fn kind_of(name: &str) -> FunctionKind {
    let is_handler = ["__sysvec_", "sysvec_", "fred_sysvec_"].iter().any(|start| name.starts_with(start))
        || (name.starts_with("smp_") && name.ends_with("_interrupt"));
    let lists = [
        (INTERRUPTS, FunctionKind::Interrupt),
        (AFTER_INTERRUPTS, FunctionKind::AfterInterrupt),
        (SCHEDULERS, FunctionKind::Scheduler),
        (SLEEPERS, FunctionKind::Sleeper),
        (SWITCHERS, FunctionKind::Switcher),
    ];
    let listed = lists.into_iter().find(|list| list.0.split(' ').any(|known| known == name));
    listed.map_or(if is_handler { FunctionKind::Interrupt } else { FunctionKind::Plain }, |list| list.1)
}

/// Equal for the spellings that kernel versions and architectures have for one function.
pub fn common_spelling(name: &str) -> String {
    if let Some(call) = SYSCALL_PREFIXES.split(' ').find_map(|prefix| name.strip_prefix(prefix)) {
        return format!("sys_{call}");
    }
    let name = name.strip_suffix("_noprof").unwrap_or(name).trim_start_matches('_');
    RENAMED.iter().find(|pair| pair.0 == name).map_or(name, |pair| pair.1).to_owned()
}

/// A function, by its position among the [`Names`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name(u32);

/// The names in a trace, interned. A compiler's copies of a function count as that function.
#[derive(Default)]
pub struct Names {
    by_spelling: FxHashMap<Box<[u8]>, Name>,
    known: Vec<(Arc<str>, FunctionKind)>,
}

impl Names {
    pub fn of(&mut self, spelling: &[u8]) -> Name {
        if let Some(name) = self.by_spelling.get(spelling) {
            return *name;
        } else if self.by_spelling.len() >= MOST_SPELLINGS && spelling != TOO_MANY.as_bytes() {
            return self.of(TOO_MANY.as_bytes());
        }
        let text = String::from_utf8_lossy(spelling);
        let name = match plain_name(&text) {
            plain if plain.len() < text.len() => self.of(plain.as_bytes()),
            plain => {
                self.known.push((plain.into(), kind_of(plain)));
                Name(self.known.len() as u32 - 1)
            }
        };
        self.by_spelling.insert(spelling.into(), name);
        name
    }

    pub fn text(&self, name: Name) -> &Arc<str> {
        &self.known[name.0 as usize].0
    }

    pub fn kind(&self, name: Name) -> FunctionKind {
        self.known[name.0 as usize].1
    }
}

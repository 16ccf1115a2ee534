//! From a kernel stack to what its time was spent on. It goes by the names of functions.

use serde::{Deserialize, Serialize};
use systoll_text::worded;

/// What a thread's time was spent on, or what it waited for, by the functions on its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    EntryExit,
    AuditWalk,
    AuditFixed,
    AuditLogging,
    AuditBacklog,
    Seccomp,
    Lsm,
    Tracing,
    Fanotify,
    Call,
    OtherKernel,
    /// Its symbols are hidden.
    UnknownKernel,
    User,
    /// CPU time that gave no samples, as that of tasks which end before a timer fires.
    Unsampled,
    RunQueue,
    Io,
    Lock,
    Sleep,
    Poll,
    OtherWait,
}

worded! {
    /// Something on the syscall path that could be switched off or made cheaper.
    Subsystem { Audit = "audit", Fanotify = "fanotify", Lsm = "lsm", Seccomp = "seccomp", Tracing = "tracing" }
}

impl Part {
    pub const AUDIT: [Part; 4] = [Part::AuditWalk, Part::AuditFixed, Part::AuditLogging, Part::AuditBacklog];

    pub fn title(self) -> &'static str {
        match self {
            Part::EntryExit => "entry and exit, with mitigations",
            Part::AuditWalk => "audit: walking the rules",
            Part::AuditFixed => "audit: fixed work",
            Part::AuditLogging => "audit: writing records",
            Part::AuditBacklog => "audit: waiting for the backlog",
            Part::Seccomp => "seccomp",
            Part::Lsm => "security modules",
            Part::Tracing => "tracing and BPF hooks",
            Part::Fanotify => "fanotify and inotify",
            Part::Call => "the call itself",
            Part::OtherKernel => "interrupts, faults and scheduling",
            Part::UnknownKernel => "the kernel, unnamed",
            Part::User => "user space",
            Part::Unsampled => "unsampled, as in short-lived tasks",
            Part::RunQueue => "waiting for a CPU",
            Part::Io => "waiting for storage",
            Part::Lock => "waiting for a lock or a condition",
            Part::Sleep => "sleeping",
            Part::Poll => "waiting for a socket or a pipe",
            Part::OtherWait => "waiting for something else",
        }
    }

    /// Whether it is spent off the CPU.
    pub fn is_wait(self) -> bool {
        self == Part::AuditBacklog || self >= Part::RunQueue
    }

    pub fn toll(self) -> Option<Subsystem> {
        match self {
            Part::Seccomp => Some(Subsystem::Seccomp),
            Part::Lsm => Some(Subsystem::Lsm),
            Part::Tracing => Some(Subsystem::Tracing),
            Part::Fanotify => Some(Subsystem::Fanotify),
            _ => Part::AUDIT.contains(&self).then_some(Subsystem::Audit),
        }
    }
}

/// How names start. The first part with a function anywhere on the stack has it, so that a seccomp filter is not
/// taken for a BPF hook, nor a record that a security module writes for that module.
const HOOKS: [(Part, &str); 7] = [
    (Part::AuditLogging, "audit_log kauditd_"),
    (
        Part::AuditWalk,
        "audit_filter_syscall audit_filter_rules audit_filter_inode audit_filter_uring __audit_filter_op \
                       audit_filter_candidates audit_walk_rules list_may_log",
    ),
    (Part::AuditFixed, "__audit_ audit_ auditd_ auditsc_ unroll_tree_refs syscall_enter_audit fastpath_"),
    (Part::Seccomp, "__secure_computing __seccomp_ seccomp_ populate_seccomp_data"),
    (Part::Fanotify, "fsnotify __fsnotify fanotify_ inotify_handle"),
    (Part::Lsm, "security_ selinux_ apparmor_ smack_ bpf_lsm_ ima_ tomoyo_"),
    (
        Part::Tracing,
        // Most functions that start with `uprobe_` run at every mmap or fork, probed or not.
        "perf_trace_ perf_syscall_ perf_tp_event __traceiter_ trace_event_ trace_call_bpf bpf_trace_run \
         __bpf_trace_ ftrace_ function_trace_call function_graph_enter fprobe_ rethook_ kprobe_ kretprobe_ \
         optimized_callback ptrace_notify ptrace_stop \
         uprobe_notify_resume uprobe_handle_trampoline uprobe_dispatcher uretprobe_dispatcher handle_swbp \
         __x64_sys_uprobe __x64_sys_uretprobe __do_sys_uprobe __do_sys_uretprobe \
         asm_exc_int3 exc_int3 asm_exc_debug exc_debug noist_exc_debug fred_exc_debug \
         el0_dbg el1_dbg el0_brk64 el1_brk64 el0_softstp el1_softstp el0_breakpt",
    ),
];
/// These stay on the stack while the function that they trace does its own work.
const TRAMPOLINES: &str = "bpf_trampoline return_to_handler";
const BPF_PROGRAMS: &str = "bpf_prog_ __bpf_prog_ __bpf_tramp_";
/// Whatever is called from these interrupted the code below them.
const INTERRUPTS: &str = "asm_sysvec_ sysvec_ asm_common_interrupt common_interrupt fred_extint fred_sysvec_ \
    el1h_64_irq el1h_64_fiq el0t_64_irq el0t_64_fiq el0t_32_irq el1_irq el0_irq el1_interrupt el0_interrupt \
    do_IRQ do_ext_irq do_io_irq timer_interrupt";
const SYSCALL_ENTRIES: &str = "entry_SYSCALL entry_SYSENTER entry_SYSRET entry_INT80 asm_int80 do_int80 int80_ fred_int80 \
    do_syscall_64 do_fast_syscall_32 __do_fast_syscall_32 do_SYSENTER syscall_return_via el0_svc do_el0_svc \
    system_call __do_syscall";
/// Where no syscall is on the stack, user space has faulted.
const FAULTS: &str = "asm_exc_ exc_ fred_hwexc el0_da el0_ia el0_fp el0_sve el0_sme el0_sys el0_undef";
/// Besides the syscalls' entries, what runs on the way in and out. Under FRED and on arm64, faults come the same way.
const ON_THE_WAY: &str = "x64_sys_call ia32_sys_call syscall_ enter_from_user exit_to_user arch_exit_to_user \
    fpregs_ switch_fpu_return amd_clear_divider clear_bhb_loop entry_ibpb write_ibpb entry_untrain_ret __rseq_ rseq_ \
    asm_fred_entrypoint_user asm_fred_exit_user fred_entry_from_user \
    vectors tramp_vectors tramp_exit __bp_harden_el1_vectors el0t_64_sync el0t_32_sync el0_sync invoke_syscall \
    arm64_enter_from_user arm64_exit_to_user arm64_syscall_ asm_exit_to_user fp_user_discard mte_check_tfsr ret_to_user";
/// What they call is work that was put off until the return to user space.
const DETOURS: &str = "syscall_exit syscall_trace_ exit_to_user arm64_exit_to_user do_notify_resume";
/// Mitigations that any function may pass through.
const THUNKS: &str = "srso_ __x86_return_thunk __x86_indirect_ retbleed_ its_return_thunk __indirect_thunk";

/// The first with a function anywhere on a blocked thread's stack has it. `/proc` leaves the scheduler's own functions
/// out of a stack, so their callers are here too.
const WAITS: [(Part, &str); 5] = [
    (Part::AuditBacklog, "audit_log_start"),
    (
        Part::Lock,
        "futex_ __futex_ do_futex do_semtimedop __do_semtimedop __mutex_lock mutex_lock rwsem_down percpu_rwsem_wait \
         rt_mutex_ __down down_ fcntl_setlk locks_lock_ flock_lock_",
    ),
    (
        Part::Io,
        "io_schedule folio_wait wait_on_page __lock_page __folio_lock __wait_on_buffer __lock_buffer submit_bio blk_ \
         rq_qos_wait jbd2_ xlog_ xfs_buf_ btrfs_ balance_dirty_pages vfs_fsync do_fsync ksys_sync iomap_dio_ __iomap_dio_ \
         read_events io_cqring_wait rpc_wait nfs_ request_wait_answer swap_read",
    ),
    (Part::Sleep, "hrtimer_nanosleep do_nanosleep sigsuspend do_sigtimedwait __do_sys_pause __ia32_sys_pause"),
    (
        Part::Poll,
        "ep_poll do_epoll_wait do_sys_poll do_poll do_select core_sys_select sk_wait_data sk_stream_wait_ sock_ unix_ tcp_ \
         inet_ __skb_wait_ pipe_ anon_pipe_ n_tty_ eventfd_read timerfd_read signalfd_ inotify_read do_msgrcv wq_sleep",
    ),
];

fn is_one_of(function: &str, starts: &str) -> bool {
    starts.split_whitespace().any(|start| function.starts_with(start))
}

fn is_program_on_trampoline(frames: &[&str]) -> bool {
    is_one_of(frames[0], BPF_PROGRAMS) && is_one_of(frames[1], TRAMPOLINES)
}

/// `stack` is innermost first, and empty in user space.
pub fn classify(stack: &[&str]) -> Part {
    let Some(innermost) = stack.first() else { return Part::User };
    let has = |starts: &str| stack.iter().any(|function| is_one_of(function, starts));
    if has(INTERRUPTS) {
        return Part::OtherKernel;
    }
    match HOOKS.iter().find(|(_, starts)| has(starts)) {
        Some((part, _)) => *part,
        None if is_one_of(innermost, TRAMPOLINES) || stack.windows(2).any(is_program_on_trampoline) => Part::Tracing,
        None if has(FAULTS) && !has(SYSCALL_ENTRIES) => Part::OtherKernel,
        None if [SYSCALL_ENTRIES, ON_THE_WAY].iter().any(|starts| is_one_of(innermost, starts)) => Part::EntryExit,
        None if !has(SYSCALL_ENTRIES) && !is_one_of(innermost, THUNKS) => Part::OtherKernel,
        // A call may end by jumping to a function, and then is no longer on the stack. So whatever is not known is the call's.
        None if is_one_of(innermost, THUNKS) => Part::EntryExit,
        None if has(DETOURS) => Part::OtherKernel,
        None => Part::Call,
    }
}

/// Of a thread that has blocked.
pub fn classify_wait(stack: &[&str]) -> Part {
    let is_it = |(_, starts): &&(Part, &str)| stack.iter().any(|function| is_one_of(function, starts));
    WAITS.iter().find(is_it).map_or(Part::OtherWait, |wait| wait.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_telling_function_on_the_stack_decides() {
        for (stack, part) in [
            ("do_syscall_64", Part::EntryExit),
            ("srso_alias_safe_ret __x64_sys_getpid", Part::EntryExit),
            ("__task_pid_nr_ns __x64_sys_getpid", Part::Call),
            ("groups_search audit_filter_rules __audit_filter_op __audit_syscall_exit", Part::AuditWalk),
            ("srso_alias_safe_ret audit_filter_rules", Part::AuditWalk),
            ("kfree audit_reset_context syscall_exit_work", Part::AuditFixed),
            ("audit_filter audit_log_start common_lsm_audit security_file_open", Part::AuditLogging),
            ("bpf_prog_0_filter __seccomp_filter syscall_trace_enter", Part::Seccomp),
            ("bpf_trampoline_64 bpf_lsm_file_open security_file_open", Part::Lsm),
            ("fanotify_handle_event fsnotify security_file_permission vfs_read", Part::Fanotify),
            ("memcpy perf_trace_sys_enter syscall_trace_enter", Part::Tracing),
            ("htab_map_lookup_elem bpf_prog_1_on_exit bpf_trampoline_64 vfs_read", Part::Tracing),
            ("shmem_file_read_iter vfs_read bpf_trampoline_64 ksys_read", Part::Call),
            ("handle_softirqs asm_sysvec_apic_timer_interrupt audit_filter_rules", Part::OtherKernel),
            ("schedule exit_to_user_mode_loop", Part::OtherKernel),
        ] {
            let stack: Vec<&str> =
                stack.split(' ').chain(["do_syscall_64", "entry_SYSCALL_64_after_hwframe"]).collect();
            assert_eq!(classify(&stack), part, "{stack:?}");
        }
        assert_eq!([classify(&[]), classify(&["clear_page", "asm_exc_page_fault"])], [Part::User, Part::OtherKernel]);
    }

    #[test]
    fn a_wait_goes_by_its_nearest_cause() {
        for (stack, part) in [
            ("schedule_timeout audit_log_start audit_log_exit __audit_syscall_exit", Part::AuditBacklog),
            ("futex_wait_queue futex_wait do_futex", Part::Lock),
            ("rwsem_down_write_slowpath down_write ext4_buffered_write_iter", Part::Lock),
            ("io_schedule folio_wait_bit_common filemap_fault", Part::Io),
            ("jbd2_log_wait_commit ext4_sync_file do_fsync", Part::Io),
            ("do_nanosleep hrtimer_nanosleep common_nsleep", Part::Sleep),
            ("schedule_hrtimeout_range ep_poll do_epoll_wait", Part::Poll),
            ("wait_woken sk_wait_data tcp_recvmsg", Part::Poll),
            ("do_wait kernel_wait4", Part::OtherWait),
        ] {
            assert_eq!(classify_wait(&Vec::from_iter(stack.split(' '))), part, "{stack}");
        }
    }

    #[test]
    fn every_way_into_the_kernel_is_known() {
        const FRED: &str = "fred_entry_from_user asm_fred_entrypoint_user";
        const ARM: &str = "el0t_64_sync_handler el0t_64_sync";
        for (inner, outer, part) in [
            ("", FRED, Part::EntryExit),
            ("asm_fred_exit_user", "", Part::EntryExit),
            ("__task_pid_nr_ns __x64_sys_getpid do_syscall_64", FRED, Part::Call),
            ("handle_mm_fault exc_page_fault", FRED, Part::OtherKernel),
            ("handle_softirqs fred_extint asm_fred_entrypoint_kernel vfs_read do_syscall_64", FRED, Part::OtherKernel),
            ("", ARM, Part::EntryExit),
            ("tramp_exit", "", Part::EntryExit),
            ("fp_user_discard el0_svc", ARM, Part::EntryExit),
            ("__arm64_sys_getpid invoke_syscall el0_svc_common do_el0_svc el0_svc", ARM, Part::Call),
            ("audit_filter_rules __audit_syscall_exit syscall_trace_exit el0_svc", ARM, Part::AuditWalk),
            ("schedule do_notify_resume el0_svc", ARM, Part::OtherKernel),
            ("handle_mm_fault do_mem_abort el0_da", ARM, Part::OtherKernel),
            ("gic_handle_irq el1_irq vfs_read el0_svc", "el0_sync", Part::OtherKernel),
            ("up_read uprobe_notify_resume do_notify_resume el0_dbg", ARM, Part::Tracing),
            ("irqentry_exit_to_user_mode", "asm_exc_int3", Part::Tracing),
            ("find_vma uprobe_notify_resume exit_to_user_mode_loop", FRED, Part::Tracing),
            ("__x64_sys_uretprobe do_syscall_64", FRED, Part::Tracing),
            ("uprobe_mmap mmap_region do_syscall_64", FRED, Part::Call),
        ] {
            let stack: Vec<&str> = inner.split_whitespace().chain(outer.split_whitespace()).collect();
            assert_eq!(classify(&stack), part, "{stack:?}");
        }
    }
}

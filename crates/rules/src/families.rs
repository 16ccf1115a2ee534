//! Calls that do one job, with their arguments, and the calls that take the place of those that an ABI lacks.
//!
//! The arguments are those of `include/linux/syscalls.h`, as far as a rule can test them.

use std::sync::LazyLock;

use crate::abi::Abi;

/// `*` marks an address. A call with `+` is a way around the others, but is not named for that job, or not only.
#[rustfmt::skip]
const FAMILIES: [&str; 52] = [
    "open(*path,flags,mode) openat(dir,*path,flags,mode) openat2(dir,*path,*how,size) +creat(*path,mode) \
     +open_by_handle_at(dir,*handle,flags)",
    "truncate(*path,length) ftruncate(fd,length) truncate64(*path) ftruncate64(fd)",
    "chmod(*path,mode) fchmod(fd,mode) fchmodat(dir,*path,mode) fchmodat2(dir,*path,mode,flags)",
    "chown(*path,uid,gid) lchown(*path,uid,gid) fchown(fd,uid,gid) fchownat(dir,*path,uid,gid) chown32(*path,uid,gid) \
     lchown32(*path,uid,gid) fchown32(fd,uid,gid)",
    "setxattr(*path,*name,*value,size) lsetxattr(*path,*name,*value,size) fsetxattr(fd,*name,*value,size) \
     setxattrat(dir,*path,flags,*name)",
    "removexattr(*path,*name) lremovexattr(*path,*name) fremovexattr(fd,*name) removexattrat(dir,*path,flags,*name)",
    "getxattr(*path,*name,*value,size) lgetxattr(*path,*name,*value,size) fgetxattr(fd,*name,*value,size) \
     getxattrat(dir,*path,flags,*name)",
    "listxattr(*path,*list,size) llistxattr(*path,*list,size) flistxattr(fd,*list,size) listxattrat(dir,*path,flags,*list)",
    "rename(*path,*new) renameat(dir,*path,newdir,*new) renameat2(dir,*path,newdir,*new)",
    "unlink(*path) unlinkat(dir,*path,flags)",
    "rmdir(*path) +unlinkat(dir,*path,flags)",
    "mkdir(*path,mode) mkdirat(dir,*path,mode)",
    "mknod(*path,mode,device) mknodat(dir,*path,mode,device)",
    "link(*path,*new) linkat(dir,*path,newdir,*new)",
    "symlink(*path,*new) symlinkat(*path,newdir,*new)",
    "readlink(*path,*text,size) readlinkat(dir,*path,*text,size)",
    "access(*path,mode) faccessat(dir,*path,mode) faccessat2(dir,*path,mode,flags)",
    "stat(*path,*stat) lstat(*path,*stat) newfstatat(dir,*path,*stat,flags) statx(dir,*path,flags,mask) \
     stat64(*path,*stat) lstat64(*path,*stat) fstatat64(dir,*path,*stat,flags)",
    "utime(*path,*times) utimes(*path,*times) futimesat(dir,*path,*times) utimensat(dir,*path,*times,flags) \
     utimensat_time64(dir,*path,*times,flags)",
    "chdir(*path) fchdir(fd)",
    "execve(*path,*argv,*envp) execveat(dir,*path,*argv,*envp)",
    "fork() vfork() clone() clone3(*args,size)",
    "kill(pid,signal) +tkill(tid,signal) +tgkill(pid,tid,signal) +rt_sigqueueinfo(pid,signal,*info) \
     +rt_tgsigqueueinfo(pid,tid,signal,*info) +pidfd_send_signal(fd,signal,*info,flags)",
    "setuid(id) setreuid(real,id) setresuid(real,id,saved) setuid32(id) setreuid32(real,id) setresuid32(real,id,saved)",
    "setgid(id) setregid(real,id) setresgid(real,id,saved) setgid32(id) setregid32(real,id) setresgid32(real,id,saved)",
    "setgroups(count,*list) setgroups32(count,*list)",
    "mount(*source,*path,*type,flags) move_mount(dir,*source,newdir,*path) fsmount(fd,how,attributes) \
     +mount_setattr(dir,*path,how,*attributes)",
    "umount(*path) umount2(*path,flags)",
    "init_module(*image,size,*options) finit_module(fd,*options,flags)",
    "kexec_load(entry,count,*segments,flags) kexec_file_load(fd,initrd,size,*options)",
    // Either of the last two steps the clock with ADJ_SETOFFSET.
    "settimeofday(*time,*zone) stime(*time) clock_settime(clock,*time) clock_settime64(clock,*time) adjtimex(*timex) \
     clock_adjtime(clock,*timex) clock_adjtime64(clock,*timex)",
    "mprotect(*start,length,protection) pkey_mprotect(*start,length,protection,key)",
    "accept(fd,*address,*length) accept4(fd,*address,*length,flags)",
    "quotactl(command,*path,id,*data) quotactl_fd(fd,command,id,*data)",
    "connect(fd,*address,length)", "bind(fd,*address,length)", "sendto(fd,*data,length,flags)",
    "sendmsg(fd,*message,flags)", "recvfrom(fd,*data,length,flags)", "recvmsg(fd,*message,flags)",
    "read(fd,*data,length)", "write(fd,*data,length)", "delete_module(*name,flags)", "sethostname(*name,length)",
    "setdomainname(*name,length)", "chroot(*path) fchroot(fd)", "pivot_root(*path,*old)", "swapon(*path,flags)", "swapoff(*path)",
    "bpf(command,*attributes,size)", "memfd_create(*name,flags)", "capset(*header,*data)",
];

/// Where an ABI has `socketcall`, its first argument chooses among these, from 1 on.
const SOCKET_CALLS: &str = "socket bind connect listen accept getsockname getpeername socketpair send recv sendto \
    recvfrom shutdown setsockopt getsockopt sendmsg recvmsg accept4 recvmmsg sendmmsg";

/// What the C library calls where the ABI lacks the first of a pair.
const SUCCESSORS: &str = "open:openat creat:openat chmod:fchmodat chown:fchownat lchown:fchownat chown32:chown \
    lchown32:lchown fchown32:fchown rename:renameat unlink:unlinkat rmdir:unlinkat mkdir:mkdirat mknod:mknodat \
    link:linkat symlink:symlinkat readlink:readlinkat access:faccessat stat:newfstatat lstat:newfstatat stat64:stat \
    lstat64:lstat fstat64:fstat fstatat64:newfstatat newfstatat:fstatat64 truncate64:truncate ftruncate64:ftruncate \
    utime:utimensat utimes:utimensat futimesat:utimensat fork:clone vfork:clone stime:clock_settime \
    clock_settime64:clock_settime clock_adjtime64:clock_adjtime umount:umount2 accept:accept4 setuid32:setuid \
    setreuid32:setreuid setresuid32:setresuid setgid32:setgid setregid32:setregid setresgid32:setresgid pipe:pipe2 \
    dup2:dup3 poll:ppoll select:pselect6 epoll_create:epoll_create1 epoll_wait:epoll_pwait eventfd:eventfd2 \
    signalfd:signalfd4 inotify_init:inotify_init1 getdents:getdents64 getpgrp:getpgid alarm:setitimer mmap2:mmap \
    mmap:mmap2 waitpid:wait4 signal:rt_sigaction oldstat:stat oldlstat:lstat oldfstat:fstat";

/// The arguments by which a successor that does several jobs does that of the call: the call, the place, and the value.
const JOBS_BY_ARGUMENT: [(&str, usize, u32); 3] = [("unlink", 2, 0), ("rmdir", 2, 0x200), ("creat", 2, 0o1101)];

/// Calls that are about x86 itself or that no kernel has any more, so that no other call has their job.
pub(crate) const WITHOUT_SUCCESSOR: &str = "iopl ioperm modify_ldt arch_prctl vm86 vm86old set_thread_area get_thread_area \
    uretprobe uprobe uselib ustat sysfs _sysctl create_module get_kernel_syms query_module getpmsg putpmsg afs_syscall \
    tuxcall security vserver epoll_ctl_old epoll_wait_old break stty gtty ftime prof lock mpx ulimit profil idle";

/// One of the calls that do the same job, with the names of its arguments.
pub struct Member {
    pub name: &'static str,
    /// Whether a rule that lists it is taken to be about the family's job.
    pub stands_for_job: bool,
    arguments: Vec<&'static str>,
}

pub fn families() -> &'static [Vec<Member>] {
    static PARSED: LazyLock<Vec<Vec<Member>>> = LazyLock::new(|| {
        let member = |text: &'static str| {
            let (name, arguments) = text.trim_end_matches(')').split_once('(').unwrap_or((text, ""));
            let arguments = arguments.split_terminator(',').collect();
            Member { name: name.trim_start_matches('+'), stands_for_job: !name.starts_with('+'), arguments }
        };
        FAMILIES.iter().map(|family| family.split_whitespace().map(member).collect()).collect()
    });
    &PARSED
}

impl Member {
    pub fn named(name: &str) -> Option<&'static Member> {
        families().iter().flatten().find(|member| member.name == name)
    }

    /// What an argument points to, if it is an address.
    pub(crate) fn pointee(&self, argument: usize) -> Option<&'static str> {
        self.arguments.get(argument)?.strip_prefix('*')
    }

    /// Where the other call has each of these arguments, if it has them all.
    pub(crate) fn places_in(&self, other: &Member, arguments: &[usize]) -> Option<Vec<usize>> {
        let place = |own: &usize| other.arguments.iter().position(|name| Some(name) == self.arguments.get(*own));
        arguments.iter().map(place).collect()
    }
}

/// socketcall's first argument for this call.
pub(crate) fn socketcall_selector(name: &str) -> Option<u32> {
    (1..).zip(SOCKET_CALLS.split_whitespace()).find(|(_, call)| *call == name).map(|(selector, _)| selector)
}

/// The call that does the job on an ABI which lacks this one.
pub(crate) fn successor(abi: Abi, name: &str) -> Option<&'static str> {
    let next = |name: &str| SUCCESSORS.split_whitespace().find_map(|pair| pair.strip_prefix(name)?.strip_prefix(':'));
    std::iter::successors(next(name), |name| next(name)).take(3).find(|name| abi.call_number(name).is_some())
}

/// The place and the value of the argument with which its successor does the job of this call and no other.
pub(crate) fn job_argument(name: &str) -> Option<(usize, u32)> {
    JOBS_BY_ARGUMENT.iter().find(|row| row.0 == name).map(|row| (row.1, row.2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_name_is_a_call_somewhere() {
        let others = SUCCESSORS.split([' ', ':']).chain(WITHOUT_SUCCESSOR.split_whitespace());
        for name in families().iter().flatten().map(|member| member.name).chain(others) {
            assert!(Abi::ALL.iter().any(|abi| abi.call_number(name).is_some()), "{name}");
        }
        assert_eq!(socketcall_selector("bind"), Some(crate::calls::SYS_BIND));
    }

    #[test]
    fn every_call_that_came_with_the_shared_numbers_has_its_release() {
        for member in families().iter().flatten() {
            let is_new = Abi::I386.call_number(member.name).is_some_and(|nr| nr > 402);
            let old = crate::target::Target { kernel: "5.0".parse().ok(), ..Default::default() };
            assert!(!(is_new && old.known_kernel().has_call(Abi::I386, member.name)), "{}", member.name);
        }
    }
}

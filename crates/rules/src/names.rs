//! The names that a rule may use in place of a number.

use crate::abi::Abi;
use crate::version::Version;

/// Knows every name, also those that only the kernel and the journal have so far.
pub(crate) const ANY_RELEASE: Version = Version(u16::MAX, 0, 0);

/// Error numbers from 1 on; `-` marks a gap.
const ERRORS: &str = "EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT ENOTBLK EBUSY \
    EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG ENOSPC ESPIPE EROFS EMLINK \
    EPIPE EDOM ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY ELOOP - ENOMSG EIDRM ECHRNG EL2NSYNC \
    EL3HLT EL3RST ELNRNG EUNATCH ENOCSI EL2HLT EBADE EBADR EXFULL ENOANO EBADRQC EBADSLT - EBFONT ENOSTR \
    ENODATA ETIME ENOSR ENONET ENOPKG EREMOTE ENOLINK EADV ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG \
    EOVERFLOW ENOTUNIQ EBADFD EREMCHG ELIBACC ELIBBAD ELIBSCN ELIBMAX ELIBEXEC EILSEQ ERESTART ESTRPIPE \
    EUSERS ENOTSOCK EDESTADDRREQ EMSGSIZE EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP \
    EPFNOSUPPORT EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH ENETRESET ECONNABORTED ECONNRESET \
    ENOBUFS EISCONN ENOTCONN ESHUTDOWN ETOOMANYREFS ETIMEDOUT ECONNREFUSED EHOSTDOWN EHOSTUNREACH EALREADY \
    EINPROGRESS ESTALE EUCLEAN ENOTNAM ENAVAIL EISNAM EREMOTEIO EDQUOT ENOMEDIUM EMEDIUMTYPE ECANCELED ENOKEY \
    EKEYEXPIRED EKEYREVOKED EKEYREJECTED EOWNERDEAD ENOTRECOVERABLE ERFKILL EHWPOISON";

/// Runs of record types: the first number, then the names in order.
#[rustfmt::skip]
const RECORD_TYPES: &[(u32, &str)] = &[
    (1005, "USER LOGIN"),
    (1100, "USER_AUTH USER_ACCT USER_MGMT CRED_ACQ CRED_DISP USER_START USER_END USER_AVC USER_CHAUTHTOK USER_ERR \
        CRED_REFR USYS_CONFIG USER_LOGIN USER_LOGOUT ADD_USER DEL_USER ADD_GROUP DEL_GROUP DAC_CHECK CHGRP_ID \
        TEST TRUSTED_APP USER_SELINUX_ERR USER_CMD USER_TTY CHUSER_ID GRP_AUTH SYSTEM_BOOT SYSTEM_SHUTDOWN \
        SYSTEM_RUNLEVEL SERVICE_START SERVICE_STOP GRP_MGMT GRP_CHAUTHTOK MAC_CHECK ACCT_LOCK ACCT_UNLOCK \
        USER_DEVICE SOFTWARE_UPDATE"),
    (1200, "DAEMON_START DAEMON_END DAEMON_ABORT DAEMON_CONFIG"),
    (1205, "DAEMON_ROTATE DAEMON_RESUME DAEMON_ACCEPT DAEMON_CLOSE DAEMON_ERR"),
    (1300, "SYSCALL"),
    (1302, "PATH IPC SOCKETCALL CONFIG_CHANGE SOCKADDR CWD"),
    (1309, "EXECVE"),
    (1311, "IPC_SET_PERM MQ_OPEN MQ_SENDRECV MQ_NOTIFY MQ_GETSETATTR KERNEL_OTHER FD_PAIR OBJ_PID TTY EOE BPRM_FCAPS \
        CAPSET MMAP NETFILTER_PKT NETFILTER_CFG SECCOMP PROCTITLE FEATURE_CHANGE REPLACE"),
    (1330, "KERN_MODULE FANOTIFY TIME_INJOFFSET TIME_ADJNTPVAL BPF EVENT_LISTENER URINGOP OPENAT2 DM_CTRL DM_EVENT"),
    (1400, "AVC SELINUX_ERR AVC_PATH MAC_POLICY_LOAD MAC_STATUS MAC_CONFIG_CHANGE MAC_UNLBL_ALLOW MAC_CIPSOV4_ADD \
        MAC_CIPSOV4_DEL MAC_MAP_ADD MAC_MAP_DEL MAC_IPSEC_ADDSA MAC_IPSEC_DELSA MAC_IPSEC_ADDSPD MAC_IPSEC_DELSPD \
        MAC_IPSEC_EVENT MAC_UNLBL_STCADD MAC_UNLBL_STCDEL MAC_CALIPSO_ADD MAC_CALIPSO_DEL \
        IPE_ACCESS IPE_CONFIG_CHANGE IPE_POLICY_LOAD LANDLOCK_ACCESS LANDLOCK_DOMAIN MAC_TASK_CONTEXTS MAC_OBJ_CONTEXTS"),
    (1500, "APPARMOR APPARMOR_AUDIT APPARMOR_ALLOWED APPARMOR_DENIED APPARMOR_HINT APPARMOR_STATUS APPARMOR_ERROR \
        APPARMOR_KILL"),
    (1700, "ANOM_PROMISCUOUS ANOM_ABEND ANOM_LINK ANOM_CREAT"),
    (1800, "INTEGRITY_DATA INTEGRITY_METADATA INTEGRITY_STATUS INTEGRITY_HASH INTEGRITY_PCR INTEGRITY_RULE \
        INTEGRITY_EVM_XATTR INTEGRITY_POLICY_RULE INTEGRITY_USERSPACE"),
    (2000, "KERNEL"),
    (2100, "ANOM_LOGIN_FAILURES ANOM_LOGIN_TIME ANOM_LOGIN_SESSIONS ANOM_LOGIN_ACCT ANOM_LOGIN_LOCATION ANOM_MAX_DAC \
        ANOM_MAX_MAC ANOM_AMTU_FAIL ANOM_RBAC_FAIL ANOM_RBAC_INTEGRITY_FAIL ANOM_CRYPTO_FAIL ANOM_ACCESS_FS \
        ANOM_EXEC ANOM_MK_EXEC ANOM_ADD_ACCT ANOM_DEL_ACCT ANOM_MOD_ACCT ANOM_ROOT_TRANS ANOM_LOGIN_SERVICE \
        ANOM_LOGIN_ROOT ANOM_ORIGIN_FAILURES ANOM_SESSION"),
    (2200, "RESP_ANOMALY RESP_ALERT RESP_KILL_PROC RESP_TERM_ACCESS RESP_ACCT_REMOTE RESP_ACCT_LOCK_TIMED \
        RESP_ACCT_UNLOCK_TIMED RESP_ACCT_LOCK RESP_TERM_LOCK RESP_SEBOOL RESP_EXEC RESP_SINGLE RESP_HALT \
        RESP_ORIGIN_BLOCK RESP_ORIGIN_BLOCK_TIMED RESP_ORIGIN_UNBLOCK_TIMED"),
    (2300, "USER_ROLE_CHANGE ROLE_ASSIGN ROLE_REMOVE LABEL_OVERRIDE LABEL_LEVEL_CHANGE USER_LABELED_EXPORT \
        USER_UNLABELED_EXPORT DEV_ALLOC DEV_DEALLOC FS_RELABEL USER_MAC_POLICY_LOAD ROLE_MODIFY \
        USER_MAC_CONFIG_CHANGE USER_MAC_STATUS"),
    (2400, "CRYPTO_TEST_USER CRYPTO_PARAM_CHANGE_USER CRYPTO_LOGIN CRYPTO_LOGOUT CRYPTO_KEY_USER CRYPTO_FAILURE_USER \
        CRYPTO_REPLAY_USER CRYPTO_SESSION CRYPTO_IKE_SA CRYPTO_IPSEC_SA"),
    (2500, "VIRT_CONTROL VIRT_RESOURCE VIRT_MACHINE_ID VIRT_INTEGRITY_CHECK VIRT_CREATE VIRT_DESTROY VIRT_MIGRATE_IN \
        VIRT_MIGRATE_OUT"),
];

/// The record types whose names auditctl 2.8 lacks, by the release that brought them.
const LATER_RECORD_TYPES: [(Version, &str); 10] = [
    (Version(2, 8, 2), "SOFTWARE_UPDATE"),
    (Version(2, 8, 3), "ANOM_LOGIN_SERVICE RESP_ORIGIN_BLOCK RESP_ORIGIN_BLOCK_TIMED"),
    (Version(2, 8, 5), "MAC_CALIPSO_ADD MAC_CALIPSO_DEL"),
    (
        Version(3, 0, 0),
        "ANOM_CREAT BPF EVENT_LISTENER INTEGRITY_EVM_XATTR TIME_ADJNTPVAL TIME_INJOFFSET USER_MAC_STATUS",
    ),
    (Version(3, 0, 2), "APPARMOR_KILL INTEGRITY_POLICY_RULE"),
    (Version(3, 0, 3), "ANOM_LOGIN_ROOT ANOM_ORIGIN_FAILURES ANOM_SESSION RESP_ORIGIN_UNBLOCK_TIMED"),
    (Version(3, 0, 7), "OPENAT2 URINGOP"),
    (Version(3, 1, 0), "DM_CTRL DM_EVENT"),
    (Version(4, 2, 2), "LANDLOCK_ACCESS LANDLOCK_DOMAIN"),
    (
        ANY_RELEASE,
        "REPLACE IPE_ACCESS IPE_CONFIG_CHANGE IPE_POLICY_LOAD MAC_TASK_CONTEXTS MAC_OBJ_CONTEXTS INTEGRITY_USERSPACE",
    ),
];

#[rustfmt::skip]
const URING_OPS: &[(u32, &str)] = &[
    (9, "sendmsg recvmsg"), (13, "accept"), (16, "connect fallocate openat close"), (28, "openat2"),
    (34, "shutdown renameat unlinkat mkdirat symlinkat linkat msg_ring fsetxattr setxattr fgetxattr getxattr"),
    (46, "uring_cmd send_zc sendmsg_zc"),
    (50, "waitid futex_wait futex_wake futex_waitv fixed_fd_install ftruncate bind listen"), (64, "uring_cmd128"),
];

pub(crate) const FILE_TYPES: [(u32, &str); 7] = [
    (0o100000, "file"),
    (0o040000, "dir"),
    (0o120000, "link"),
    (0o010000, "fifo"),
    (0o140000, "socket"),
    (0o020000, "character"),
    (0o060000, "block"),
];

pub const FS_TYPES: [(u32, &str); 4] =
    [(0x7472_6163, "tracefs"), (0x6462_6720, "debugfs"), (0x27_e0eb, "cgroup"), (0x6367_7270, "cgroup2")];

fn numbered(runs: &'static [(u32, &str)]) -> impl Iterator<Item = (u32, &'static str)> {
    runs.iter().flat_map(|(first, names)| (*first..).zip(names.split_whitespace())).filter(|entry| entry.1 != "-")
}

fn number_in(table: impl IntoIterator<Item = (u32, &'static str)>, name: &str) -> Option<u32> {
    table.into_iter().find(|entry| entry.1.eq_ignore_ascii_case(name)).map(|entry| entry.0)
}

fn name_in(table: impl IntoIterator<Item = (u32, &'static str)>, number: u32) -> Option<&'static str> {
    table.into_iter().find(|entry| entry.0 == number).map(|entry| entry.1)
}

pub fn errno(name: &str) -> Option<u32> {
    number_in(numbered(&[(1, ERRORS), (11, "EWOULDBLOCK"), (35, "EDEADLOCK")]), name)
}

pub fn errno_name(number: u32) -> Option<&'static str> {
    name_in(numbered(&[(1, ERRORS)]), number)
}

pub(crate) fn record_type(name: &str, auditctl: Version) -> Option<u32> {
    let mut too_new = LATER_RECORD_TYPES.iter().filter(|row| auditctl < row.0).flat_map(|row| row.1.split(' '));
    let is_known = !too_new.any(|later| later.eq_ignore_ascii_case(name));
    let spelled_unknown =
        || name.strip_prefix("UNKNOWN[")?.split_once(']')?.0.parse().ok().filter(|number| *number > 0);
    number_in(numbered(RECORD_TYPES), name).filter(|_| is_known).or_else(spelled_unknown)
}

pub fn record_types() -> impl Iterator<Item = &'static str> {
    numbered(RECORD_TYPES).map(|entry| entry.1)
}

/// A name that every release reads.
pub(crate) fn portable_record_type(number: u32) -> Option<&'static str> {
    name_in(numbered(RECORD_TYPES), number).filter(|name| record_type(name, Version(2, 8, 0)).is_some())
}

pub fn show_record_type(number: u32) -> String {
    name_in(numbered(RECORD_TYPES), number).map_or_else(|| format!("type {number}"), str::to_owned)
}

pub fn uring_op(name: &str, auditctl: Version) -> Option<u32> {
    number_in(numbered(URING_OPS), name).filter(|op| match op {
        47 => (Version(3, 1, 2)..Version(4, 0, 0)).contains(&auditctl),
        50..=53 => auditctl >= Version(4, 0, 0),
        54..=57 => auditctl >= Version(4, 0, 4),
        64 => auditctl >= Version(4, 1, 3),
        _ => true,
    })
}

pub fn show_uring_op(number: u32) -> String {
    name_in(numbered(URING_OPS), number).map_or_else(|| format!("operation {number}"), str::to_owned)
}

pub fn file_type(name: &str) -> Option<u32> {
    number_in(FILE_TYPES, name)
}

pub(crate) fn file_type_name(number: u32) -> Option<&'static str> {
    name_in(FILE_TYPES, number)
}

pub(crate) fn fs_type(name: &str, auditctl: Version) -> Option<u32> {
    number_in(FS_TYPES.into_iter().take(if auditctl >= Version(4, 2, 0) { 4 } else { 2 }), name)
}

pub(crate) fn fs_type_name(number: u32) -> Option<&'static str> {
    name_in(FS_TYPES, number)
}

pub fn machine(name: &str) -> Option<Abi> {
    match name.to_ascii_lowercase().as_str() {
        "i386" | "i486" | "i586" | "i686" => Some(Abi::I386),
        "arm" | "armeb" | "armv5tejl" | "armv5tel" | "armv6l" | "armv7l" => Some(Abi::Arm),
        "armv8l" => Some(Abi::Aarch64),
        name => Abi::from_word(name),
    }
}

//! Functions of the C library that make another syscall than the one of their name, or none.

/// As in glibc 2.34 and later, on 64-bit machines.
const DETOURS: [(&str, &str); 16] = [
    ("nanosleep usleep sleep", "clock_nanosleep"),
    ("open", "openat"),
    ("stat lstat fstat", "newfstatat"),
    ("fork", "clone"),
    ("clone", "clone3"),
    ("wait waitpid", "wait4"),
    ("exit", "exit_group"),
    ("select pselect", "pselect6"),
    ("pipe", "pipe2"),
    ("send", "sendto"),
    ("recv", "recvfrom"),
    ("getrlimit setrlimit", "prlimit64"),
    ("signal sigaction", "rt_sigaction"),
    ("sigprocmask", "rt_sigprocmask"),
    ("utime utimes", "utimensat"),
    ("semop", "semtimedop"),
];
const IN_VDSO: [&str; 5] = ["clock_gettime", "clock_getres", "gettimeofday", "time", "getcpu"];

/// For a syscall, or its function in the kernel, that a program seems never to make.
pub fn hint(word: &str) -> Option<String> {
    let call = word.rsplit_once("sys_").map_or(word, |parts| parts.1);
    let detour = DETOURS.iter().find(|(names, _)| names.split(' ').any(|name| name == call));
    match detour {
        Some((_, other)) => Some(format!("For {call}, glibc often calls `{other}`; try that.")),
        None => IN_VDSO.contains(&call).then(|| {
            format!(
                "The vDSO usually answers {call} without entering the kernel; `systoll clock` shows whether it does."
            )
        }),
    }
}

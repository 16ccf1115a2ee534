//! What must not be hidden, since anyone could then act unseen.

use systoll_rules::target::is_within;

use super::cuts::Cut;
use crate::disk::Disk;

/// Shells, interpreters, and programs that run whatever they are told to.
const RUN_ANYTHING: &str = "sh ash bash rbash dash ksh mksh lksh pdksh oksh csh tcsh zsh fish yash posh rc elvish nu xonsh pwsh \
    busybox toybox python pypy micropython perl ruby irb jruby php node nodejs deno bun js qjs lua luajit tclsh wish expect \
    guile racket sbcl clisp awk gawk mawk nawk sed java jshell groovy mono dotnet erl beam escript julia rscript r ocamlrun \
    ld ldd env xargs find make nohup nice timeout setsid stdbuf chroot unshare nsenter su sudo doas pkexec runuser setpriv \
    script screen tmux ssh sshd gdb lldb strace ltrace vi vim nvim view ed emacs less sqlite psql qemu wine \
    sash raku rakudo moar gjs octave luatex ghc runghc scala kotlin groovysh jimsh dart swipl chez bpftrace stap coreutils flock taskset \
    ionice chrt time watch prlimit numactl cgexec setarch capsh fakeroot eatmydata parallel run runc crun podman docker bwrap firejail";
/// Users can write in each of these on a usual system.
const OPEN_FOLDERS: &str = "/tmp /var/tmp /usr/tmp /dev /proc /home /var/home /run/user /run/lock /run/screen /run/shm /var/lock \
    /var/run/user /var/spool/cron /var/spool/at /var/spool/mail /var/mail /var/crash /media /run/media";

/// `python3.11`, `platform-python` and `ld-linux-x86-64.so.2` are all known by a word of their name.
fn runs_anything(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
    let is_listed = |word: &str| RUN_ANYTHING.split_whitespace().any(|known| known == word);
    name == "m4" || name.split(|c: char| !c.is_ascii_alphabetic()).any(is_listed) && !name.contains("exporter")
}

/// Why a cut is not to be suggested. `interpreters` are the target's shells, and the programs that ran a script in the log.
pub fn of(cut: &Cut<'_>, interpreters: &[&str], disk: &dyn Disk) -> Option<String> {
    let is_open = |path: &&str| {
        let is_usually = OPEN_FOLDERS.split_whitespace().any(|open| is_within(path, open) || is_within(open, path));
        is_usually || disk.can_users_write(path) == Some(true)
    };
    let program = cut.program;
    if runs_anything(program) || interpreters.contains(&program) {
        return Some(format!("{program} is a shell or an interpreter, or runs what it is told to"));
    }
    if !program.starts_with('/') || program.ends_with(" (deleted)") || program.starts_with("/memfd:") {
        return Some("its program is no longer a file that a rule can name".to_owned());
    }
    if cut.takes_any_path {
        return Some(
            "`dir=` cannot narrow a rule for lookups that fail or cannot be placed, so it would hide the call on every path".to_owned(),
        );
    }
    let open = [program].into_iter().chain(cut.folder).find(is_open);
    let by_records =
        || cut.is_open_to_users.then(|| "by their records, users can write to some of its files".to_owned());
    open.map(|path| format!("users can write to {path}, or above or below it")).or_else(by_records)
}

//! The stable name of each kind of mistake in a rule set. `docs/reference.md` explains them.

use systoll_text::worded;

worded!(
    /// How much a finding matters, mildest first.
    Severity { Note = "note", Warning = "warning", Error = "error" }
);

macro_rules! codes {
    ($($variant:ident = $word:literal, $severity:ident, $summary:literal;)*) => {
        worded!(
            /// A kind of mistake, by the name that `docs/reference.md` explains it under.
            Code { $($variant = $word),* }
        );

        impl Code {
            /// A finding may be milder than this, where its reason says why.
            pub fn severity(self) -> Severity {
                match self { $(Code::$variant => Severity::$severity),* }
            }

            pub fn summary(self) -> &'static str {
                match self { $(Code::$variant => $summary),* }
            }
        }
    };
}

codes! {
    Unreadable = "unreadable", Error, "The input cannot be read as audit rules";
    Encoding = "encoding", Error, "The file is UTF-16, has a byte order mark, or has a rule that is not UTF-8";
    LineEnds = "line-ends", Error, "Lines end in a carriage return";
    AwkDependent = "awk-dependent", Error, "augenrules places the line by which awk is installed";
    UnreadFile = "unread-file", Warning, "augenrules passes over a file whose name has a space";
    NoFinalNewline = "no-final-newline", Warning, "A file's last line runs into the next file";
    Listing = "listing", Note, "The input looks like the output of `auditctl -l`, which hides things";
    Syntax = "syntax", Error, "auditctl or the kernel refuses the line";
    UnknownSyscall = "unknown-syscall", Error, "The target's auditctl or architecture lacks a syscall";
    BadOperator = "bad-operator", Error, "The field does not take this operator";
    WrongList = "wrong-list", Error, "The field cannot be used on this list";
    PermExpansion = "perm-expansion", Error, "auditctl expands `perm` into a syscall that the architecture lacks";
    Duplicate = "duplicate", Error, "The kernel refuses a rule that it already holds";
    AfterLock = "after-lock", Error, "The line comes after `-e 2`";
    MissingDirectory = "missing-directory", Error, "A directory that the rule needs does not exist";
    NoPolicy = "no-policy", Error, "The rule tests a label, and SELinux runs without a policy";
    UnknownAccount = "unknown-account", Warning, "A user or group is not in the target's files";
    MayNotLoad = "may-not-load", Note, "Whether the line loads depends on something unknown";
    OldAuditctl = "old-auditctl", Note, "The target's auditctl is older than those that systoll models";
    IgnoredText = "ignored-text", Warning, "auditctl passes over a line, or a part of it, without a word";
    OddCharacter = "odd-character", Warning, "A quote, tab or invisible character becomes part of a value";
    OddNumber = "odd-number", Warning, "auditctl reads a number as another than it shows";
    Template = "template", Warning, "A placeholder was never filled in";
    NeverMatches = "never-matches", Error, "No event can meet the rule";
    Silenced = "silenced", Error, "A `never` or exclude rule drops all that the rule asks for";
    HiddenByGuard = "hidden-by-guard", Error, "A guard of a tuned set drops events of a rule that was added later";
    Shadowed = "shadowed", Warning, "Earlier rules decide all of the rule's events, and differently";
    PartlyShadowed = "partly-shadowed", Note, "The rule decides nothing for some of the calls that it lists";
    Redundant = "redundant", Warning, "Earlier rules already do what the rule does";
    RivalWatch = "rival-watch", Warning, "Two watches on one file take turns as the file is replaced";
    LateNever = "late-never", Warning, "An exception comes after the rules that it is meant for";
    DeadKey = "dead-key", Warning, "A key can never appear in the log";
    LogsNothing = "logs-nothing", Error, "One line turns off the whole log";
    NoArch = "no-arch", Warning, "Syscall numbers are applied to both ABIs";
    OneAbi = "one-abi", Warning, "A program of the other ABI escapes the rule";
    WayAround = "way-around", Warning, "Another call does the same job, and no rule logs it";
    PointerArgument = "pointer-argument", Warning, "The argument that the rule tests is an address";
    NonblockingConnect = "nonblocking-connect", Warning, "A test for success misses connections that do not block";
    PermAndCalls = "perm-and-calls", Error, "`perm` takes calls out of those that the rule lists, or adds others";
    UnsetAuid = "unset-auid", Warning, "A lower bound on `auid` also takes in daemons";
    PositiveErrno = "positive-errno", Warning, "An error's name lacks its minus sign";
    DirIsNotExe = "dir-is-not-exe", Warning, "`dir=` does not silence the programs in a directory";
    Symlink = "symlink", Warning, "The rule is about a symbolic link, and not what it leads to";
    PathKind = "path-kind", Warning, "`path=` names a directory, or `dir=` a file";
    ProcSelf = "proc-self", Error, "`/proc/self` is the process that loaded the rule";
    ScriptExe = "script-exe", Error, "`exe` names a script, whose process runs its interpreter";
    Wildcard = "wildcard", Warning, "A wildcard in a path is plain text";
    ProtectedHome = "protected-home", Warning, "The service that loads the rules cannot see the watched path";
    ExeOnWatch = "exe-on-watch", Warning, "Some kernels change a watch's `exe` when its file is replaced";
    Overwritten = "overwritten", Warning, "augenrules will drop a line that is only in audit.rules";
    BusyRule = "busy-rule", Warning, "The rule logs what programs do all the time";
    ModulePaths = "module-paths", Note, "Loading a module writes a record for each file that it makes";
    PanicRisk = "panic-risk", Warning, "A burst of records can panic the machine";
    SmallBacklog = "small-backlog", Warning, "A burst of records stalls programs, or is dropped";
    EarlyBacklog = "early-backlog", Warning, "Records of the boot are lost before `-b` is loaded";
    PastCliff = "past-cliff", Warning, "Every syscall walks more rules than the L1 cache holds";
    LongWalk = "long-walk", Note, "Calls that no rule logs pay for the list";
    Mergeable = "mergeable", Note, "Rules differ only in their syscalls";
    BadAllow = "bad-allow", Warning, "A `systoll:` comment cannot be followed";
}

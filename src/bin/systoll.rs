//! The program. All of it is in the library, so that tests can try command lines without running them.

fn main() -> std::process::ExitCode {
    systoll::main()
}

//! The init of `audit verify`'s guests alone, which is much quicker to cross-build than all of systoll.

fn main() -> std::process::ExitCode {
    systoll_referee::agent::serve_if_guest();
    eprintln!("this runs only as the init of a guest");
    std::process::ExitCode::from(2)
}

//! Purges and inspects a cache from a shell. `cache-aside --help` has the commands.

fn main() -> std::process::ExitCode {
    tower_cache_aside::run_command()
}

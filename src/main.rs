use std::process::ExitCode;

/// A review makes many small allocations, and glibc never returns what a burst of large ones took.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    gpugate::run()
}

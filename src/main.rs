use std::process::ExitCode;

fn main() -> ExitCode {
    gpugate::run()
}

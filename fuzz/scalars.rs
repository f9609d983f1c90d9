#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| gpugate::fuzz::scalars(input));

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| leister::internal::fuzz_stored(bytes));

#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| coder_lifecycle::fuzzing::review(body));

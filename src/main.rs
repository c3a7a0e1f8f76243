/// A review makes dozens of small allocations and one large one, and glibc's allocator is slow at that mix.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    coder_lifecycle::run()
}

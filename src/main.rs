fn main() -> std::process::ExitCode {
    coder_lifecycle::run()
}

fn main() -> std::process::ExitCode {
    sandgate_controller::main()
}

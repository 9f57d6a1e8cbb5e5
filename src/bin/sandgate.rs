fn main() -> std::process::ExitCode {
    sandgate_client::cli::main()
}

#[cfg(target_os = "linux")]
fn main() {
    sandgate_guest::main();
}

#[cfg(not(target_os = "linux"))]
fn main() -> std::process::ExitCode {
    eprintln!("sandgate-guest: it runs only on Linux. The controller holds a build for Linux");
    std::process::ExitCode::FAILURE
}

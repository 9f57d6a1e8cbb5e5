//! Opens the console in the user's browser.

use std::{env, io, io::Write, process::Stdio};

use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::cli::output;

/// The browser gets a private file that redirects to `url`, since other users can read a program's
/// arguments. The file lasts until the result is dropped.
pub fn open(url: &str) -> Option<NamedTempFile> {
    let program = program()?;
    let report = |error| output::message(&format!("cannot start {program}: {error}"));
    start(&program, url).map_err(report).ok()
}

/// None with no desktop, as over SSH.
fn program() -> Option<String> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let desktop_opener = match cfg!(target_os = "macos") {
        true => Some("open"),
        false => variable("DISPLAY").or_else(|| variable("WAYLAND_DISPLAY")).map(|_| "xdg-open"),
    };
    variable("BROWSER").or(desktop_opener.map(str::to_owned))
}

fn start(program: &str, url: &str) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix("sandgate-ui-").suffix(".html").tempfile()?;
    writeln!(file, r#"<!doctype html><meta http-equiv="refresh" content="0;url={url}">"#)?;
    let mut command = Command::new(program);
    command.arg(file.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // In its own group, or the Ctrl-C that ends the console would also end a new browser.
    command.process_group(0).spawn()?;
    Ok(file)
}

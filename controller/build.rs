//! Builds the guest as a static Linux program, for the controller to embed.

use std::{
    env,
    error::Error,
    path::{Path, PathBuf},
    process::Command,
};

/// Names a guest that is already built, for packagers who cross-compile it themselves.
const PREBUILT: &str = "SANDGATE_EMBED_GUEST";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let guest = match env::var_os(PREBUILT) {
        Some(path) => PathBuf::from(path),
        None => build_guest()?,
    };
    println!("cargo::rustc-env=GUEST_PATH={}", guest.display());
    Ok(())
}

fn build_guest() -> Result<PathBuf, Box<dyn Error>> {
    for input in ["guest", "../proto", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let target = guest_target()?;
    let (profile, profile_dir) =
        if env::var("PROFILE")? == "release" { ("guest", "guest") } else { ("dev", "debug") };
    // Its own directory, since the outer cargo holds the lock on its own. It lies beside
    // `build/`, so that check, clippy and build share one guest.
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let target_dir = out_dir.ancestors().nth(3).unwrap_or(&out_dir).join("guest-build");

    let mut flags = vec!["-Ctarget-feature=+crt-static", "-Crelocation-model=static"];
    if !env::var("HOST")?.contains("linux") {
        flags.push("-Clinker=rust-lld");
    }
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--locked", "--package", "sandgate-guest"])
        .args(["--profile", profile, "--target", &target])
        .arg("--target-dir")
        .arg(&target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(format!("the guest did not build for {target}").into());
    }
    Ok(target_dir.join(target).join(profile_dir).join("sandgate-guest"))
}

/// musl where it is installed, since it is smaller; else glibc, linked statically.
fn guest_target() -> Result<String, Box<dyn Error>> {
    let musl = format!("{}-unknown-linux-musl", env::var("CARGO_CFG_TARGET_ARCH")?);
    let libdir = Command::new(env::var("RUSTC")?)
        .args(["--print", "target-libdir", "--target", &musl])
        .output()?;
    if Path::new(String::from_utf8(libdir.stdout)?.trim()).is_dir() {
        Ok(musl)
    } else if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        Ok(env::var("TARGET")?)
    } else {
        Err(format!("the guest is a Linux program: run `rustup target add {musl}`").into())
    }
}

//! Builds the guest as a static Linux program, for the controller to embed.

use std::{
    env,
    error::Error,
    ffi::OsStr,
    fs,
    path::{self, Path, PathBuf},
    process::{Command, ExitCode},
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Names guests that are already built, separated as in `PATH`, for packagers who cross-compile.
const PREBUILT: &str = "SANDGATE_EMBED_GUEST";
/// The CPUs to build a guest for, such as `x86_64,aarch64`. By default only the controller's own.
const CPUS: &str = "SANDGATE_EMBED_CPUS";

fn main() -> ExitCode {
    match write_guest_list() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            println!("cargo::error={error}");
            ExitCode::FAILURE
        }
    }
}

fn write_guest_list() -> Result<()> {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    println!("cargo::rerun-if-env-changed={CPUS}");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let guests = match env::var_os(PREBUILT) {
        Some(paths) => prebuilt_guests(&paths)?,
        None => build_guests(&out_dir)?,
    };
    let items: Vec<_> = guests.iter().map(|path| format!("include_bytes!({path:?})")).collect();
    Ok(fs::write(out_dir.join("guests.rs"), format!("&[{}]", items.join(", ")))?)
}

fn prebuilt_guests(paths: &OsStr) -> Result<Vec<PathBuf>> {
    // One file's name may hold the separator.
    let paths: Vec<PathBuf> = match Path::new(paths).exists() {
        true => vec![paths.into()],
        false => env::split_paths(paths).collect(),
    };
    match paths.iter().find(|path| !path.exists()) {
        Some(path) => {
            Err(format!("{PREBUILT}: {path:?} does not exist. Give absolute paths").into())
        }
        None => paths.iter().map(|path| Ok(path::absolute(path)?)).collect(),
    }
}

fn build_guests(out_dir: &Path) -> Result<Vec<PathBuf>> {
    for input in ["guest", "../proto", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let (own_cpu, asked) = (env::var("CARGO_CFG_TARGET_ARCH")?, env::var(CPUS).unwrap_or_default());
    let mut cpus: Vec<_> = asked.split([',', ' ']).filter(|cpu| !cpu.is_empty()).collect();
    if cpus.is_empty() {
        cpus.push(&own_cpu);
    }
    // Every target is looked for first, so that a missing one is reported at once.
    let targets: Vec<_> = cpus.into_iter().map(GuestTarget::find).collect::<Result<_>>()?;
    // Its own directory, since the outer cargo holds the lock on its own. It lies beside
    // `build/`, so that check, clippy and build share one guest.
    let target_dir = out_dir.ancestors().nth(3).unwrap_or(out_dir).join("guest-build");
    targets.iter().map(|target| target.build(&target_dir)).collect()
}

struct GuestTarget<'a> {
    cpu: &'a str,
    triple: String,
    /// None leaves the choice to cargo's configuration.
    linker: Option<String>,
}

impl<'a> GuestTarget<'a> {
    /// musl where it is installed, since it is smaller; else glibc, linked statically.
    fn find(name: &'a str) -> Result<Self> {
        let cpu = match name {
            "amd64" => "x86_64",
            "arm64" => "aarch64",
            _ => name,
        };
        let on_linux = env::var("HOST")?.contains("linux");
        let is_native = on_linux && env::var("HOST")?.starts_with(cpu);
        let musl = format!("{cpu}-unknown-linux-musl");
        if is_installed(&musl)? {
            return Ok(Self { cpu, triple: musl, linker: (!is_native).then(|| "rust-lld".into()) });
        }
        let is_own_target = env::var("CARGO_CFG_TARGET_OS")? == "linux"
            && env::var("CARGO_CFG_TARGET_ARCH")? == cpu;
        let triple =
            if is_own_target { env::var("TARGET")? } else { format!("{cpu}-unknown-linux-gnu") };
        if !(is_own_target || on_linux && is_installed(&triple)?) {
            return Err(format!(
                "the guest is a Linux program for {cpu}: run `rustup target add {musl}` (with a \
                 Rust that came from rustup), or name a built guest in {PREBUILT}"
            )
            .into());
        }
        // The linker of the controller may be one that cannot link glibc statically, such as zig.
        let needs_gcc = !is_native || env::var_os("RUSTC_LINKER").is_some();
        let linker = Some(format!("{cpu}-linux-gnu-gcc"))
            .filter(|gcc| needs_gcc && triple.ends_with("gnu") && has_static_libc(gcc));
        Ok(Self { cpu, triple, linker })
    }

    fn build(&self, target_dir: &Path) -> Result<PathBuf> {
        let (profile, profile_dir) =
            if env::var("PROFILE")? == "release" { ("guest", "guest") } else { ("dev", "debug") };
        let mut flags =
            vec!["-Ctarget-feature=+crt-static".to_owned(), "-Crelocation-model=static".to_owned()];
        flags.extend(self.linker.iter().map(|linker| format!("-Clinker={linker}")));
        let status = Command::new(env::var("CARGO")?)
            .args(["build", "--locked", "--package", "sandgate-guest"])
            .args(["--profile", profile, "--target", &self.triple])
            .arg("--target-dir")
            .arg(target_dir)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env("CARGO_BUILD_BUILD_DIR", target_dir)
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .status()?;
        if !status.success() {
            return Err(
                format!("the guest did not build for {}{}", self.triple, self.remedy()?).into()
            );
        }
        let guest = target_dir.join(&self.triple).join(profile_dir).join("sandgate-guest");
        // The image and the release take it from here, whatever the triple and the profile.
        fs::copy(&guest, target_dir.join(format!("sandgate-guest-{}", self.cpu)))?;
        Ok(guest)
    }

    /// Empty unless a missing static glibc explains the failure.
    fn remedy(&self) -> Result<String> {
        let cpu = self.cpu;
        let is_native = env::var("HOST")?.starts_with(cpu);
        if self.triple.contains("musl")
            || self.linker.is_some()
            || is_native && has_static_libc("cc")
        {
            return Ok(String::new());
        }
        let package = match is_native {
            true => "glibc-static (Fedora, RHEL) or libc6-dev (Debian, Ubuntu)".into(),
            false => format!("{cpu}-linux-gnu-gcc with its C library"),
        };
        Ok(format!(
            ". It needs a static C library: run `rustup target add {cpu}-unknown-linux-musl`, or \
             install {package}"
        ))
    }
}

fn is_installed(triple: &str) -> Result<bool> {
    let libdir = Command::new(env::var("RUSTC")?)
        .args(["--print", "target-libdir", "--target", triple])
        .output()?;
    Ok(Path::new(String::from_utf8(libdir.stdout)?.trim()).is_dir())
}

/// A C compiler prints the bare name of a file that it does not find.
fn has_static_libc(compiler: &str) -> bool {
    let found = Command::new(compiler).arg("-print-file-name=libc.a").output();
    found.is_ok_and(|found| found.stdout.starts_with(b"/"))
}

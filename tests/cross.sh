# shellcheck shell=bash disable=SC2034,SC2154
# Sourced after setup.sh, by whatever compiles for another CPU or system.

# Apart from the usual one, since the compiler may be another.
cross_target_dir=${CARGO_TARGET_DIR:-$root/target}/cross
export CARGO_INCREMENTAL=0

# need_rust_targets TARGET...: puts a Rust that has them first on PATH.
need_rust_targets() {
  have cargo || die "install Rust with rustup, and run this again"
  need_program cc build-essential
  local target missing=()
  for target; do has_rust_target "$target" || missing+=("$target"); done
  ((${#missing[@]})) || return 0
  # conda-forge has no musl target for arm64, and only Debian's compilers can stand in for it.
  if on_debian && have micromamba; then
    # It leaves the machine's own Rust as it is. Without its dependencies, it uses the machine's cc.
    # shellcheck disable=SC2046  # One word for each package.
    need_conda --no-deps rust=1.94.0 \
      $(printf 'rust-std-%s=1.94.0\n' "$(rustc --print host-tuple)" "$@" | sort -u)
    PATH=$conda_prefix/bin:$PATH
  else
    add_rust_targets "${missing[@]}" || die "run \`rustup target add ${missing[*]}\`, with rustup's Rust"
  fi
}

# need_guest_for CPU: what build.rs needs to make a static guest for that CPU.
need_guest_for() {
  local musl=$1-unknown-linux-musl
  has_rust_target "$musl" || add_rust_targets "$musl" || has_static_libc "$1-linux-gnu-gcc" && return
  on_debian || die "run \`rustup target add $musl\`, with rustup's Rust"
  case $1 in
    x86_64) need_apt gcc-x86-64-linux-gnu libc6-dev-amd64-cross ;;
    aarch64) need_apt gcc-aarch64-linux-gnu libc6-dev-arm64-cross ;;
  esac
}

# zig compiles the C of ring and SQLite for any target, and links against an old glibc.
need_zig() {
  need_venv
  local tools=$cache/cross-tools
  [[ -d $tools ]] || uv venv --quiet --python "$root/.venv/bin/python" "$tools"
  uv pip install --quiet --python "$tools" ziglang==0.15.2 cargo-zigbuild==0.24.1 maturin==1.17.1
  export CARGO_ZIGBUILD_PYTHON_PATH=$tools/bin/python
  PATH=$PATH:$tools/bin
}

# Builds a release of the working tree as $SANDGATE_DIST. It compiles only what has changed.
need_dist() {
  export SANDGATE_DIST=$cache/dist
  rm -rf "$SANDGATE_DIST"
  deploy/release/build --out "$SANDGATE_DIST" ${SANDGATE_INSTALL_UNOPTIMISED:+--unoptimised} \
    {x86_64,aarch64}-unknown-linux-gnu
}

# What hosts.arm64 needs.
need_arm64_machine() {
  [[ $(uname -sm) == 'Linux x86_64' ]] || die "this part is for x86-64 Linux. On arm64, run the core"
  need_venv
  need_image_tools
  need_program mke2fs e2fsprogs
}

# shellcheck shell=bash
# Sourced by the quick start and by each part of the tests. Every `need_` function installs what is
# missing, and is quick when nothing is. All but Debian's packages stays in .venv and .cache.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
cache=$root/.cache
mkdir -p "$cache"
export PATH=$root/.venv/bin:$cache/debs/usr/bin:$PATH:/usr/sbin:/sbin
export PYTHONPATH=$root/tests

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2 && exit 1; }
have() { command -v "$1" >/dev/null; }
on_debian() { grep -Eqs '^ID="?(debian|ubuntu)"?$' /etc/os-release; }

# permit WHAT: root goes ahead; anyone else is asked before sudo is used.
permit() {
  [[ $EUID != 0 && -z ${SANDGATE_ASSUME_YES:-} ]] || return 0
  [[ -t 0 ]] || die "root is needed to $1. Run this in a terminal, or set SANDGATE_ASSUME_YES=1."
  local answer
  read -r -p "Use sudo to $1? [y/N] " answer
  [[ $answer == [yY]* ]] || die "cannot go on without permission to $1"
}

apt_get() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@")
  [[ $EUID == 0 ]] || command=(sudo "${command[@]}")
  "${command[@]}" >"$cache/apt.log" 2>&1 || die "apt-get $* failed: $(tail "$cache/apt.log")"
}

# need_apt PACKAGE...
need_apt() {
  on_debian || die "this needs Debian or Ubuntu, for these packages: $*"
  local package missing=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  permit "install ${missing[*]}"
  say "Installing ${missing[*]}"
  apt_get update
  apt_get install -y --no-install-recommends "${missing[@]}"
}

# need_program PROGRAM PACKAGE: takes the program from anywhere on PATH, else from that package.
need_program() {
  have "$1" && return
  on_debian || die "install $1, and run this again"
  need_apt "$2"
}

# Unpacked, since installing the package would start a registry that listens on every address.
need_registry() {
  have docker-registry || have registry && return
  on_debian || die "install the Distribution project's \`registry\`, and run this again"
  mkdir -p "$cache/debs"
  if ! (cd "$cache/debs" && apt-get -qq download docker-registry 2>/dev/null); then
    permit "update the package lists"
    apt_get update
    (cd "$cache/debs" && apt-get -qq download docker-registry)
  fi
  dpkg-deb -x "$cache"/debs/docker-registry_*.deb "$cache/debs"
  rm "$cache"/debs/docker-registry_*.deb
}

# need_conda PACKAGE...: from conda-forge, into $conda_prefix, whose programs go last on PATH.
need_conda() {
  conda_prefix=$cache/conda/$(cksum <<<"$*" | cut -d' ' -f1)
  if [[ ! -e $conda_prefix/.complete ]]; then
    have micromamba || die "install micromamba, which fetches $* from conda-forge"
    say "Installing $*"
    rm -rf "$conda_prefix"
    micromamba create -qy -p "$conda_prefix" --override-channels -c conda-forge "$@" >&2
    touch "$conda_prefix/.complete"
  fi
  PATH=$PATH:$conda_prefix/bin
}

need_venv() {
  local wanted
  wanted=$(cat tests/requirements.txt sdk-python/pyproject.toml - <<<"$root" | cksum)
  [[ $(cat .venv/.installed 2>/dev/null) != "$wanted" ]] || return 0
  say "Installing the Python packages into .venv"
  if [[ ! -x .venv/bin/uv ]]; then
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
      die "python3 must be Python 3.11 or newer"
    python3 -c 'import ensurepip' 2>/dev/null || need_apt python3-venv
    python3 -m venv .venv
    .venv/bin/python -m pip install -q --disable-pip-version-check -c tests/requirements.txt uv
  fi
  uv pip install -q --compile-bytecode --python .venv -r tests/requirements.txt -e sdk-python
  echo "$wanted" >.venv/.installed
}

# Inspect AI and Harbor, in $frameworks_venv. They are large, and Harbor needs Python 3.12.
need_frameworks() {
  need_venv
  frameworks_venv=$cache/frameworks-venv
  export HARBOR_TELEMETRY=0 LITELLM_LOCAL_MODEL_COST_MAP=True
  # Each import of a framework would compile thousands of files again.
  unset PYTHONDONTWRITEBYTECODE
  if [[ ! -x $frameworks_venv/bin/python ]]; then
    need_conda python=3.12
    uv venv -q --clear --python "$conda_prefix/bin/python" "$frameworks_venv"
  fi
  uv pip install -q --python "$frameworks_venv" -r tests/frameworks/requirements.txt -e sdk-python
}

has_rust_target() { [[ -d $(rustc --print target-libdir --target "$1" 2>/dev/null) ]]; }
has_static_libc() { [[ $("$1" -print-file-name=libc.a 2>/dev/null) == /* ]]; }

# add_rust_targets TARGET...: fails unless the Rust in use is rustup's, which Homebrew's is not.
add_rust_targets() {
  have rustup && [[ $(rustup which rustc 2>/dev/null) -ef $(rustc --print sysroot)/bin/rustc ]] || return
  say "Adding Rust's target $*"
  rustup target add "$@"
}

# The guest is a static Linux program. macOS has no glibc, and Fedora has no static one by default.
need_guest_target() {
  local host musl
  host=$(rustc --print host-tuple)
  musl=${host%%-*}-unknown-linux-musl
  if [[ -n ${SANDGATE_EMBED_GUEST:-} ]] || has_rust_target "$musl"; then return; fi
  if [[ $host == *-linux-* ]]; then
    has_static_libc cc || add_rust_targets "$musl" ||
      die "the guest needs a static C library: install glibc-static, or run \`rustup target add $musl\`"
  else
    add_rust_targets "$musl" ||
      die "the guest is a Linux program: use rustup's Rust, and run \`rustup target add $musl\`"
  fi
}

need_rust() {
  have cargo || die "install Rust with rustup, and run this again"
  need_program cc build-essential
  need_guest_target
}

# need_programs [CARGO_ARGUMENT...]: builds both programs, unless SANDGATE_BIN_DIR names them.
# shellcheck disable=SC2120
need_programs() {
  if [[ -z ${SANDGATE_BIN_DIR:-} ]]; then
    need_rust
    # The same selection of packages everywhere, so that each dependency is compiled once.
    cargo build --locked --workspace --bins "$@" || { wait && die "the build failed"; }
    export SANDGATE_BIN_DIR=${CARGO_TARGET_DIR:-$root/target}/debug
  fi
  PATH=$SANDGATE_BIN_DIR:$PATH
}

# Generates Go's stubs from the proto files, and builds the example as $SANDGATE_GO_EXAMPLE.
need_go_example() {
  # Left to itself, apt gives gRPC a protobuf 1.3, which cannot read today's stubs.
  need_apt golang-go golang-google-grpc-dev golang-github-golang-protobuf-1-5-dev protoc-gen-go \
    protoc-gen-go-grpc
  need_venv
  local gopath=$cache/go-example
  export SANDGATE_GO_EXAMPLE=$gopath/example
  rm -rf "$gopath/src"
  mkdir -p "$gopath/src"
  cp -r tests/polyglot/go "$gopath/src/sandgate"
  (
    cd "$gopath/src/sandgate"
    buf generate "$root/proto" --path "$root/proto/sandgate/v1"
    # Debian's Go libraries are sources in a GOPATH, not modules.
    GO111MODULE=off GOPATH=$gopath:/usr/share/gocode CGO_ENABLED=0 GOCACHE=$cache/go \
      go build -o "$SANDGATE_GO_EXAMPLE"
  )
}

# unpack_from_trixie DIRECTORY PACKAGE...: apt fetches these from Debian 13 with lists of its own,
# so that the machine's are left alone.
unpack_from_trixie() {
  local target=$1 scratch=$cache/trixie.new mirror package
  shift
  on_debian || die "this needs Debian, for these packages: $*"
  say "Fetching Debian 13's $*"
  # shellcheck disable=SC2016
  local query=(apt-get indextargets --no-release-info --format '$(REPO_URI)')
  mirror=$("${query[@]}" | grep -m1 '/debian/$') || die "apt's sources name no mirror of Debian"
  rm -rf "$scratch" "$target"
  mkdir -p "$scratch/lists/partial"
  echo "deb $mirror trixie main" >"$scratch/sources.list"
  local apt=(apt-get -qq -o "Dir::Etc::SourceList=$scratch/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$scratch/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$scratch"
    -o Acquire::Check-Valid-Until=false)
  (cd "$scratch" && "${apt[@]}" update && "${apt[@]}" download "$@") >"$cache/apt.log" 2>&1 ||
    die "could not fetch Debian 13's $*: $(tail "$cache/apt.log")"
  for package in "$scratch"/*.deb; do dpkg-deb -x "$package" "$scratch/root"; done
  mv "$scratch/root" "$target"
  rm -rf "$scratch"
}

# The types of Node 20, as $SANDGATE_TYPE_ROOTS/node.
need_node_types() {
  export SANDGATE_TYPE_ROOTS=$cache/node-types
  [[ ! -d $SANDGATE_TYPE_ROOTS ]] || return 0
  unpack_from_trixie "$cache/nodejs" nodejs
  mv "$cache/nodejs/usr/share/nodejs/@types" "$SANDGATE_TYPE_ROOTS"
  rm -rf "$cache/nodejs"
}

# The oldest Node that the client supports, with npm and tsc, first on PATH.
need_typescript() {
  need_conda nodejs=20 typescript=5.9
  # The tsc in bin works only in an activated environment.
  PATH=$conda_prefix/lib/node_modules/typescript/bin:$conda_prefix/bin:$PATH
  need_node_types
}

# Compiles the TypeScript client into sdk-typescript/dist.
need_typescript_client() {
  need_typescript
  tsc --project sdk-typescript --typeRoots "$SANDGATE_TYPE_ROOTS"
}

need_image_tools() {
  if on_debian; then need_apt mmdebstrap busybox-static; fi
  if on_debian && [[ $EUID != 0 ]]; then need_apt uidmap; fi
}

need_images() {
  need_venv
  need_image_tools
  python -m harness.images
}

# After the images: the packages that the coding agent's test serves on loopback.
need_mirror() { python -m harness.mirror; }

# What a private engine of any kind needs.
need_namespaces() {
  need_program ip iproute2
  permit "start a private container engine, which is removed afterwards"
}

need_dockerd() {
  need_program dockerd docker.io
  need_namespaces
}

need_docker_26() {
  need_dockerd
  [[ -d $cache/docker-26 ]] || unpack_from_trixie "$cache/docker-26" docker.io docker-cli docker-compose
}

# Sets DOCKER_HOST, if it is not set, to the first engine's socket that this user may open.
find_engine() {
  [[ -z ${DOCKER_HOST:-} ]] || return 0
  local socket context='' machine='' own=${XDG_RUNTIME_DIR:-/run/user/$EUID}
  if have docker; then
    context=$(docker context inspect --format '{{.Endpoints.docker.Host}}' 2>/dev/null) || true
  fi
  if [[ $(uname) == Darwin ]] && have podman; then
    machine=$(podman machine inspect --format '{{.ConnectionInfo.PodmanSocket.Path}}' 2>/dev/null) || true
  fi
  for socket in "${context#unix://}" /var/run/docker.sock "$own"/{docker,podman/podman}.sock \
    /run/podman/podman.sock "$machine"; do
    if [[ -S $socket && -w $socket ]]; then export DOCKER_HOST=unix://$socket && return; fi
  done
}

# A rootless engine can enforce limits only if systemd gives the user these cgroup controllers.
can_run_rootless() {
  grep -qsw cpu "/sys/fs/cgroup/user.slice/user-$EUID.slice/user@$EUID.service/cgroup.controllers" &&
    [[ $EUID != 0 ]] && { have podman || on_debian; }
}

# Sets $engine to the kind of the machine's engine. If that is `absent`, it prepares a private one,
# and sets $private_engine to its kind.
need_engine() {
  [[ -z ${engine:-} ]] || return 0
  need_venv
  find_engine
  engine=$(python -m hosts.probe)
  if [[ $engine != absent ]]; then
    export SANDGATE_TEST_HOST=${SANDGATE_TEST_HOST:-$engine}
    return
  fi
  if can_run_rootless; then
    say "No container engine answers${DOCKER_HOST:+ at $DOCKER_HOST}, so a private Podman will be used"
    have podman || need_apt podman uidmap dbus-user-session slirp4netns
    private_engine=rootless
    return
  fi
  on_debian || die "no container engine answers. Install and start Docker (Engine or Desktop), or" \
    "install Podman and set DOCKER_HOST to its socket."
  say "No container engine answers${DOCKER_HOST:+ at $DOCKER_HOST}, so a private one will be used"
  need_dockerd
  private_engine=docker
}

# prepare [CARGO_ARGUMENT...]: the venv, the images and the programs, side by side.
# shellcheck disable=SC2120
prepare() {
  need_venv
  need_image_tools
  python -m harness.images &
  local images=$!
  need_programs "$@"
  wait "$images"
}

# with_engine [--join] COMMAND...: with --join it shares a private engine's loopback, and has no
# other network.
with_engine() {
  local join=()
  if [[ $1 == --join ]]; then join=("$1") && shift; fi
  need_engine
  if [[ $engine == absent ]]; then python -m hosts "${join[@]}" "$private_engine" "$@"; else "$@"; fi
}

# Most tests spend their time waiting, so there are more workers than a small machine has cores.
pytest=(pytest -q -n "${SANDGATE_TEST_WORKERS:-4}")

# The part `operations`. The core leaves these out, to stay within a quarter of an hour.
# shellcheck disable=SC2034
operations_tests=(tests/e2e/test_{access_,history,repeated_,secrets_}*.py
  tests/e2e/test_{adopt,broken_guest,call_limits,certificate_files,cli_operator,disk_limit}.py
  tests/e2e/test_{egress_resets,engines,http_connections,memory_limit,monitoring,operations}.py
  tests/e2e/test_{network,pools,pulls,python_cleanup,recovery,refused_connections,resume}.py
  tests/e2e/test_{revocation,silence,stalled_logs,tls}.py)

# For a second engine: all end-to-end tests but those of the clients, of access and of the API alone.
# shellcheck disable=SC2034
engine_tests=(tests/e2e --ignore-glob=tests/e2e/test_{access_,backend,cli_,http_,per_thread,python_}'*'
  --ignore=tests/e2e/test_{broken_guest,call_limits,certificate_files,files_differential,tls}.py)

run_pytest() {
  if [[ ${SANDGATE_TEST_HOST:-docker} == docker ]]; then
    with_engine --join "${pytest[@]}" "$@"
  else
    "${pytest[@]}" "$@"
  fi
}

# shellcheck shell=bash disable=SC2154
# Sourced after setup.sh, by the parts that need the latest release. It comes from git history.

# After changing this, run `./tests/run upgrade`, which says how to renew tests/released-api.binpb.
release_commit=df9ff22be753a61a7411ed646ccf1c62bacdea02
release_cache=$cache/release/$release_commit
export SANDGATE_RELEASE_SOURCE=$release_cache/source

need_release_source() {
  [[ ! -d $SANDGATE_RELEASE_SOURCE ]] || return 0
  git cat-file -e "$release_commit^{commit}" 2>/dev/null ||
    die "this checkout lacks the release's commit, $release_commit." \
      "If it is a shallow clone, run \`git fetch --unshallow\`."
  local unpacked=$SANDGATE_RELEASE_SOURCE.partial
  rm -rf "$unpacked"
  mkdir -p "$unpacked/.cache" "$cache/images"
  git archive "$release_commit" | tar -x -C "$unpacked"
  # The release's own tests look for their images here.
  ln -s "$cache/images" "$unpacked/.cache/images"
  mv "$unpacked" "$SANDGATE_RELEASE_SOURCE"
}

# Builds the release's two programs, unless SANDGATE_RELEASE_BIN_DIR names them.
need_release_programs() {
  [[ -z ${SANDGATE_RELEASE_BIN_DIR:-} ]] || return 0
  export SANDGATE_RELEASE_BIN_DIR=$release_cache/bin
  [[ ! -d $SANDGATE_RELEASE_BIN_DIR ]] || return 0
  need_rust
  need_release_source
  say "Building the release, ${release_commit:0:7}"
  local current=${CARGO_TARGET_DIR:-$root/target}/debug target=$release_cache/target
  rm -rf "$target"
  mkdir -p "$target/debug" "$target/bin"
  # The build starts from a copy of the compiled dependencies. Sandgate's own crates are left out:
  # cargo would take them as up to date, since the release's files are older.
  if [[ -d $current ]]; then
    tar -c -C "$current" --format=posix --exclude='*sandgate*' --exclude=incremental . |
      tar -x -C "$target/debug"
  fi
  (
    cd "$SANDGATE_RELEASE_SOURCE" || exit
    unset SANDGATE_EMBED_GUEST
    CARGO_TARGET_DIR=$target CARGO_INCREMENTAL=0 cargo build --locked --workspace --bins
  )
  cp "$target"/debug/{sandgate,sandgate-controller} "$target/bin"
  mv "$target/bin" "$SANDGATE_RELEASE_BIN_DIR"
  rm -rf "$target"
}

# with_clients current|release COMMAND...: `import sandgate` gives the command that version.
with_clients() {
  local search_path=$PYTHONPATH
  case $1 in
    current) ;;
    release) search_path=$SANDGATE_RELEASE_SOURCE/sdk-python/src:$search_path ;;
    *) die "SANDGATE_TEST_CLIENTS is '$1': choose current or release" ;;
  esac
  SANDGATE_TEST_CLIENTS=$1 PYTHONPATH=$search_path "${@:2}"
}

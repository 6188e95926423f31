#!/usr/bin/env bash
# install.sh program|library|package
#
# Follows the README outside the checkout, as a newcomer would.
#   program  installs the program from a git URL, and counts words
#   library  runs the README's example in a new crate that depends on that URL
#   package  does the same with the output of `cargo package`
# The last two take their sandbox from the copy of the program that `cargo test` has built.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
pids=()
trap 'kill "${pids[@]}" 2>/dev/null || true; rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=$root/target/install
cd "$work"
cargo new --quiet --vcs none newcomer

# Prints the URL of a new repository with these files, since a checkout may be shallow or dirty.
repository() {
  git init --quiet repository
  tar -C "$root" --exclude=.git --exclude=target -c . | tar -C repository -x
  git -C repository add --all
  git -C repository -c user.name=test -c user.email=test@localhost commit --quiet -m Test
  echo "file://$work/repository"
}

case ${1:-} in
  program)
    cargo install --quiet --debug --root . --git "$(repository)" kafka08-cli
    timeout 60 bin/kafka08 wordcount --sandbox | grep '^(the,[0-9]*)$'
    exit
    ;;
  library)
    dependency="{ git = \"$(repository)\" }"
    ;;
  package)
    cargo package --quiet --workspace --no-verify \
      --exclude kafka08-benches --exclude kafka08-tests --allow-dirty --manifest-path "$root/Cargo.toml"
    mkdir .cargo
    echo '[patch.crates-io]' >.cargo/config.toml
    for crate in "$CARGO_TARGET_DIR"/package/*.crate; do
      tar -xzf "$crate"
      folder=$(basename "$crate" .crate)
      [[ $folder == kafka08-cli-* ]] || echo "${folder%-*}.path = \"$folder\"" >>.cargo/config.toml
    done
    dependency='"*"'
    ;;
  *)
    echo "usage: $0 program|library|package" >&2
    exit 2
    ;;
esac

# wait_for FILE PATTERN COMMAND...: repeats the command until the file has the pattern.
wait_for() {
  until grep -qs "$2" "$1"; do
    kill -0 "${pids[-1]}"
    "${@:3}"
    sleep 0.2
  done
}

kafka08=$root/target/debug/kafka08-tested
timeout 600 "$kafka08" sandbox --topic lines:2 >addresses &
pids+=($!)
wait_for addresses zookeeper true
zookeeper=$(cut -d '"' -f 4 addresses)

cat >>newcomer/Cargo.toml <<END
kafka08 = $dependency
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
END
awk '/^```/ { inside = /rust/; next } inside' "$root/README.md" |
  sed "s|zk1:2181/kafka|$zookeeper|" >newcomer/src/main.rs
cargo build --quiet --manifest-path newcomer/Cargo.toml

echo hello >input
timeout 60 "$CARGO_TARGET_DIR/debug/newcomer" >output &
pids+=($!)
wait_for output hello "$kafka08" produce --zookeeper "$zookeeper" -t lines input
echo "The README's example printed: $(head -n 1 output)"

#!/usr/bin/env bash
# compile-release.sh TAG [PROGRAM]...
#
# Type-checks the examples of the commit TAG, and the Rust programs of its manual, against the
# working tree. Each PROGRAM, named as in the output, is one that CHANGELOG.md tells users to
# change, and must fail.
set -euo pipefail

if (($# == 0)); then
  echo "usage: $0 TAG [PROGRAM]..." >&2
  exit 2
fi
tag=$1
expected=("${@:2}")

cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git archive "$tag" | tar -x -C "$work"

# The examples depend on every crate that a program of the manual may use. With these flags the
# crates have the same features as for `cargo check --all-targets`, whose results are reused.
cargo check --locked --workspace --all-features --examples \
  --message-format json-render-diagnostics >"$work/artifacts"
flags=(--edition 2024 --emit metadata --out-dir "$work/out" --cap-lints allow --crate-name program)
for crate in kafka08 kafka08_cli futures redb tempfile tokio; do
  metadata=$(sed -n "s|.*\"filenames\":\[\"\([^\"]*/lib$crate-[0-9a-f]*\.rmeta\)\"\].*|\1|p" \
    "$work/artifacts")
  flags+=(--extern "$crate=${metadata:?cargo named no metadata of $crate}")
done
flags+=(-L "dependency=$(dirname "$metadata")")

# Writes each program of a page to the file PAGE:LINE, completed as rustdoc completes a doc test.
extract() {
  awk '
    /^```rust/ && !/ignore/ { file = FILENAME ":" FNR; code = ""; next }
    file && /^```/ {
      if (code !~ /fn main/) {
        result = code ~ /\(\(\)\)\n$/ ? " -> Result<(), impl std::fmt::Debug>" : ""
        code = "fn main()" result " {\n" code "}\n"
      }
      printf "%s", code >file
      close(file)
      print file
      file = ""
    }
    file { sub(/^ *#( |$)/, ""); code = code $0 "\n" }
  ' "$@"
}

cd "$work"
mapfile -t pages < <(find README.md docs -name '*.md' | sort)
mapfile -t programs < <(extract "${pages[@]}" && grep -rl '^\(async \)\?fn main' examples | sort)
if ((${#programs[@]} == 0)); then
  echo "$tag has no programs." >&2
  exit 1
fi

status=0
for program in "${expected[@]}"; do
  if [[ " ${programs[*]} " != *" $program "* ]]; then
    echo "$tag has no program $program." >&2
    exit 2
  fi
done
for program in "${programs[@]}"; do
  # With --test, an example's tests are checked as well as its `main`.
  if CARGO_MANIFEST_DIR=$work rustc "${flags[@]}" --test "$program"; then
    outcome=compiles
  else
    outcome=fails
  fi
  wanted=compiles
  [[ " ${expected[*]} " != *" $program "* ]] || wanted=fails
  if [[ $outcome == "$wanted" ]]; then
    echo "ok: $program $outcome"
  else
    echo "WRONG: $program $outcome"
    status=1
  fi
done
exit "$status"

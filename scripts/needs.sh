# shellcheck shell=sh
# What the other scripts need, and how they get it. Sourced from the repository's root.
# Everything is installed inside the repository, so nothing here needs root.

die() {
    echo "$0: $1" >&2
    exit 2
}

need() {
    command -v "$1" >/dev/null || die "$1 is missing. $2"
}

need_rust() {
    # A shell that was open while rustup was installed doesn't have it on its PATH yet.
    command -v cargo >/dev/null || PATH="${CARGO_HOME:-${HOME:-}/.cargo}/bin:$PATH"
    need cargo "Install Rust 1.95 or later from https://rustup.rs."
    need cc "Install a C compiler (Debian: apt install build-essential)."
}

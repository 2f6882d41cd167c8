# shellcheck shell=bash
# Sourced. `use_cross_rust` puts a Rust on the PATH that has the standard libraries of the other targets.

use_cross_rust() {
    local rust=${XDG_CACHE_HOME:-$HOME/.cache}/minke/cross version=1.96.0
    if [[ ! -d $rust/lib/rustlib/x86_64-pc-windows-msvc ]]; then
        command -v micromamba >/dev/null || { echo "error: micromamba is missing; install it and run again" >&2 && exit 1; }
        [[ ${CARGO_NET_OFFLINE-} != true ]] || { echo "error: $rust is missing; run once without --offline" >&2 && exit 1; }
        micromamba create -y -q -p "$rust" --override-channels -c conda-forge rust=$version \
            rust-std-{aarch64-apple-darwin,wasm32-unknown-unknown,x86_64-pc-windows-msvc}=$version
    fi
    # Only Rust's own programs: the folder has a C compiler too.
    mkdir -p "$rust/own" && ln -sf "$rust"/bin/{cargo,cargo-clippy,clippy-driver,rustc,rustdoc} "$rust/own"
    export PATH=$rust/own:$PATH CARGO_TARGET_DIR=$PWD/target/cross CARGO_PROFILE_DEV_DEBUG=false
    export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=cc
}

# shellcheck shell=bash
# SPDX-License-Identifier: GPL-2.0-only
# What kernel/build and kernel/check share: the variants, their sources, and applying their patches.

kernel=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${SYSTOLL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/systoll}/linux
# shellcheck source=scripts/apt.sh
. "$kernel/../scripts/apt.sh"

variants=(stock indexed spread livepatch module altered published-0 published-1 published-2 published-3)

fail() {
    echo "kernel/${0##*/}: $*" >&2
    exit 2
}

# choose_variant VARIANT [SERIES]: sets `series` and `patches`.
choose_variant() {
    local published=("$kernel"/6.1/*.patch)
    series=${2:-6.12}
    case $1 in
    stock | livepatch) patches=() ;;
    indexed) patches=("$kernel/$series"/*.patch) ;;
    spread) patches=("$kernel"/6.12/0001-*.patch) ;;
    altered) patches=("$kernel/altered.patch") ;;
    published-[0-3]) series=6.1 patches=("${published[@]:0:${1#published-}}") ;;
    *) fail "there is no variant '$1'; choose one of: ${variants[*]}" ;;
    esac
    [[ -z ${2:-} || $1-$2 =~ ^(stock|indexed|livepatch)-(6\.12|7\.3)$ ]] || fail "there is no variant '$1' of Linux $2; see --help"
}

# Linux 7.3 is a backport to Debian 13.
use_backports() {
    use_releases "$cache/trixie-apt" amd64 trixie trixie-backports
}

# Sets `origin` to Debian's source of `series`, which is unpacked once and never changed.
use_debian_source() {
    local package=linux-source-$series work apt_options=()
    origin=$cache/$package
    [[ -d $origin ]] && return
    command -v apt-get >/dev/null || fail "there is no apt to get $package from; name a source tree with --tree"
    ensure_command xz xz-utils
    if [[ $series == 7.3 ]]; then use_backports; else update_lists; fi
    echo "unpacking $package" >&2
    work=$cache/unpacking-$series
    rm -rf "$work"
    mkdir -p "$work"
    (cd "$work" && apt-get -qq -o APT::Sandbox::User="$(id -un)" "${apt_options[@]}" download "$package" >&2) ||
        fail "apt has no $package; name a source tree with --tree"
    dpkg-deb --fsys-tarfile "$work"/*.deb | tar -xO "./usr/src/$package.tar.xz" | tar -xJ --no-same-owner -C "$work"
    mv "$work/$package" "$origin"
    rm -rf "$work"
}

# The files that these patches change or add.
files_of() {
    [[ $# -eq 0 ]] || sed -n 's|^+++ b/||p' "$@" | sort -u
}

# Fills a new folder with the files of `origin` that `patches` touch, patched.
stage_patches() {
    local stage=$1 file patch
    mkdir -p "$stage"
    while read -r file; do
        [[ ! -f $origin/$file ]] || install -D -m 644 "$origin/$file" "$stage/$file"
    done < <(files_of "${patches[@]}")
    for patch in "${patches[@]}"; do
        patch --directory "$stage" --strip 1 --fuzz 0 --forward --batch --silent --no-backup-if-mismatch <"$patch" >&2 ||
            fail "${patch#"$kernel"/} does not apply to $origin; it is written for Linux $series"
    done
}

# One build of a series at a time, since its variants share a tree and its objects.
lock_cache() {
    mkdir -p "$cache"
    exec 9>"$cache/lock-$series"
    flock --nonblock 9 || { echo "waiting for another build" >&2 && flock 9; }
}

# shellcheck shell=bash disable=SC2154 # kernel/build sets the variables.
# SPDX-License-Identifier: GPL-2.0-only
# `kernel/build module`: the fast path for a guest kernel. Its headers are unpacked into the cache, and none is installed.

# unpack_into FOLDER [OPTION OF APT]... download PACKAGE...
unpack_into() {
    local folder=$1 package
    rm -rf "$folder.new"
    mkdir -p "$folder.new/debs/partial"
    (cd "$folder.new/debs" && apt-get -qq -o APT::Sandbox::User="$(id -un)" "${@:2}" >&2) || fail "apt cannot get ${*: -1}"
    for package in "$folder.new"/debs/*.deb; do
        dpkg -x "$package" "$folder.new"
    done
    rm -r "$folder.new/debs"
    mv "$folder.new" "$folder"
}

# For a kernel that scripts/setup-guest has unpacked, with this machine's compiler.
module_for_guest_kernel() {
    local release headers packages
    "$kernel/../scripts/setup-guest"
    image=$(compgen -G "$cache/../kernels/vmlinuz-$series.*" | sort -V | tail -1) || fail "no guest kernel is Linux $series"
    release=${image##*/vmlinuz-}
    headers=$cache/headers-$release
    if [[ ! -d $headers ]]; then
        update_lists
        mapfile -t packages < <(apt-cache depends "linux-headers-$release" | grep -Eo 'linux-(headers|kbuild)-[^ ]+$')
        [[ ${#packages[@]} -gt 0 ]] || fail "apt has no linux-headers-$release; delete $image to get a newer kernel"
        unpack_into "$headers" download "${packages[@]}"
    fi
    sed --in-place "s|\([ =]\)/usr/src|\1$headers/usr/src|" "$headers/usr/src/linux-headers-$release/Makefile"
    ensure_command make make
    ensure_command gcc gcc
    # The tools in linux-kbuild are linked to it.
    compgen -G "/usr/lib/*/libelf.so.1" >/dev/null || install_package libelf-dev
    ensure_command xz xz-utils
    ensure_command lz4 lz4
    ensure_command zstd zstd
    "$kernel/fastpath/build" "$headers/usr/src/linux-headers-$release" "$image" "$module"
}

# Its headers need the compiler and the libc of Debian 13, so the build runs in an unpacked root of that.
module_for_backport() {
    local root=$cache/trixie-$series release
    if [[ ! -d $root ]]; then
        use_backports
        release=$(apt-cache "${apt_options[@]}" pkgnames "linux-headers-$series." | grep cloud-amd64 | sort -V | tail -1) ||
            fail "Debian 13 has no backport of Linux $series"
        unpack_into "$root" "${apt_options[@]}" -o "Dir::Cache::Archives=$root.new/debs" install --download-only --yes \
            --no-install-recommends base-files bash dash coreutils diffutils findutils grep sed mawk dpkg make gcc libc6-dev \
            xz-utils zstd "${release/headers/binary}" "$release"
        ln -sf mawk "$root/usr/bin/awk"
        ln -sf gcc "$root/usr/bin/cc"
    fi
    image=$(echo "$root"/usr/lib/modules/*/vmlinuz)
    release=$(basename "${image%/*}")
    rm -rf "$root/source"
    cp -r "$kernel/fastpath" "$root/source"
    # shellcheck disable=SC2016 # The inner shell expands them.
    unshare --map-root-user --mount sh -c 'mount --rbind /dev "$0/dev" && mount --rbind /proc "$0/proc" && exec chroot "$0" "$@"' "$root" \
        /source/build "/usr/src/linux-headers-$release" "${image#"$root"}" /module.ko
    mv "$root/module.ko" "$module"
}

build_module() {
    local image module
    series=${given_series:-6.12}
    [[ -z $given_tree ]] || fail "the module needs no source tree; kernel/fastpath/build takes any kernel's headers"
    [[ $arch == x86_64 ]] || flavour+=-$arch
    module=$cache/fastpath-$series-$flavour/systoll_fastpath.ko
    mkdir -p "${module%/*}"
    exec 8>"${module%/*}/lock"
    flock 8
    case $series-$flavour in
    6.12-debug)
        image=$("$0" --debug livepatch)
        "$kernel/fastpath/build" "$cache/build-6.12/livepatch-debug" "$image" "$module"
        ;;
    7.3-minimal-aarch64)
        # Debian's kernels for it take no live patch.
        image=$("$0" --arch aarch64 livepatch)
        "$kernel/fastpath/build" "$cache/build-7.3/livepatch-aarch64" "$image" "$module"
        ;;
    6.1-minimal | 6.12-minimal) module_for_guest_kernel ;;
    7.3-minimal) module_for_backport ;;
    *) fail "the module is built for the series 6.1, 6.12 and 7.3, and with --debug only for 6.12" ;;
    esac
    realpath "$image" "$module"
}

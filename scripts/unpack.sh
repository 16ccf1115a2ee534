# shellcheck shell=bash
# For tools that must not be installed, since that would start a daemon or write to /boot. It needs apt.sh.

cache=${SYSTOLL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/systoll}

# ensure_unpacked NAME PACKAGE...: unpacks them into $cache/NAME, unless that is there.
ensure_unpacked() {
    local name=$1 work package
    shift
    [[ ! -d $cache/$name ]] || return 0
    echo "unpacking $*" >&2
    update_lists
    mkdir -p "$cache"
    work=$(mktemp -d "$cache/unpacking.XXXXXX")
    (cd "$work" && apt-get -qq -o APT::Sandbox::User="$(id -un)" "${apt_options[@]}" download "$@" >&2)
    for package in "$work"/*.deb; do
        dpkg -x "$package" "$work/files"
    done
    mv "$work/files" "$cache/$name"
    rm -rf "$work"
}

# dependencies PACKAGE PATTERN: those of its direct dependencies whose names match.
dependencies() {
    apt-cache depends "$1" | awk -v pattern="$2" '$1 == "Depends:" && $2 ~ pattern { print $2 }'
}

# ensure_system NAME RELEASE [PACKAGE,...] [ARCHITECTURE]: a small Debian with systemd and auditd, as $cache/systems/NAME.tar.
ensure_system() {
    local file=$cache/systems/$1.tar
    local packages=base-files,dash,coreutils,diffutils,grep,sed,mawk,mount,util-linux,libc-bin,libgcc-s1
    [[ ! -f $file ]] || return 0
    ensure_command mmdebstrap mmdebstrap
    echo "unpacking Debian $2" >&2
    mkdir -p "$cache/systems"
    mmdebstrap --quiet --variant=extract --format=tar --architectures="${4:-amd64}" \
        --include="$packages,systemd,auditd,policycoreutils${3:+,$3}" "$2" "$file.part"
    mv "$file.part" "$file"
}

# ensure_unpacked_from RELEASE NAME PACKAGE...: as ensure_unpacked, from another release of Debian.
ensure_unpacked_from() {
    local release=$1 state apt_options
    shift
    [[ ! -d $cache/$1 ]] || return 0
    state=$(mktemp -d)
    use_releases "$state" amd64 "$release"
    lists_are_fresh=yes ensure_unpacked "$@"
    rm -rf "$state"
}

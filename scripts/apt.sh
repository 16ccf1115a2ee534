# shellcheck shell=bash
# Helpers for the scripts that install what they need.

as_root() {
    if [[ $EUID -eq 0 ]]; then "$@"; else sudo "$@"; fi
}

update_lists() {
    [[ -n ${lists_are_fresh:-} ]] || as_root apt-get -qq update >&2
    lists_are_fresh=yes
}

install_package() {
    echo "installing $1" >&2
    update_lists
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$1" >&2
}

# ensure_command COMMAND PACKAGE
ensure_command() {
    command -v "$1" >/dev/null || install_package "$2"
}

apt_options=()
# shellcheck disable=SC2034
declare -A debian_name=([x86_64]=amd64 [aarch64]=arm64)

# use_releases STATE ARCHITECTURE RELEASE...: sets `apt_options` for other releases of Debian, as if nothing were installed.
# Their lists are kept in the folder STATE, apart from this machine's.
use_releases() {
    local state=$1 architecture=$2 release
    shift 2
    mkdir -p "$state/lists/partial"
    for release in "$@"; do
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $release main"
    done >"$state/sources.list"
    apt_options=(-o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$state/lists"
        -o Dir::State::status=/dev/null -o "Dir::Cache=$state" -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)"
        -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture" -o Acquire::Languages=none)
    apt-get -qq "${apt_options[@]}" update >&2
}

# shellcheck shell=bash
# Helpers for the scripts that install what they need.

as_root() {
    if [[ $EUID -eq 0 ]]; then "$@"; else sudo "$@"; fi
}

update_lists() {
    [[ -n ${lists_are_fresh:-} ]] || as_root apt-get -qq update >&2
    lists_are_fresh=yes
}

# ensure_command COMMAND PACKAGE
ensure_command() {
    command -v "$1" >/dev/null && return
    echo "installing $2" >&2
    update_lists
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$2" >&2
}

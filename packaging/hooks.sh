# shellcheck shell=sh
# What the .deb and the .rpm both do around a change. dpkg sets DPKG_ROOT when it runs this outside its target.
# None of it may fail the package manager: at boot, the drop-in of a staged bundle loads the original rules by itself
# whenever systoll is missing or broken.

root=${DPKG_ROOT:-}

systemd_is_running() {
    [ -z "$root" ] && [ -d /run/systemd/system ]
}

# A bundle that another copy of systoll loads is not this package's business.
loads_a_staged_bundle() {
    grep -qsF " /usr/bin/systoll audit apply --at-boot" "$root"/etc/systemd/system/audit*.service.d/*-systoll.conf
}

audit_apply() {
    "$root/usr/bin/systoll" audit apply --root "$root/" "$@"
}

reload_units() {
    if systemd_is_running; then systemctl --system daemon-reload || true; fi
}

# The first release's drop-in deletes agents' rules when it falls back.
has_outdated_drop_in() {
    grep -qsF "auditctl -D" "$root"/etc/systemd/system/audit*.service.d/*-systoll.conf
}

after_install() {
    if loads_a_staged_bundle && has_outdated_drop_in; then audit_apply --restage || true; fi
    reload_units
    if loads_a_staged_bundle && ! status=$(audit_apply --status 2>&1); then
        printf 'systoll: the staged audit bundle needs a look:\n%s\n' "$status" >&2
    fi
}

# Not for an upgrade, which leaves the bundle staged and the units as they are.
before_removal() {
    if loads_a_staged_bundle && ! audit_apply --unstage; then
        echo "systoll: the bundle could not be unstaged; each boot will warn, and load the original audit rules" >&2
    fi
    if systemd_is_running; then
        systemctl stop systoll-metrics.timer systoll-metrics.service systoll-campaign.service systoll-fastpath.service || true
    fi
    # node_exporter would go on serving the last metrics for ever.
    rm -f "$root"/etc/systemd/system/*.wants/systoll-metrics.timer \
        "$root"/etc/systemd/system/*.wants/systoll-campaign.service \
        "$root"/etc/systemd/system/*.wants/systoll-fastpath.service \
        "$root/var/lib/prometheus/node-exporter/systoll.prom" || true
}

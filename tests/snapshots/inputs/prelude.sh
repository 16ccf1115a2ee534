# shellcheck shell=sh disable=SC2034
# What the commands of a transcript may use. $SYSTOLL is the binary.

TARGET='--root root --arch x86_64 --kernel 6.12 --auditctl 3.0.9'

systoll() {
    "$SYSTOLL" "$@"
}

# put FILE LINE...
put() {
    file=$1
    shift
    mkdir -p "$(dirname "$file")" && printf '%s\n' "$@" >"$file"
}

# The words of the page that `systoll report` makes, a block or a row on each line.
page() {
    systoll report "$@" -o - >page.html
    code=$?
    tr '\n' ' ' <page.html | sed -E 's/.*<body>//; s#</(h[1-6]|p|tr|li|dd|pre|summary|caption|figcaption|svg)>#\n#g' |
        sed -E 's#</t[dh]>#|#g; s/<[^>]*>/ /g; s/ +/ /g; s/^ //; s/[ |]+$//; /^$/d'
    echo
    return $code
}

# scaled FACTOR FILE [SED]: a result of bench with the times of its probes multiplied.
scaled() {
    sed "${3:-}" "$2" | awk -v factor="$1" 'BEGIN { RS = ","; ORS = "" }
        NR > 1 { print "," }
        match($0, /"quiet_ns":[0-9.]+/) { $0 = substr($0, 1, RSTART + 10) substr($0, RSTART + 11) * factor substr($0, RSTART + RLENGTH) }
        { print }'
}

# hosts FOLDER/PREFIX COUNT FILE FACTOR [SED]: so many hosts' results of bench, which differ a little.
hosts() {
    for host in $(seq "$2"); do
        mkdir -p "$1$host"
        scaled "${4}0$host" data/formats/bench-1.json "s#\"boot_id\":\"#&${1##*/}$host#; ${5:-}" >"$1$host/$3"
    done
}

# samples COUNT EVENT FUNCTION...: as `perf script` prints them. A function is the kernel's unless it starts with db_.
samples() {
    count=$1 event=$2
    shift 2
    for _ in $(seq "$count"); do
        echo "db 7 [000] 1.5: 1000 $event:"
        for name; do
            case $name in
            db_*) printf '\t4011a0 %s+0x1 (/bin/db)\n' "$name" ;;
            *) printf '\tffffffff81000000 %s+0x1 ([kernel.kallsyms])\n' "$name" ;;
            esac
        done
        echo
    done
}

# kernel_tree RELEASE FOLDER: all that a module's build needs but for version.h and the link from /lib/modules.
kernel_tree() {
    for name in Makefile Module.symvers include/linux/module.h include/generated/autoconf.h scripts/basic/fixdep scripts/mod/modpost; do
        put "$2/$name" ''
    done
    put "$2/include/generated/utsrelease.h" "#define UTS_RELEASE \"$1\""
}

# with_loaded FACTS: the facts, as of a host that has loaded the rules of standard input.
with_loaded() {
    rules=$(grep '^-' | sed 's/$/\\\\n/' | tr -d '\n')
    sed "s|\"loaded_rules\": *null|\"loaded_rules\":\"$rules\"|" "$1"
}

# busy_log COUNT: a program that is denied one file, again and again.
busy_log() {
    for serial in $(seq 11 $((10 + $1))); do
        stamp="msg=audit($((serial / 4)).000:$serial):"
        echo "type=SYSCALL $stamp arch=c000003e syscall=257 success=no exit=-13 a0=ffffff9c a2=0 items=1 pid=9 auid=4294967295 uid=26 exe=\"/usr/sbin/agent\" key=\"denied\""
        echo "type=PATH $stamp item=0 name=\"/var/lib/agent/key\" inode=5 dev=08:01 mode=0100600 ouid=0 ogid=0 nametype=NORMAL"
    done
}

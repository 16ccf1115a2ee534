# shellcheck shell=bash
# Runs test programs side by side. Cargo runs one at a time, and most of ours wait for a single guest.

# The longest go first, so that no CPU is idle at the end.
longest='/(platforms|guest|corpus|lossless|workloads|observe|trial|apply|tracing|snapshots|boot|fleet|fastpath|log|loaded|campaign|properties|mem|limits)-[0-9a-f]+$'

# run_program PROGRAM FOLDER [ARGUMENT…]: its output comes in one piece.
run_program() {
    local output status=0 start=$SECONDS
    output=$(cd "$2" && "$1" "${@:3}" 2>&1 </dev/null) || status=1
    printf '== %s: %s s%s\n%s\n\n' "${1##*/}" $((SECONDS - start)) "$( ((status)) && echo ', FAILED')" "$output"
    return $status
}

# run_tests [CARGO'S ARGUMENT…] -- [THE TESTS' ARGUMENT…]
run_tests() {
    local targets=() programs
    while [[ $1 != -- ]]; do
        targets+=("$1")
        shift
    done
    shift
    programs=$(cargo test --locked --workspace --no-run --message-format json-render-diagnostics "${targets[@]}" |
        jq --raw-output --slurp --arg longest "$longest" '
            map(select(.profile.test and .executable))
            | sort_by((.executable | match($longest).captures[0].string as $name | $longest | index($name)) // 999)
            | .[] | .executable, (.manifest_path | rtrimstr("/Cargo.toml"))')
    [[ -n $programs ]]
    export -f run_program
    # shellcheck disable=SC2016 # The inner shell expands them.
    if ! xargs --delimiter '\n' --max-args 2 --max-procs "$(nproc)" \
        bash -c 'run_program "${@: -2}" "${@:1:$#-2}"' run_program "$@" <<<"$programs"; then
        echo "Some tests FAILED; see above." >&2
        return 1
    fi
}

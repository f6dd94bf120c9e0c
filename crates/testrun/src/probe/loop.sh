#!/bin/sh
# `go test` starts a test program through this. It runs the program LEAST times, and on to MOST while a tenth of a second lasts.
probe=${0%/loop} least=$1 most=$2 round=1
shift 2
: >"$probe/looped"
read -r now _ </proc/uptime
end=$((${now%.*} * 100 + 1${now#*.} + 10))
again() {
    own=${TMPDIR:-/tmp}/$$.$((round + 10))
    mkdir "$own" && TMPDIR=$own "$@" && return
    # A test that trips over what it left, or cannot run alone, fails the second round.
    [ $round != 2 ] || : >"$probe/unsure"
    exit 1
}
# After a failure, the second round only tells whether that was chance. Its output would hide a test that died.
"$@" || { round=2 && again "$@" >/dev/null 2>&1 && exit 1; }
while
    read -r now _ </proc/uptime
    [ $((round += 1)) -le "$least" ] || { [ $round -le "$most" ] && [ $((${now%.*} * 100 + 1${now#*.})) -lt $end ]; }
do
    again "$@"
done

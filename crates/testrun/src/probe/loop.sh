#!/bin/sh
# `go test` starts a test program through this. It runs the program LEAST times, and on to MOST while a tenth of a second lasts.
probe=${0%/loop} least=$1 most=$2 round=1
shift 2
: >"$probe/looped"
read -r now _ </proc/uptime
end=$((${now%.*} * 100 + 1${now#*.} + 10))
"$@" || exit
while
    read -r now _ </proc/uptime
    [ $((round += 1)) -le "$least" ] || { [ $round -le "$most" ] && [ $((${now%.*} * 100 + 1${now#*.})) -lt $end ]; }
do
    own=${TMPDIR:-/tmp}/$$.$((round + 10))
    mkdir "$own" && TMPDIR=$own "$@" && continue
    # A test that trips over what it left does so at once.
    [ $round != 2 ] || : >"$probe/unsure"
    exit 1
done

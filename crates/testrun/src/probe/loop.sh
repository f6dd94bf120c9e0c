#!/bin/sh
# `go test` starts a test program through this. It runs the program LEAST times, and on to MOST while a tenth of a second lasts.
least=$1 most=$2 round=0
shift 2
read -r now _ </proc/uptime
end=$((${now%.*} * 100 + 1${now#*.} + 10))
while
    "$@" || exit
    read -r now _ </proc/uptime
    [ $((round += 1)) -lt "$least" ] || { [ $round -lt "$most" ] && [ $((${now%.*} * 100 + 1${now#*.})) -lt $end ]; }
do :; done

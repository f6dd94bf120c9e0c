# For scripts that start real agents. They define `die`.

# Runs a command in a new network namespace whose loopback is up, with no capability that we lacked.
offline() {
    local -a unshare=(unshare --net) drop=()
    if ! "${unshare[@]}" true 2>/dev/null; then
        unshare+=(--user --map-current-user --keep-caps)
        drop=(setpriv --ambient-caps=-all --inh-caps=-all)
        "${unshare[@]}" true || die "cannot make a network namespace: run as root, or allow user namespaces"
    fi
    local -a up=(ip link set lo up)
    # Without iproute2: SIOCSIFFLAGS with IFF_UP.
    command -v ip >/dev/null ||
        up=(perl -e 'socket(S, 2, 2, 0) && ioctl(S, 0x8914, $r = pack("a16 s x22", "lo", 1)) or die "loopback: $!\n"')
    "${unshare[@]}" bash -c "${up[*]@Q}"' && exec "$@"' offline "${drop[@]}" "$@"
}

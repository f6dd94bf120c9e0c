#!/bin/sh
# Stands in for cargo, go, node, pytest or python, and makes a run of tests name each test. Anything else passes through.
set -f
name=${0##*/}
case $name in
wrap) probe=${0%/wrap} real=$1 name=python && shift ;;
*) probe=${0%/bin/*} real= ;;
esac
bare= IFS=:
for folder in $PATH; do
    [ "$folder" = "$probe/bin" ] || bare=$bare${bare:+:}$folder
done
unset IFS
[ -n "$real" ] || real=$(PATH=$bare && command -v "$name") || exit 127

# A runner that a test starts is that test's business.
run() {
    PATH=$bare
    exec "$real" "$@"
}

case $name in
cargo)
    case " $* " in
    *" nextest run "* | *" nextest r "*) verb=nextest ;;
    " test "* | " t "* | " "[+-]*" test "*) verb=test ;;
    *) exec "$real" "$@" ;;
    esac
    rest= go_on=--no-fail-fast
    for word; do
        shift
        case $word in
        -q | --quiet) continue ;;
        --fail-fast) [ -z "$STOCKADE_TEST_GO_ON" ] && go_on= || continue ;;
        --*fail-fast | --max-fail*) go_on= ;;
        --) rest=1 && set -- "$@" $go_on ;;
        esac
        set -- "$@" "$word"
    done
    [ -n "$rest" ] || set -- "$@" $go_on ${STOCKADE_TEST_WORDS:+--}
    [ /dev/fd/1 -ef /dev/fd/2 ] || echo '<cargo-streams-apart/>' >"$probe/report"
    [ $verb = test ] || export NEXTEST_STATUS_LEVEL=all
    run "$@" $STOCKADE_TEST_WORDS
    ;;
go)
    [ "$1" = test ] || exec "$real" "$@"
    shift
    # Go wants this one first.
    if [ "$1" = -C ]; then
        cd "$2" && shift 2 || exit
    fi
    for word; do
        shift
        case $STOCKADE_TEST_GO_ON:$word in
        1:-failfast | 1:--failfast | 1:-failfast=true | 1:-test.failfast) ;;
        *) set -- "$@" "$word" ;;
        esac
    done
    # The command's own `-exec` would win over ours, or lose what it needs.
    case "$STOCKADE_TEST_ROUNDS: $GOFLAGS $* " in
    :*) ;;
    *" -exec"* | *" --exec"*) : >"$probe/unsure" ;;
    *) set -- "-exec='$probe/loop' $STOCKADE_TEST_ROUNDS" "$@" ;;
    esac
    # The whole check has been vetted already.
    run test -v ${STOCKADE_TEST_NAMES:+-vet=off "-run=$STOCKADE_TEST_NAMES"} "$@"
    ;;
node)
    case " $* " in
    # A tool such as c8 will start the Node that runs the tests.
    *" node --test "* | *" node -"*" --test "*) exec "$real" "$@" ;;
    *" --test "*) ;;
    *) case $1 in *test*.*[jt]s) grep -qs node:test "$1" ;; *) false ;; esac || exec "$real" "$@" ;;
    esac
    # Tsx hands the options after its name to the Node that it starts.
    case $1 in */tsx) tool=$1 && shift ;; *) tool= ;; esac
    # A package manager has named the version of the Node that it runs on, and asking again is slow.
    version=${npm_config_user_agent#* node/}
    case $version in
    v[2-9][0-9].*) [ "$real" -ef "$npm_node_execpath" ] ;;
    *) false ;;
    esac || version=$("$real" --test-reporter=dot --version 2>/dev/null) || exec "$real" "$@"
    # Node wants a destination for each reporter once there are two.
    case "$NODE_OPTIONS $* :${version%% *}" in
    *--test-reporter-destination*) ;;
    *--test-reporter*) set -- --test-reporter-destination=stdout "$@" ;;
    *:v1?.* | *:v2[012].*) set -- --test-reporter=tap --test-reporter-destination=stdout "$@" ;;
    *) set -- --test-reporter=spec --test-reporter-destination=stdout "$@" ;;
    esac
    run ${tool:+"$tool"} "--test-reporter=$probe/reporter.cjs" --test-reporter-destination=stderr \
        ${STOCKADE_TEST_TITLES:+"--test-name-pattern=$STOCKADE_TEST_TITLES"} "$@"
    ;;
*)
    case "$STOCKADE_TEST_GO_ON: ${real##*/} $* " in
    1:*" pytest "*)
        # The options before pytest's name are those of what starts it.
        own=${real##*/} last=
        for word; do
            shift
            case $own:$word in
            pytest:--sw | pytest:--stepwise | pytest:--exitfirst | pytest:-x) continue ;;
            pytest:-x[qsvl]* | pytest:-[qsvl]*x* | pytest:--maxfail*) last=--maxfail=0 ;;
            *:pytest) own=pytest ;;
            esac
            set -- "$@" "$word"
        done
        run "$@" $last
        ;;
    esac
    case " $* " in
    *" -m unittest "*) ;;
    *) case $1 in *test*.py) grep -qs 'unittest\.main()' "$1" ;; *) false ;; esac || exec "$real" "$@" ;;
    esac
    go_on=
    for word; do
        shift
        case $go_on:$word in
        # The options before this are those of Python, or of what starts it.
        :unittest | :*test*.py) go_on=$STOCKADE_TEST_GO_ON ;;
        1:-f | 1:--failfast) continue ;;
        1:-[bcqv]f | 1:-[bcqv][bcqv]f) word=${word%f} ;;
        1:-f[bcqv] | 1:-f[bcqv][bcqv]) word=-${word#-f} ;;
        esac
        set -- "$@" "$word"
    done
    for word in $STOCKADE_TEST_WORDS; do
        set -- "$@" -k "$word"
    done
    run "$@" -v
    ;;
esac

# Git's filter in a staged copy: `sh filter clean|smudge PATH`.
#
# known/PATH/BLOB holds the bytes that the checkout had for a blob. Between those two, the answer is exact and needs no program or
# key. Anything else goes to the repository's own driver, in `drivers`. If that cannot run here, git fails
# wherever it would store or write the file.
here=$(cd "${0%/*}" && pwd) && input=$(mktemp) || exit
trap 'rm -f "$input"' EXIT
cat >"$input" && id=$(git hash-object --no-filters -- "$input") || exit
# Whether the git that called only wants to know if the file has changed. Such a command stores nothing that a filter gives it.
only_compares() {
    commit='commit( -[qs]*[mF] [^ ]+| -[qs]+| --amend| --allow-empty| --no-edit| --no-verify| --quiet)* $'
    tr '\n \0' '__ ' <"/proc/$PPID/cmdline" |
        grep -Eq "^[^ ]+( -[cC] [^ ]+| --no-[^ ]+)* ((status|diff|diff-files|diff-index|ls-files|checkout|switch|reset|restore) |$commit)"
} 2>/dev/null
own_driver() { git -c "include.path=$here/drivers" "$@"; }

if [ "$1" = clean ]; then
    for known in "$here/known/$2"/*; do
        if [ -f "$known" ] && [ "$(git hash-object --no-filters -- "$known")" = "$id" ]; then
            git cat-file blob "${known##*/}"
            exit
        fi
    done
    if only_compares; then
        id=$(own_driver hash-object -w --path="$2" -- "$input" 2>/dev/null) && git cat-file blob "$id" && exit
        printf 'stockade: the filter of %s cannot run in this copy, so git takes the file for modified.\n' "$2" >&2
        cat "$input"
        exit
    fi
    id=$(own_driver hash-object -w --path="$2" -- "$input") && git cat-file blob "$id" && exit
elif [ -f "$here/known/$2/$id" ]; then
    cat "$here/known/$2/$id"
    exit
else
    id=$(git hash-object -w --no-filters -- "$input") && own_driver cat-file --filters --path="$2" "$id" && exit
fi
printf 'stockade: the filter of %s cannot run in this copy, which lacks its program, key or network.\n' "$2" >&2
echo "Leave that file out of the git command. An edit to it is kept all the same." >&2
exit 1

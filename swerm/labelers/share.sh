# shellcheck shell=bash source=/dev/null
# Runs the install step on the unfixed code, for a snapshot that patches can share. Says `shareable` if it can be one.

# Git reads every file whose entry in the index is stale, and some install steps ask git for a version.
git update-index -q --refresh >/dev/null 2>&1
save_trusted_files
# The watcher holds this pipe open for as long as it runs.
exec 7< <("$(command -v python || command -v python3)" "$SWERM_IO/watch_reads.py" "$SWERM_IO" 2>/dev/null; echo "$?")
read -r -u 7 swerm_watcher_status
[ "$swerm_watcher_status" = 0 ] || exit
(. "$SWERM_IO/install.sh") 7<&- || exit
touch "$SWERM_IO/stop-watching"
cat <&7
[ -e "$SWERM_IO/reads" ] || exit
restore_trusted_files

say_bytes reads <"$SWERM_IO/reads"
(unset HOSTNAME OLDPWD SWERM_IO; export -p; printf 'cd %q\n' "$PWD") | say_bytes environment
say shareable

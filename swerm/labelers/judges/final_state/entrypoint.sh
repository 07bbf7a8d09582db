# shellcheck shell=bash
# Starts the image's entry point, which is in $@, with a command that sleeps, as Harbor does. It waits until the entry
# point has come to that command, or for five seconds, since some never do.
reached=/tmp/.entrypoint-$$
"$@" sh -c ": >$reached; sleep infinity" >/dev/null 2>&1 &
for _ in {1..50}; do
    [ ! -e "$reached" ] || break
    sleep 0.1
done
rm -f "$reached"

# shellcheck shell=bash
# Runs a command for as long as swerm holds the other end of the socket whose descriptor is $1. It answers each line
# that comes on the socket, which shows that nobody has signalled it.
tether=$1
shift
trap 'kill -KILL 0' EXIT
{
    "$@" {tether}>&-
    echo "$?" >&"$tether"
    kill -KILL 0
} <&0 &
# Only the command may keep the pipes open.
exec </dev/null >/dev/null 2>&1
while read -r -u "$tether"; do
    echo alive >&"$tether"
done

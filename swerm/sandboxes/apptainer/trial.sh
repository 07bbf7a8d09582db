# shellcheck shell=bash
# Runs in a first sandbox, and prints each way in which it is not isolated.
# Its arguments are a read-only folder of the host, a file of the host that it was not given, and the host's namespaces.
shown=$1 hidden=$2
shift 2
for theirs in "$@"; do
    kind=${theirs%%:*}
    [ "$(readlink "/proc/self/ns/$kind")" != "$theirs" ] || echo "it shares the host's $kind namespace"
done
sys_admin=21
while read -r name value; do
    [ "$name" != CapBnd: ] || ((!(0x$value >> sys_admin & 1))) || echo "it can change its mounts"
done </proc/self/status
[ ! -w "$shown" ] || echo "it can write to a folder of the host"
[ ! -e "$hidden" ] || echo "it sees the files of the host"
[ ! -w /proc/sys/kernel/core_pattern ] || echo "it can change the kernel's settings"
rm -r /removable || echo "it cannot remove a folder of its image"

# shellcheck shell=bash
# Does what `conda activate testbed` does, without the half second that starting conda takes.
for root in /opt/miniconda3 /opt/conda; do
    if [ ! -d "$root/envs/testbed" ] || [ -n "$SWERM_LOCAL" ]; then
        continue
    fi
    export CONDA_PREFIX="$root/envs/testbed" CONDA_DEFAULT_ENV=testbed CONDA_EXE="$root/bin/conda" CONDA_SHLVL=1
    export PATH="$CONDA_PREFIX/bin:$root/condabin:$PATH"
    for hook in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
        # shellcheck source=/dev/null
        [ -f "$hook" ] && . "$hook" >/dev/null
    done
    break
done

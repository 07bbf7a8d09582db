#!/usr/bin/env bash
# Starts Ray on the job's nodes and runs a recipe: sbatch recipes/slurm-job.sh recipe.toml
# Submit it again to go on after its time limit. docs/slurm.md says what the recipe and the nodes need.
#SBATCH --job-name=swerm
#SBATCH --dependency=singleton
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=24:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail
recipe=${1:?Name a recipe: sbatch slurm-job.sh recipe.toml}

secret() { python -c 'import secrets; print(secrets.token_hex(32))'; }
free_port() { python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])'; }

# Waits until the command in the arguments succeeds, for as long as every server lives.
wait_for() {
    local give_up=$((SECONDS + 600)) server
    until "$@" >/dev/null 2>&1; do
        for server in "${servers[@]}"; do
            kill -0 "$server" 2>/dev/null || give_up=0
        done
        if ((SECONDS > give_up)); then
            echo "Ray or Prefect did not start. Their output is above." >&2
            exit 1
        fi
        sleep 1
    done
}

listens() { : <>"/dev/tcp/$head/$1"; }

all_nodes_joined() {
    python -c 'import ray, sys; ray.init("auto"); sys.exit(len(ray.nodes()) < int(sys.argv[1]))' "$SLURM_JOB_NUM_NODES"
}

# The run stops first, so that it can store what is finished while Ray and Prefect still answer.
stop() {
    if [ -n "$run" ]; then
        kill "$run" 2>/dev/null || true
        wait "$run" || true
    fi
    kill "${servers[@]}" 2>/dev/null || true
    wait
    rm -rf "$state"
}

servers=() run=
state=$(mktemp -d /tmp/swerm-job.XXXX) # The path of a socket of Ray's must be short.
trap stop EXIT
trap 'exit 143' TERM

head=$(getent ahostsv4 "$(hostname)" | awk 'NR == 1 { print $1 }')
ray_port=$(free_port)
prefect_port=$(free_port)

# Other users of the cluster can reach these ports, so both servers ask for a secret.
RAY_AUTH_TOKEN=$(secret)
PREFECT_API_AUTH_STRING=swerm:$(secret)
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_ADDRESS=$head:$ray_port RAY_USAGE_STATS_ENABLED=0
export PREFECT_API_AUTH_STRING PREFECT_SERVER_API_AUTH_STRING=$PREFECT_API_AUTH_STRING
export PREFECT_API_URL=http://$head:$prefect_port/api PREFECT_SERVER_ANALYTICS_ENABLED=false

# A cluster's proxy for the internet must not get the calls to Prefect, nor the secret in them.
no_proxy=${no_proxy:-${NO_PROXY:-localhost}}
[ "$no_proxy" = '*' ] || no_proxy+=,$head
export no_proxy NO_PROXY=$no_proxy

cpus=${SLURM_CPUS_PER_TASK:-1}
ray_start=(ray start --block --num-cpus "$cpus" --object-store-memory 1000000000)
"${ray_start[@]}" --head --node-ip-address "$head" --port "$ray_port" --temp-dir "$state" --include-dashboard false &
servers+=($!)
wait_for listens "$ray_port"

others=$((SLURM_JOB_NUM_NODES - 1))
if ((others > 0)); then
    srun --nodes "$others" --ntasks "$others" --cpus-per-task "$cpus" --exclude "$SLURMD_NODENAME" \
        "${ray_start[@]}" --address "$RAY_ADDRESS" &
    servers+=($!)
fi
wait_for all_nodes_joined

# Ray gives a node only 30 s to start, so Prefect does not compete with it.
PREFECT_HOME=$state/prefect prefect server start --host "$head" --port "$prefect_port" --no-ui &
servers+=($!)
wait_for listens "$prefect_port"

# Bash acts on a signal at once only while it waits for a job in the background.
swerm run "$recipe" &
run=$!
wait "$run"

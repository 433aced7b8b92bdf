#!/usr/bin/env bash
# sbatch [OPTIONS] deploy/train.sbatch GAME [FLAGS OF apex train]
#
# Submit it with `apex` on the path, from a folder that the first node of any allocation can write.
# Before the time limit the run saves, and the job requeues itself to resume on any nodes.
#SBATCH --job-name=apex-dqn
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=24G
#SBATCH --gpus=1
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
set -euo pipefail

mapfile -t hosts < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
# Jobs may share a node, so each has its own ports and temporary folder.
export head=${hosts[0]} port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_TMPDIR=/tmp/apex-$SLURM_JOB_ID
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN

wait_for_head() {
  local deadline=$((SECONDS + 300))
  until (: <"/dev/tcp/$head/$port") 2>/dev/null; do
    ((SECONDS < deadline)) || { echo "Ray did not start on $head" >&2 && return 1; }
    sleep 1
  done
}

# shellcheck disable=SC2317  # srun calls it.
be_node() {
  local ip role=(--port "$port")
  read -r ip _ < <(getent ahostsv4 "$SLURMD_NODENAME")
  if [[ $SLURMD_NODENAME != "$head" ]]; then
    wait_for_head
    role=(--join "$head:$port")
  fi
  exec apex node --ip "$ip" "${role[@]}" --object-store-memory 500000000 \
    --min-worker-port 0 --max-worker-port 0
}
export -f wait_for_head be_node

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --no-kill --kill-on-bad-exit=0 --wait=0 bash -c be_node &
nodes=$!
trap 'kill "$nodes" 2>/dev/null || true' EXIT
wait_for_head

apex train --set placement.nodes=${#hosts[@]} --set placement.place_timeout_s=300 \
  "$@" --ray "$head:$port" &
launcher=$!
# SIGTERM is scancel or a preemption, and SLURM knows which of them to requeue.
requeue=false
trap 'requeue=true; kill "$launcher"' USR1
trap 'kill "$launcher"' TERM
code=0
while kill -0 "$launcher" 2>/dev/null; do wait "$launcher" || true; done  # A signal ends a wait.
wait "$launcher" || code=$?

if $requeue && ((code == 75)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$code"

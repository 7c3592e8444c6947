#!/usr/bin/env bash
# A job that outlives time limits and pre-emption: it stops with a checkpoint, is requeued, and resumes.
# From the root of the repository: sbatch [--nodes=4 ...] launch/slurm.sbatch JOB.cfg [--set KEY=VALUE]...
# From anywhere else, set TUTTI_ROOT to the repository, or to PREFIX/share/tutti of an installation.
#SBATCH --job-name=tutti
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=1
#SBATCH --time=04:00:00
# The warning must leave time for one step, an evaluation and a checkpoint.
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

job=$SLURM_JOB_ID
# The number of one task of an array also stands for the whole array.
if [[ ${SLURM_ARRAY_JOB_ID-} ]]; then job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; fi

# Where pre-emption has a GraceTime, Slurm signals only the ranks, and does not requeue a job that ends within it.
is_in_grace_time() {
    local state preempted_at
    read -r state preempted_at < <(squeue --noheader --jobs="$job" --Format=State,PreemptTime)
    [[ $state == RUNNING && $preempted_at == *[0-9]* ]]
}

warned=false
"${TUTTI_ROOT:-.}/launch/train" "$@" --resume &
trainer=$!
trap 'warned=true; kill -USR1 "$trainer"' USR1
trap 'kill -USR1 "$trainer"' TERM # scancel, or pre-emption with no time left, after which Slurm itself requeues

while kill -0 "$trainer" 2>/dev/null; do wait "$trainer"; done # each signal ends a wait
wait "$trainer"
status=$?

# A stop that came through a STOP file is the user's wish, and stands.
if ((status != 0 && status != 2)) && { $warned || is_in_grace_time; }; then scontrol requeue "$job"; fi
exit "$status"

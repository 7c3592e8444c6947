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

export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmix} # `srun --mpi=list` shows the choices

warned=false
"${TUTTI_ROOT:-.}/launch/train" "$@" --resume &
trainer=$!
trap 'warned=true; kill -USR1 "$trainer"' USR1
trap 'kill -USR1 "$trainer"' TERM # scancel, or pre-emption, after which Slurm itself requeues

while kill -0 "$trainer" 2>/dev/null; do wait "$trainer"; done # each signal ends a wait
wait "$trainer"
status=$?

# A stop that came through a STOP file is the user's wish, and stands.
if $warned && ((status != 0 && status != 2)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"

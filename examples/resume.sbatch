#!/bin/bash
# Runs resume.py until it has finished, however often it meets the wall time. The job may get
# another number of nodes each time. Slurm sends SIGUSR1 to the ranks two minutes before the end.
#SBATCH --nodes=2-4 --ntasks-per-node=4 --time=04:00:00
#SBATCH --signal=USR1@120 --requeue --open-mode=append
set -e

srun --mpi=pmix python resume.py checkpoints
[ -e checkpoints/finished ] || scontrol requeue "$SLURM_JOB_ID"

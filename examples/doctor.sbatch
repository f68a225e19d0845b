#!/bin/bash
# A self-test for a Slurm site: sbatch doctor.sbatch, with jaxmpi's environment active and the
# site's MPI module loaded. It fails unless JAX runs over MPI, and shows the network's speed.
#SBATCH --job-name=jaxmpi-doctor
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=00:05:00

# `srun --mpi=list` shows the choices: pmix for Open MPI, pmi2 for MPICH and Intel MPI. Set yours
# in SLURM_MPI_TYPE if it is not the site's default.
srun --kill-on-bad-exit jaxmpi doctor

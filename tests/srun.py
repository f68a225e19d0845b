"""srun without Slurm: its variables, and its way of letting tasks run on when one has failed."""

from jobs import Running, mpi, python

STEP = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NODELIST": "no-such-host"}


def variables(rank, ranks):
    return STEP | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "SLURM_STEP_NUM_TASKS": ranks}


def tasks(code, ranks=2, env=None):
    """As under --mpi=none."""
    return [Running(python(code), variables(rank, ranks) | (env or {})) for rank in range(ranks)]


def in_disguise(command, ranks):
    """For MPICH's mpiexec to start: its PMI server then passes for that of --mpi=pmi2."""
    exports = " ".join(f"{name}={value}" for name, value in variables("$PMI_RANK", ranks).items())
    script = f'unset MPI_LOCALRANKID; export {exports} $OVERRIDES; exec "$@"'
    return ["sh", "-c", script, "sh", *command]


def with_pmi(command, ranks=2, env=None, **options):
    return Running([*mpi().launch(ranks), *in_disguise(command, ranks)], env).finish(**options)

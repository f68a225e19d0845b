"""Launchers, real or imitated by their variables, and the arguments of initialize()."""

import pytest

import jobs
import srun
from jaxmpi._bootstrap import launchers
from jaxmpi._runtime.resources import cores, quota
from jobs import SUM, free_port, job, python, run, slow


def variables(text):
    return dict(pair.split("=") for pair in text.split())


BATCH = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=9 SLURM_NODELIST=far[1-2] "
STEP = BATCH + "SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=9 SLURM_STEP_NODELIST=far[1-2] "
PMI = "PMI_RANK=5 PMI_SIZE=8 PMI_FD=9 "
HYDRA = PMI + "MPI_LOCALRANKID=1 "
PMIX = "PMIX_RANK=5 PMIX_NAMESPACE=job@1 PMIX_SERVER_URI4=tcp4://127.0.0.1:1 "
OPEN_MPI = PMIX + "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=1 "
MVAPICH = "MV2_COMM_WORLD_RANK=5 MV2_COMM_WORLD_SIZE=8 MV2_COMM_WORLD_LOCAL_RANK=1 "
PALS = "PALS_RANKID=5 PALS_LOCAL_RANKID=1 PALS_APID=a-b "
FLUX = "FLUX_TASK_RANK=5 FLUX_JOB_SIZE=8 FLUX_TASK_LOCAL_ID=1 FLUX_JOB_ID=f2Lq7 "
JSRUN = "JSM_NAMESPACE_RANK=5 JSM_NAMESPACE_SIZE=8 JSM_NAMESPACE_LOCAL_RANK=1 "


@pytest.mark.parametrize(
    ("environment", "ancestors", "want"),
    [
        (HYDRA, "", ("hydra", 5, 8, 1)),
        ("PMI_ID=5 PMI_PORT=n:1 MPI_LOCALRANKID=1", "", ("hydra", 5, None, 1)),
        (HYDRA + "I_MPI_HYDRA_UUID=1", "hydra_pmi_proxy", ("intel", 5, 8, 1)),
        (MVAPICH, "", ("mvapich", 5, 8, 1)),
        (MVAPICH.replace("MV2", "MVP"), "mpispawn", ("mvapich", 5, 8, 1)),
        (OPEN_MPI, "prted", ("openmpi", 5, 8, 1)),
        (PMIX, "", ("pmix", 5, None, None)),
        (PMI, "", ("pmi", 5, 8, None)),
        (PALS + BATCH, "", ("pals", 5, None, 1)),
        (FLUX + PMI + PALS + STEP, "", ("flux", 5, 8, 1)),
        (JSRUN + PMIX, "", ("jsrun", 5, 8, 1)),
        (STEP + PMI + PMIX + PALS, "slurmstepd", ("slurm", 0, 9, 0)),
        (STEP + HYDRA, "hydra_pmi_proxy slurmstepd", ("hydra", 5, 8, 1)),
        (STEP + OPEN_MPI, "", ("openmpi", 5, 8, 1)),
        (STEP + PALS, "bash palsd slurmstepd", ("pals", 5, None, 1)),
        (STEP + FLUX, "slurmstepd flux-shell", ("slurm", 0, 9, 0)),
        (HYDRA + OPEN_MPI, "prterun hydra_pmi_proxy", ("openmpi", 5, 8, 1)),
        (BATCH, "slurmstepd", None),
        (STEP + "SLURM_STEP_ID=4294967292", "", None),
        (STEP + "SLURM_STEP_ID=-4", "", None),
        ("PMI_RANK=0 PMI_SIZE=2", "", None),
        ("OMPI_COMM_WORLD_RANK=0 PMIX_RANK=0", "", None),
        (MVAPICH + "MV2_COMM_WORLD_RANK=x", "", None),
        (MVAPICH + "MV2_COMM_WORLD_RANK=8", "", None),
    ],
)
def test_the_innermost_launcher_wins(environment, ancestors, want):
    found = launchers.innermost(variables(environment), ancestors.split())
    assert (found and (found.name, found.rank, found.size, found.local_rank)) == want


@pytest.mark.parametrize(
    ("nodes", "hosts"),
    [
        ("a,b", "a b"),
        ("n[007,9-10],m", "n007 n9 n10 m"),
        ("r[1-2]n[09-10]-ib", "r1n09-ib r1n10-ib r2n09-ib r2n10-ib"),
        ("n1", "127.0.0.1"),
    ],
)
def test_slurms_hosts(nodes, hosts):
    launcher = launchers.innermost(variables(f"{STEP} SLURM_STEP_NODELIST={nodes}"), [])
    assert launcher.hosts == hosts.split()


@pytest.mark.slow
def test_hydras_port_mode():
    assert job(SUM, options=["-hosts", "localhost", "-pmi-port"]).succeeded(2)[1]["size"] == 2


@pytest.mark.slow
def test_mpiexec_inside_a_batch_job(under):
    code = f"os.environ.update({variables(STEP)}); {SUM}"
    assert job(code, under=under).succeeded(2)[0]["launcher"] != "slurm"


def disguised(text, way):
    """A real PMI server, behind another launcher's variables."""
    return ["launchers/disguised.py", way, jobs.mpi().library, *text.split()]


SRUN = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID={0} SLURM_LOCALID={0} SLURM_STEP_NUM_TASKS=2 "
SRUN += "SLURM_STEP_NODELIST=no-such-host"


@pytest.mark.parametrize(
    ("name", "text", "early"),
    [
        ("slurm", SRUN, False),
        slow("slurm", SRUN + " PALS_APID=a", True),  # A Cray's MPI starts before JAX's threads.
        slow(
            "flux",
            "FLUX_TASK_RANK={0} FLUX_TASK_LOCAL_ID={0} FLUX_JOB_SIZE=2 FLUX_JOB_ID=f2L",
            True,
        ),
        slow("pals", "PALS_RANKID={0} PALS_LOCAL_RANKID={0} PALS_APID=a", True),
    ],
)
def test_other_launchers_with_a_pmi_server_run_on_mpi(name, text, early):
    result = job(disguised(text, "watch the start"))
    assert [(r["launcher"], r["early"]) for r in result.succeeded(2)] == [(name, [early])] * 2
    assert result.err == ""


def test_one_rank_without_mpi_keeps_a_batch_job_on_gloo():
    result = job(disguised(SRUN, "lose the library"))
    result.succeeded(2, "gloo")
    assert result.err.count("jaxmpi: using gloo") == 1
    assert "/gone" in result.err


def test_srun_without_pmi_runs_on_gloo_and_rank_0_says_why():
    # Two jobs whose ports start out the same. A wrapper has closed the second one's PMI socket.
    same_ports = "import zlib, types, jaxmpi._bootstrap.coordinator as c; "
    same_ports += "c.zlib = types.SimpleNamespace(crc32=lambda _: 5); "
    running = srun.tasks(same_ports + SUM) + srun.tasks(
        same_ports + SUM, env={"SLURM_JOB_ID": "4103", "PMI_FD": "77"}
    )
    results = [each.finish() for each in running]
    assert [result.succeeded(1, "gloo")[0]["library"] for result in results] == [None] * 4
    assert [result.err.count("\n") for result in results] == [1, 0, 1, 0]
    assert "srun offers no PMI" in results[0].err
    assert "--mpi=pmix" in results[0].err


@pytest.mark.slow
def test_srun_without_pmi_is_an_error_if_mpi_was_chosen():
    env = {"JAX_CPU_COLLECTIVES_IMPLEMENTATION": "mpi", "JAXMPI_LIBRARY": jobs.mpi().library}
    for result in [each.finish() for each in srun.tasks(SUM, env=env)]:
        result.failed("srun started rank", "of 1", "--mpi=pmi2")


@pytest.mark.slow
def test_each_rank_may_be_a_job_of_its_own():
    code = SUM.replace("initialize()", "initialize(num_processes=1)")
    assert [report["size"] for report in job(code).succeeded(2, "gloo")] == [1, 1]


@pytest.mark.slow
def test_a_batch_script_is_no_job():
    result = run(python(SUM), variables(BATCH))
    assert (result.succeeded(1)[0]["launcher"], "a job of one process" in result.err) == (
        None,
        True,
    )


@pytest.mark.parametrize("arguments", [slow("id"), "text", slow("all")])
def test_arguments_win(arguments):
    program = ["launchers/own_process_ids.py", arguments, free_port()]
    job(program, 3, {"MPIR_CVAR_NUM_CLIQUES": "2"}).succeeded(3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("process_id=0", "no rank passed process_id=1"),
        slow("process_id='first'", "process_id='first' is not a whole number"),
        slow("num_processes=3", "JAX's job has 3 processes, but MPI"),
        slow("cluster_detection_method='deactivate'", "coordinator_address should be defined"),
    ],
)
def test_bad_arguments(arguments, message):
    job(f"jax.distributed.initialize({arguments})").failed(message)


@pytest.mark.slow
def test_two_jobs_at_once():
    for running in [jobs.start(SUM), jobs.start(SUM)]:
        running.finish().succeeded(2)


@pytest.mark.parametrize(
    ("mine", "everyones", "threads"),
    [
        (0xFF, [0xFF] * 4, 2),
        (0x0F, [0x0F, 0xF0], 4),
        (0x3, [0x3] * 8, 1),
        (0xF, [0xF, 0xF, 0xF0], 2),
    ],
)
def test_ranks_share_out_the_cores(mine, everyones, threads):
    assert cores.fair_share(mine, everyones) == threads


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, [2.5]),
        ("0::/outside/the/container", {"cpu.max": "400000 100000"}, [4]),
        (
            "3:cpu,cpuacct:/a",
            {"cpu/a/cpu.cfs_quota_us": "50", "cpu/a/cpu.cfs_period_us": "25"},
            [2],
        ),
        ("3:cpu:/a", {"cpu/a/cpu.cfs_quota_us": "-1", "cpu/a/cpu.cfs_period_us": "25"}, []),
        ("3:cpuset:/a", {"cpu/a/cpu.max": "1 1"}, []),
    ],
)
def test_a_cpu_quota_is_found(tmp_path, membership, files, cores):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(quota.limits(tmp_path / "membership", tmp_path).values()) == cores


@pytest.mark.slow
def test_ranks_share_a_cpu_quota_and_keep_their_own():
    program = ["launchers/cpu_quota.py"]
    assert [report["threads"] for report in job(program, 3).succeeded(3)] == [4, 2, 4]

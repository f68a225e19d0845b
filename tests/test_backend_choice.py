"""Which backend runs, and on which library."""

import re
import shutil
import subprocess

import pytest

import jaxmpi
import jobs
from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.mpi import search
from jaxmpi._jax.private import releases
from jobs import SUM, job, slow

CHOICE = "JAX_CPU_COLLECTIVES_IMPLEMENTATION"


def test_disable_turns_it_all_off():
    job(SUM, env={"JAXMPI_DISABLE": " Yes "}).failed("coordinator_address should be defined")


@pytest.mark.per_jax
@pytest.mark.parametrize(
    ("first", "env"),
    [slow("pass", {CHOICE: "gloo"}), (f"jax.config.update({CHOICE.lower()!r}, 'gloo')", {})],
)
def test_a_choice_of_gloo_is_followed_silently(first, env):
    result = job(f"{first}; {SUM}", env=env)
    assert result.succeeded(2, "gloo")[0]["traffic"]["shared_memory"]["calls"] == 0
    assert "jaxmpi" not in result.err


def test_mpi_may_be_chosen_last_of_all():
    code = SUM.replace("check_sum", f"jax.config.update({CHOICE.lower()!r}, 'mpi'); check_sum")
    assert job(code, env={CHOICE: "gloo"}).succeeded(2)[0]["traffic"]["shared_memory"]["calls"]


@pytest.mark.matrix
@pytest.mark.parametrize("variable", ["MPITRAMPOLINE_LIB", "JAXMPI_LIBRARY"])
def test_a_library_named_after_importing_jax(variable):
    library = jobs.mpi("mpich4").library
    code = f"os.environ['HOME'] = '/usr'; os.environ[{variable!r}] = ' ~{library[4:]} '; {SUM}"
    report = job(code).succeeded(2)[0]
    assert report["library"] == library
    assert report["library_version"].startswith("MPICH Version: 4")


@pytest.mark.matrix
def test_the_library_behind_a_wrapper_is_used(tmp_path):
    library, wrapper = jobs.mpi("mpich4").library, tmp_path / "libmpiwrapper.so"
    source = b"int MPI_Init(); int MPIABI_Init() { return MPI_Init(0, 0); }"
    command = ["cc", "-shared", "-fPIC", "-o", wrapper, "-xc", "-", "-xnone", library]
    subprocess.run(command, input=source, check=True)
    report = job(SUM, env={"MPITRAMPOLINE_LIB": wrapper}).succeeded(2)[0]
    assert report["library"].endswith("libmpich.so.12")


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("/missing.so", "no such file"),
        ("libm.so.6", "no MPI-3 library"),
        (__file__, "cannot be loaded"),
    ],
)
def test_a_bad_library_is_an_error_with_its_remedy(monkeypatch, path, why):
    monkeypatch.setenv("MPITRAMPOLINE_LIB", path)
    with pytest.raises(jaxmpi.Error, match=f"MPITRAMPOLINE_LIB={path}.*{why}.*Set it to an MPI"):
        search.find(None)


def test_an_error_of_ours_is_one_line_unless_the_script_catches_it():
    result = job(["backend_choice/raises_again.py"], 1, {"JAXMPI_LIBRARY": "~nosuch/x"})
    result.failed("caught", "JAXMPI_LIBRARY=~nosuch/x cannot be used")
    assert result.err.count("\n") == 1


@pytest.mark.matrix
@pytest.mark.parametrize(("launcher", "library"), [("mpich5", "openmpi5"), ("openmpi5", "mpich5")])
def test_a_launcher_from_another_mpi_names_both(launcher, library):
    result = job(SUM, env={"JAXMPI_LIBRARY": jobs.mpi(library).library}, under=launcher, timeout=20)
    result.failed("MPICH", "Open MPI", jobs.mpi(library).library)


@pytest.mark.slow
def test_a_size_that_differs_from_the_launchers_names_both():
    code = "import mpi4py.MPI; os.environ['PMI_SIZE'] = '3'; " + SUM
    job(code, env={"MPI4PY_LIBMPI": jobs.mpi().library}).failed("(Hydra) started", "of 3", "of 2")


def test_a_failed_search_lists_each_candidate(monkeypatch, tmp_path):
    (tmp_path / "libfake.so.1").write_text("no library")
    monkeypatch.setattr(search, "_FILE_NAMES", {"any": ("libfake.so.1",)})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with pytest.raises(
        jaxmpi.Error, match=rf"(?s){tmp_path}/libfake.so.1: it cannot.*pip install mpich"
    ):
        search.find(None)


def test_a_backend_touched_too_early_names_the_line():
    program, call = "backend_choice/too_early.py", "key = jax.random.key(0)"
    line = jobs.line_of(program, call)
    job([program]).failed(f"too_early.py:{line} (`{call}`)", "Move that line")


@pytest.mark.parametrize(
    ("name", "value"),
    [("DISABLE", "2"), ("SHARED_MEMORY", "maybe"), ("REWRITE", "x"), ("VERBOSE", "-1")]
    + [("TIMEOUT", value) for value in ("soon", "-1", "0", "nan", "inf")],
)
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"JAXMPI_{name}", value)
    with pytest.raises(jaxmpi.Error, match=f"JAXMPI_{name}='{value}'"):
        settings.check_all()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("JAXMPI_TIMOUT", "TIMEOUT"), ("jaxmpi_verbose", "VERBOSE"), ("JAXMPI_LIB", "LIBRARY")],
)
def test_a_misspelt_setting_gets_the_nearest_name(monkeypatch, typed, meant):
    monkeypatch.setenv(typed, "1")
    monkeypatch.setenv("JAXMPI_REWRITE", "1")
    (warning,) = settings.misspellings()
    assert re.fullmatch(rf"{typed} .* JAXMPI_{meant}\.", warning)


@pytest.fixture(scope="module")
def stripped(tmp_path_factory):
    """Variables under which Python finds a jaxlib without its symbol table."""
    import jaxlib

    folder = tmp_path_factory.mktemp("stripped")
    shutil.copytree(jaxlib.__path__[0], folder / "jaxlib")
    subprocess.run(["strip", "--strip-all", *folder.rglob("*.so")], check=True)
    yield {"PYTHONPATH": f"{folder}:{jobs.PROGRAMS}"}
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def reduced(stripped):
    return stripped | {"JAXMPI_REWRITE": 0}


@pytest.mark.per_jax
@jobs.needs(releases.REWRITES)
@pytest.mark.parametrize(
    ("program", "ranks"),
    [
        slow(["values.py", 3], 2),
        slow(["values.py", 1], 4),
        slow(["rewrites.py", "on_one_device"], 2),
        slow(["operations.py", 0, 3], 3),
        slow(["matching.py", "threads_in_pmaps", "threads_in_one_program", "constants_differ"], 2),
    ],
    ids=str,
)
def test_a_stripped_jaxlib_runs_everything(stripped, program, ranks):
    result = job(program, ranks, stripped)
    result.succeeded(ranks)
    assert result.err == ""


@pytest.mark.slow
@pytest.mark.per_jax
def test_threads_for_which_a_stripped_jaxlib_has_no_room_get_an_error(stripped):
    program = ["matching.py", "threads_that_start_late"]
    job(program, env=stripped | {"PJRT_NPROC": 1}, timeout=40).failed("PJRT_NPROC must be")
    job(program, env=stripped | {"PJRT_NPROC": 4}).succeeded(2)


@pytest.mark.per_jax
def test_xlas_own_collectives_run_in_reduced_mode_on_an_unknown_jaxlib(reduced):
    result = job(["values.py", 1, "collectives", "extremes", "pool_threads"], 3, reduced)
    assert [report["attached"] for report in result.succeeded(3)] == [False] * 3
    assert result.err.count("\n") == 1
    assert "reduced mode" in result.err
    assert "stripped" in result.err


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [["--discard-all"], ["--strip-symbol", "_ZNK3xla9CliqueKey7devicesEv"]], ids=str
)
def test_a_jaxlib_that_lacks_some_symbols_runs_in_reduced_mode(tmp_path, change):
    import jaxlib

    folder = shutil.copytree(jaxlib.__path__[0], tmp_path / "jaxlib")
    subprocess.run(["objcopy", *change, folder / "libjax_common.so"], check=True)
    env = {"PYTHONPATH": f"{tmp_path}:{jobs.PROGRAMS}"}
    usual, result = job(SUM, env=env), job(SUM, env=env | {"JAXMPI_REWRITE": 0})
    shutil.rmtree(folder)
    assert [report["attached"] for report in result.succeeded(2)] == [False] * 2
    assert "it has no symbol like" in result.err
    usual.succeeded(2)
    assert usual.err == ""


@pytest.mark.slow
def test_reduced_mode_refuses_several_devices(reduced):
    job(["values.py", 2], env=reduced).failed("several devices a process")


@pytest.mark.slow
@pytest.mark.per_jax
def test_reduced_mode_refuses_a_program_when_it_is_compiled(reduced):
    refusals = job(["backend_choice/refused_programs.py"], 4, reduced).succeeded(4)[0]["refusals"]
    causes = ["shares only some groups", "subset of the devices", "float16", "2 GiB"]
    for cause, refusal in zip(causes, refusals, strict=True):
        assert refusal.startswith("reduced mode cannot run `")
        assert cause in refusal


@pytest.mark.slow
def test_reduced_mode_matches_by_program_too(reduced):
    job(["matching.py", "constants_differ", "threads_in_one_program"], env=reduced).succeeded(2)
    job(["backend_choice/extra_program.py"], env=reduced, timeout=30).failed("out of step")


@pytest.mark.slow
@pytest.mark.per_jax
@pytest.mark.parametrize("rewrites", [1, 0])
def test_a_newer_jaxlib_is_never_attached_to(rewrites):
    code = (
        "import jaxlib.version; jaxlib.__version__ = jaxlib.version.__version__ = '9.0.0'; " + SUM
    )
    result = job(code, env={"JAXMPI_REWRITE": rewrites})
    result.succeeded(2)
    assert result.err == "" if rewrites else "as it is newer than 0.12.2" in result.err


@pytest.mark.slow
def test_the_provider_answers_the_calls_that_the_patches_add():
    """No patched jaxlib can be built here, so the calls are read from the patches."""
    added = "".join(path.read_text() for path in (jobs.ROOT / "patches" / "xla").glob("*.patch"))
    queries = set(re.findall(r"(?m)^\+.*?\bMPI_(\w+)\(&\w+\)", added)) - {"Comm_free", "Group_free"}
    program = ["backend_choice/patched_calls.py", *queries]
    report = job(program, env={"MPITRAMPOLINE_DELAY_INIT": "1"}).succeeded(2)[0]
    assert report["answers"] == {"Initialized": 1, "Finalized": 0, "Query_thread": 3}
    assert report["patched"] == [False, True]

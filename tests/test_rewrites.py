"""Compiled programs are rewritten so that their collectives move and copy less."""

from pathlib import Path

import pytest

from jaxmpi._jax.private import releases
from jobs import GLOO, MPI_ONLY, caching_in, job, needs, slow

pytestmark = needs(releases.REWRITES)


@pytest.mark.per_jax
def test_rewrites_save_bytes_and_keep_values():
    checks = ["bfloat16_stays_narrow", "float32_stays_wide", "all_to_all_needs_no_buffers"]
    checks += ["resharding", "donations_are_kept", "another_thread_compiles"]
    result = job(["rewrites.py", *checks], 3)
    result.succeeded(3)
    assert result.err == ""


@pytest.mark.per_jax
@pytest.mark.parametrize(
    "env", [{}, slow(MPI_ONLY | {"JAXMPI_TUNE": "bucket_bytes=300K"})], ids=["shm", "mpi"]
)
def test_rewrites_exchange_along_any_axis_without_buffers(env):
    job(["rewrites.py", "all_to_all_on_any_axis", "all_to_all_in_place"], 3, env).succeeded(3)


@pytest.mark.slow
@pytest.mark.per_jax
def test_steps_go_depth_first_unless_that_is_turned_off():
    program, env = ["rewrites.py", "steps_go_depth_first"], {"PJRT_NPROC": 1}
    job(program, 2, env).succeeded(2)
    job(program, 2, env | {"JAXMPI_TUNE": "depth_first=off"}).failed("temp_size_in_bytes <")


@pytest.mark.per_jax
@pytest.mark.parametrize("case", ["on_one_device", slow("past_jax")])
def test_collectives_that_xla_would_run_itself(case):
    job(["rewrites.py", case, "sum_and_exchange"]).succeeded(2)


@pytest.mark.per_jax
@pytest.mark.parametrize("seeds", [(0, 19), slow((20, 79))], ids=str)
def test_rewrites_of_random_programs_equal_numpy(seeds):
    result = job(["random_programs.py", 2, *seeds])
    result.succeeded(2)
    assert result.err == ""


@pytest.mark.slow
@pytest.mark.per_jax
def test_random_programs_equal_numpy_when_all_that_can_overlap_does():
    env = MPI_ONLY | {"JAXMPI_TUNE": "overlap_bytes=1"}
    job(["random_programs.py", 2, 80, 109], env=env).succeeded(2)


@pytest.mark.slow
def test_rewrites_do_not_reach_gloo_through_the_compilation_cache(tmp_path):
    cache = caching_in(tmp_path)
    program = ["rewrites.py", "sum_and_exchange"]
    job(program, env=cache).succeeded(2)
    entries = set(tmp_path.iterdir())
    assert entries
    job(program, env=cache).succeeded(2)
    assert set(tmp_path.iterdir()) == entries
    job(program, env=cache | GLOO).succeeded(2, "gloo")


@pytest.mark.per_jax
def test_rewrites_that_were_serialized_load_here_and_fail_on_gloo(tmp_path):
    program = ["rewrites.py", f"serialized={tmp_path / 'program'}"]
    job(program).succeeded(2)
    result = job(program, env=GLOO)
    result.failed("jaxmpi_begin")
    assert "Mismatched elements" not in result.err


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        slow("returns_no_program", "If JAXMPI_REWRITE=0 helps"),
        ("raises", "If JAXMPI_REWRITE=0 helps"),
        slow("exits", "sys.exit(7)"),
    ],
)
def test_rewrites_that_fail_on_one_rank_end_the_job(fault, phrase):
    job(["failing_pass/on_one_rank.py", fault]).failed("rank 1 failed", phrase)


@pytest.mark.slow
@pytest.mark.per_jax
def test_of_two_threads_that_compile_each_gets_its_own_outcome():
    """Two passes have failed before any thread hears of it."""
    job(["failing_pass/in_two_threads.py"]).succeeded(2)


@pytest.mark.slow
@pytest.mark.per_jax
def test_rewrites_leave_a_program_that_is_too_large_to_hand_over():
    # A real one takes 15 GiB and minutes, so only its message is checked against the real jaxlib.
    import jaxlib

    binary = Path(jaxlib.__path__[0], "libjax_common.so").read_bytes()
    assert b"Failed to serialize HLO module" in binary
    job(["failing_pass/too_large.py"]).succeeded(2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "env", [{"JAXMPI_REWRITE": " Off"}, {"JAXMPI_TUNE": "narrow_bfloat16=off"}]
)
def test_rewrites_can_be_turned_off(env):
    job(["rewrites.py", "bfloat16_stays_narrow"], env=env).failed("assert narrow ==")


@pytest.mark.slow
def test_rewrites_leave_an_all_to_all_to_xla_where_they_cannot_check_it():
    flags = {"XLA_FLAGS": "--xla_disable_hlo_passes=apply-xla-transforms"}
    job(["rewrites.py", "resharding"], env=flags).succeeded(2)


@pytest.mark.slow
def test_rewrites_refuse_an_all_to_all_that_the_user_left_unsplit():
    result = job(
        """
        jax.distributed.initialize()
        mapped(lambda v: lax.all_to_all(v, "i", 1, 1, tiled=True), rows(6, jax.numpy.uint2))
        """,
        env={"XLA_FLAGS": "--xla_disable_hlo_passes=all_to_all_decomposer"},
    )
    result.failed("Leave XLA's pass all_to_all_decomposer enabled")

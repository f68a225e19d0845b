"""Compiled programs are rewritten so that their collectives move and copy less."""

import pytest

from jobs import job

GLOO = {"JAX_CPU_COLLECTIVES_IMPLEMENTATION": "gloo"}


def test_rewrites_save_bytes_and_keep_values():
    checks = ["bfloat16_stays_narrow", "float32_stays_wide", "all_to_all_needs_no_buffers"]
    result = job(["rewrites.py", *checks, "resharding", "donations_are_kept"], 3)
    result.succeeded(3)
    assert result.err == ""


def test_rewrites_of_random_programs_equal_numpy():
    result = job(["random_programs.py", 2, 0, 79])
    result.succeeded(2)
    assert result.err == ""


def test_rewrites_do_not_reach_gloo_through_the_compilation_cache(tmp_path):
    cache = {
        "JAX_COMPILATION_CACHE_DIR": tmp_path,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": -1,
    }
    program = ["rewrites.py", "sum_and_exchange"]
    job(program, env=cache).succeeded(2)
    entries = set(tmp_path.iterdir())
    assert entries
    job(program, env=cache).succeeded(2)
    assert set(tmp_path.iterdir()) == entries
    job(program, env=cache | GLOO).succeeded(2, "gloo")


def test_rewrites_that_were_serialized_load_here_and_fail_on_gloo(tmp_path):
    program = ["rewrites.py", f"serialized={tmp_path / 'program'}"]
    job(program).succeeded(2)
    result = job(program, env=GLOO)
    result.failed("send_buffers.size()")
    assert "Mismatched elements" not in result.err


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        ("b'no program'", "If JAXMPI_REWRITE=0 helps"),
        ("1 / 0", "If JAXMPI_REWRITE=0 helps"),
        ("sys.exit(7)", "sys.exit(7)"),
    ],
)
def test_rewrites_that_fail_on_one_rank_end_the_job(fault, phrase):
    result = job(f"""
        import jaxmpi._jax.hlo
        if RANK == 1:
            jaxmpi._jax.hlo.rewrite = lambda *_: {fault}
        jax.distributed.initialize(); check_sum(); report()
    """)
    result.failed("rank 1 failed", phrase)


def test_rewrites_leave_a_program_that_is_too_large_to_hand_over():
    # XLA's words, as it takes 15 GiB and minutes to get them from a real one.
    job("""
        import jaxmpi._jax.hlo
        def refuse(*_):
            raise RuntimeError("Failed to serialize HLO module")
        jaxmpi._jax.hlo.rewrite = refuse
        jax.distributed.initialize(); check_sum(); report()
    """).succeeded(2)


def test_rewrites_can_be_turned_off_for_constants_that_differ_by_rank():
    code = """
        jax.distributed.initialize()
        x = rows(4096, jax.numpy.bfloat16)
        scaled = lambda v: lax.psum(v.astype("float32") * (1 + RANK), "i").astype(v.dtype)
        check(mapped(scaled, x), x[0] + 2 * x[1]); report()
    """
    job(code).failed("ranks disagree", "set JAXMPI_REWRITE=0")
    job(code, env={"JAXMPI_REWRITE": " Off"}).succeeded(2)


def test_rewrites_come_and_go_while_another_thread_compiles():
    job("""
        import threading
        jax.distributed.initialize()
        def compile_alone():
            for size in range(1, 40):
                assert jax.jit(lambda x: (x + 1).sum())(np.ones(size)) == 2 * size
        thread = threading.Thread(target=compile_alone)
        thread.start()
        for width in range(1, 30):
            check_sum(width)
        thread.join(); report()
    """).succeeded(2)


def test_rewrites_leave_an_all_to_all_to_xla_where_they_cannot_check_it():
    flags = {"XLA_FLAGS": "--xla_disable_hlo_passes=apply-xla-transforms"}
    job(["rewrites.py", "resharding"], env=flags).succeeded(2)


def test_rewrites_refuse_an_all_to_all_that_the_user_left_unsplit():
    result = job(
        """
        jax.distributed.initialize()
        mapped(lambda v: lax.all_to_all(v.reshape(4, 4), "i", 1, 1, tiled=True), rows(16))
        """,
        env={"XLA_FLAGS": "--xla_disable_hlo_passes=all_to_all_decomposer"},
    )
    result.failed("Leave XLA's pass all_to_all_decomposer enabled")

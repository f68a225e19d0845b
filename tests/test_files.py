"""jaxmpi.load, save and gather, and asking for an array's values."""

import os
import random
import re
import shutil
import signal
import sys
import time

import numpy as np
import pytest

import jobs
from jobs import job, slow
from programs.files_common import ENDINGS, hidden_in, read

EXHAUSTIVE = [pytest.mark.slow, pytest.mark.exhaustive]
TWO_DEVICES = {"JAX_NUM_CPU_DEVICES": 2}
FIRST_SEED, LAST_SEED = os.environ.get("TEST_FILE_SEEDS", "0:18").split(":")


def check_random(result, ranks, backend="mpi"):
    for report in result.succeeded(ranks, backend):
        assert all(report["pieces"].values())


def test_what_one_layout_saves_another_loads(tmp_path):
    program = ["files_random.py", tmp_path, FIRST_SEED, LAST_SEED, *ENDINGS]
    check_random(job(program, 2, TWO_DEVICES, timeout=3000), 2)


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "backend"), [(3, "mpi"), (3, "gloo"), (1, "mpi")])
def test_so_it_is_on_other_ranks_and_on_gloo(tmp_path, ranks, backend):
    env = TWO_DEVICES | (jobs.GLOO if backend == "gloo" else {})
    program = ["files_random.py", tmp_path, 100 * ranks, 100 * ranks + 12, *ENDINGS]
    check_random(job(program, ranks, env), ranks, backend)


@pytest.mark.per_jax
def test_so_it_is_with_this_jax(tmp_path):
    check_random(job(["files_random.py", tmp_path, 50, 54, ".npy"]), 2)


@pytest.mark.slow
def test_so_it_is_between_nodes(tmp_path, cluster):
    command = jobs.python(["files_random.py", tmp_path, 60, 66, *ENDINGS])
    check_random(cluster.run(command, [0, 1], TWO_DEVICES), 2)


def test_a_process_that_is_in_no_job_needs_no_initialize(tmp_path):
    program = ["files/without_a_job.py", tmp_path / "u.npy"]
    jobs.run(jobs.python(program), TWO_DEVICES).succeeded(1, None)
    np.testing.assert_array_equal(np.load(tmp_path / "u.npy"), np.arange(10).reshape(2, 5) * 5 % 11)


def test_bad_input_is_one_error_on_all_ranks(tmp_path):
    cases = ["missing_and_damaged", "names", "types", "sizes", "bad_calls", "unseen_folder"]
    job(["files_cases.py", tmp_path, *cases]).succeeded(2)


@pytest.mark.slow
def test_nothing_is_lost(tmp_path):
    cases = ["other_things_are_not_replaced", "links_permissions_and_attributes"]
    cases += ["each_rank_saves_its_own", "left_by_a_kill", "every_step_is_safe"]
    job(["files_cases.py", tmp_path, *cases]).succeeded(2)


@pytest.mark.slow
def test_ranks_of_several_devices_read_their_parts_once(tmp_path):
    cases = ["reads_only_its_part", "in_use", "on_one_device", "some_ranks_only"]
    job(["files_cases.py", tmp_path, *cases], 3, TWO_DEVICES).succeeded(3)


@pytest.mark.slow
def test_a_full_disk_leaves_the_earlier_contents(tmp_path, namespaces):
    mount = f'mount -t tmpfs -o size=4m none {tmp_path} && exec "$@"'
    within = ["unshare", "--mount", "sh", "-c", mount, "sh"]
    job(["files_cases.py", tmp_path, "full_disk"], within=within).succeeded(2)


@pytest.mark.slow
def test_xarrays_files_load_as_in_xarray_and_stay_its_files(tmp_path):
    job(["files_of_xarray.py", tmp_path]).succeeded(2)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_no_rank_holds_much_more_than_its_part(tmp_path):
    for report in job(["files_speed.py", tmp_path, 1024, 1], timeout=600).succeeded(2):
        assert max(report["mebibytes_beyond_part"].values()) < 256


@pytest.mark.slow
def test_no_rank_holds_its_part_twice(tmp_path):
    for report in job(["files/memory_beyond_part.py", tmp_path]).succeeded(2):
        assert max(report["beyond"]) < 150


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("kills", [slow(1), pytest.param(50, marks=EXHAUSTIVE)])
def test_a_killed_save_leaves_the_old_values_or_the_new(tmp_path, ending, kills):
    import h5py
    import zarr

    path, other = tmp_path / f"run{ending}", np.arange(5000)
    if ending == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("other", data=other, compression="gzip")
    elif ending == ".zarr":
        zarr.create_group(path).create_array("other", data=other)
    noise = np.random.default_rng(0).random((64, 8192), np.float32)
    for choice in map(random.Random, range(kills)):
        running = jobs.start(["files_killed.py", path])
        ranks = re.findall(r"ready (\d+)", running.await_output("ready", 2))
        time.sleep(choice.uniform(0, 0.2))
        os.kill(int(choice.choice(ranks)), signal.SIGKILL)
        running.finish().failed()
        is_between_renames = ending == ".zarr" and not (path / "u").exists()
        values = read(path, "u.jaxmpi-old" if is_between_renames else "u")
        assert any(np.array_equal(values, noise + added) for added in (1, 2))
        if ending != ".npy":
            np.testing.assert_array_equal(read(path, "other"), other)
        assert len([each for each in hidden_in(tmp_path) if each.name[0] == "."]) <= 3


@pytest.mark.slow
def test_a_script_for_one_process_draws_the_same_picture_on_four(tmp_path):
    script, env = jobs.PROGRAMS / "laptop.py", {"JAXMPI_TUNE": "whole_array_bytes=16K"}
    result = jobs.jaxmpi("run", "--initialize", "-n", 4, script, tmp_path, env=env)
    assert result.status == 0, result
    assert jobs.run([sys.executable, script, tmp_path], TWO_DEVICES).status == 0
    pictures = [path.read_bytes() for path in tmp_path.iterdir()]
    assert (len(pictures), len(set(pictures))) == (5, 1)


@pytest.mark.per_jax
def test_under_initialize_the_values_are_gathered_and_rank_zero_says_so(tmp_path):
    program = "files/asks_for_values.py"
    script = shutil.copy(jobs.PROGRAMS / program, tmp_path / "my script.py")
    env = {"JAXMPI_TUNE": "whole_array_bytes=1M"}
    result = jobs.jaxmpi("run", "--initialize", "-n", 2, script, env=env)
    result.succeeded(2)
    place = f"my script.py:{jobs.line_of(program, 'np.asarray(u)')}"
    line = f"2.0 MiB of float32[2,262144], whose values the script asks for at {place}."
    assert result.err.count(line) == 1


@pytest.mark.parametrize("backend", ["mpi", slow("gloo")])
def test_in_any_other_script_asking_raises_at_once(backend):
    program = ["files/asks_on_one_rank.py"]
    job(program, env=jobs.GLOO if backend == "gloo" else {}).succeeded(2, backend)


@pytest.mark.slow
@pytest.mark.parametrize("call", ["gather", "save"])
def test_ranks_that_come_with_different_arrays_are_out_of_step(call, tmp_path):
    job(["files/different_arrays.py", call, tmp_path / "u.npy"], timeout=60).failed("out of step")
    assert not (tmp_path / "u.npy").exists()

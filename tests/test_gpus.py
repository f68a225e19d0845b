import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpu_jobs
import jaxmpi
from jaxmpi._bootstrap.gpus import discover
from jaxmpi._bootstrap.gpus.share import _seen, share
from jobs import slow

UUIDS = [
    "GPU-aaaa000000000000",
    "GPU-aabb000000000001",
    "GPU-cccc000000000002",
    "GPU-dddd000000000003",
]


@pytest.mark.parametrize(
    ("vendor", "variables", "want"),
    [
        ("rocm", {}, [0, 1, 2, 3]),
        ("rocm", {"ROCR": "3,1"}, [3, 1]),
        ("rocm", {"ROCR": "3,1", "HIP": "1"}, [1]),
        ("rocm", {"ROCR": "3,1", "CUDA": "1,0"}, [1, 3]),
        ("rocm", {"HIP": "2", "CUDA": "1"}, [2]),
        ("rocm", {"HIP": "", "CUDA": "1"}, []),
        ("rocm", {"ROCR": ""}, []),
        ("rocm", {"ROCR": "1,4,2"}, [1]),
        ("rocm", {"ROCR": "1,-1,2"}, [1]),
        ("rocm", {"HIP": "1,x,2"}, [1]),
        ("rocm", {"HIP": "1, 2"}, [1]),
        ("rocm", {"ROCR": "1,1,2"}, [1]),
        ("rocm", {"HIP": "1,1,2"}, [1, 2]),
        ("rocm", {"ROCR": f"{UUIDS[2]},0"}, [2, 0]),
        ("rocm", {"ROCR": "GPU-cc,GPU-AAB"}, [2, 1]),
        ("rocm", {"ROCR": "3,GPU-aa,0"}, [3]),
        ("rocm", {"ROCR": "2,3", "HIP": f"{UUIDS[3]},{UUIDS[0]},0"}, [3]),
        ("rocm", {"HIP": "GPU-cc,0,GPU-aa,3"}, [2, 0]),
        ("rocm", {"ROCR": "1", "CUDA": "1"}, []),
        (" CUDA ", {"ROCR": "1", "HIP": "1"}, [0, 1, 2, 3]),
        ("cuda", {"CUDA": "2, 0"}, [2, 0]),
        ("cuda", {"CUDA": ""}, []),
        ("cuda", {"CUDA": "0,2,-1,1"}, [0, 2]),
        ("cuda", {"CUDA": "1,1"}, []),
        ("cuda", {"CUDA": f"GPU-dd,{UUIDS[0]},1"}, [3, 0]),
    ],
)
def test_visible_gpus(vendor, variables, want):
    environ = {f"{name}_VISIBLE_DEVICES": value for name, value in variables.items()}
    assert jaxmpi.visible_gpus(vendor, {**environ, "GPU_DEVICE_ORDINAL": "0"}, UUIDS) == want


@pytest.mark.parametrize(("driver", "want"), [("565.57.01", 1), ("570.86.15", 2)])
def test_a_process_sees_several_mig_slices_from_driver_570(tmp_path, monkeypatch, driver, want):
    monkeypatch.setattr(discover, "NVIDIA_GPUS", tmp_path / "gpus")
    (tmp_path / "version").write_text(f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver}\n")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-a1, MIG-b2")
    assert _seen(None, "cuda", []) == ["MIG-a1", "MIG-b2"][:want]


def test_an_unknown_vendor():
    with pytest.raises(jaxmpi.Error, match="'rocm' or 'cuda'"):
        jaxmpi.visible_gpus("amd", {}, UUIDS)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 3)), min_size=1, max_size=3), st.randoms()
)
def test_ranks_never_share_a_gpu_or_leave_one_idle(islands, random):
    """Each island is some ranks that all see the same GPUs, each in an order of its own."""
    views, everything = [], []
    for island, (ranks, each) in enumerate(islands):
        gpus = [f"{island}.{number}" for number in range(ranks * each)]
        everything += gpus
        views += [random.sample(gpus, len(gpus)) for _ in range(ranks)]
    seen = dict(enumerate(random.sample(views, len(views))))
    assert sorted(seen[rank][i] for rank in seen for i in share(rank, seen)) == sorted(everything)


def test_gpus_are_found_without_a_runtime(tmp_path, monkeypatch):
    for name in ("KFD_NODES", "RENDER_DEVICES", "NVIDIA_GPUS"):
        monkeypatch.setattr(discover, name, tmp_path)
    monkeypatch.setattr(discover, "_nvml", list)
    gpu_jobs.make_node(tmp_path)
    (tmp_path / "renderD131").unlink()
    assert [gpu.uuid[-2:] for gpu in discover.present("rocm")] == ["a2", "a4", "a5"]
    (tmp_path / "7" / "information").write_text("Model: \t X\nGPU UUID: \t GPU-12-34\n")
    assert [gpu.uuid for gpu in discover.present("cuda")] == ["GPU-12-34"]


@pytest.mark.parametrize(
    ("statement", "want"),
    [
        gpu_jobs.CASES[0],
        *(slow(*case) for case in gpu_jobs.CASES[1:]),
        slow("os.environ['JAX_LOCAL_DEVICE_IDS'] = '2'", [[2], [2]]),
        slow("jax.config.update('jax_platforms', 'cpu')", [[0], [1]]),  # JAX's own: the local rank.
    ],
)
def test_the_options_that_reach_the_plugin(tmp_path, statement, want):
    assert gpu_jobs.devices(gpu_jobs.run(tmp_path, statement)) == want


@pytest.mark.slow
@pytest.mark.per_jax
def test_mock_options_reach_the_plugin(tmp_path):
    result = gpu_jobs.run(tmp_path, "jax.config.update('jax_mock_gpu_topology', '2x3x1')")
    report = result.succeeded(2, None)[0]
    assert (report["mock_gpu_topology"], report["num_nodes"], report["enable_mock_nccl"]) == (
        "2x3x1",
        6,
        True,
    )


@pytest.mark.parametrize(
    ("statement", "phrases"),
    [
        ("os.environ['HIP_VISIBLE_DEVICES'] = '1'", ["2 ranks", "1 GPU", "local_device_ids"]),
        slow(
            "jax.config.update('jax_rocm_visible_devices', '0;1')",
            ["jax_rocm_visible_devices='0;1'"],
        ),
    ],
)
def test_errors(tmp_path, statement, phrases):
    gpu_jobs.run(tmp_path, statement).failed(*phrases)


@pytest.mark.slow
def test_slurms_double_setting_is_warned_of_once(tmp_path):
    both = "os.environ['ROCR_VISIBLE_DEVICES'] = os.environ['CUDA_VISIBLE_DEVICES'] = str(RANK + 1)"
    assert gpu_jobs.run(tmp_path, both).err.count("Unset CUDA_VISIBLE_DEVICES") == 1

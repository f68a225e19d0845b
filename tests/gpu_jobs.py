"""Real 2-rank jobs on a made-up AMD node, shared by the tests of official and of patched JAX."""

from jobs import job

# A statement for each rank to run first, and the `visible_devices` that the two then get.
CASES = [
    ("pass", [[0, 1], [2, 3]]),
    ("os.environ['ROCR_VISIBLE_DEVICES'] = str(3 - RANK)", [[0], [0]]),
    ("jax.config.update('jax_rocm_visible_devices', ' 0, 1')", [[0, 1], [0, 1]]),
    ("arguments['local_device_ids'] = 3 - RANK", [[3], [2]]),
]


def make_node(folder, gpus=4):
    for number in range(gpus + 2):
        is_gpu = number >= 2
        (folder / str(number + 7)).mkdir()
        (folder / str(number + 7) / "properties").write_text(
            f"cpu_cores_count {64 * (not is_gpu)}\nsimd_count {440 * is_gpu}\n"
            f"drm_render_minor {128 + number}\nunique_id {0xA0 + number}\n"
        )
        (folder / f"renderD{128 + number}").touch()
    return folder


def run(folder, statement, env=None, **options):
    env = {"JAX_PLATFORMS": None, **(env or {})}
    return job(["fake_rocm.py", make_node(folder), statement], env=env, **options)


def devices(result):
    return [report.get("visible_devices") for report in result.succeeded(2, None)]

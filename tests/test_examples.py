"""Each example gives, on several hosts, what it gives in a single process."""

import runpy
import sys

import numpy as np
import pytest

import jobs


def alone(name, folder):
    code = f"import runpy; print(runpy.run_path('{jobs.ROOT}/examples/{name}.py')['main']())"
    result = jobs.run([sys.executable, "-c", code], {"JAX_NUM_CPU_DEVICES": "1"}, cwd=folder)
    assert result.status == 0, result
    return float(result.out.split()[-1])


@pytest.mark.jax_hosts(2, devices=2)
@pytest.mark.slow
@pytest.mark.parametrize("name", ["train", "heat", "spectral"])
def test_example(name, tmp_path):
    import jaxmpi

    main = runpy.run_path(str(jobs.ROOT / "examples" / f"{name}.py"))["main"]
    arguments = {"train": [tmp_path], "heat": [], "spectral": [tmp_path / "together.npy"]}[name]
    assert main(*arguments) == pytest.approx(alone(name, tmp_path), rel=1e-4)
    if name == "spectral":
        together, one = (np.load(tmp_path / each) for each in ("together.npy", "velocity.npy"))
        np.testing.assert_allclose(together, one, atol=1e-4)
    assert (name == "train") == (tmp_path / "weights").is_dir()
    assert jaxmpi.info()["traffic"]["shared_memory"]["calls"] > 0


@pytest.mark.slow
def test_the_experts_learn_as_they_do_in_numpy():
    random = np.random.default_rng(0)
    shapes = (12, 16, 16), (16, 12), (96, 16)
    experts, router, tokens = (random.standard_normal(shape, np.float32) for shape in shapes)
    experts, chosen = experts / 4, np.argmax(tokens @ router, axis=1)
    for _ in range(20):
        answers = np.tanh(np.einsum("ti,tio->to", tokens, experts[chosen]))
        errors = answers - np.sin(tokens)
        slopes = 2 * errors * (1 - answers**2) / errors.size
        np.subtract.at(experts, chosen, 20 * tokens[:, :, None] * slopes[:, None])
    result = jobs.jaxmpi("run", "-n", 2, "--devices", 2, jobs.ROOT / "examples" / "experts.py")
    assert result.status == 0, result
    assert float(result.out.split()[-1]) == pytest.approx(np.mean(errors**2), abs=2e-5)


@pytest.mark.slow
def test_each_member_of_the_ensemble_has_its_own_result():
    result = jobs.jaxmpi("run", "-n", 3, jobs.ROOT / "examples" / "ensemble.py")
    for rate, line in zip((0.4, 0.2), result.out.splitlines(), strict=True):
        decay = (1 - 4 * rate * np.sin(np.pi * np.arange(240) / 240) ** 2) ** 200
        assert line == f"rate {rate:.3f}: peak {decay.mean():.4f}"

"""Each example gives, on several hosts, what it gives in a single process."""

import runpy
import sys

import pytest

import jobs


def alone(name):
    code = f"import runpy; print(runpy.run_path('{jobs.ROOT}/examples/{name}.py')['main']())"
    result = jobs.run([sys.executable, "-c", code], {"JAX_NUM_CPU_DEVICES": "1"})
    assert result.status == 0, result
    return float(result.out.split()[-1])


@pytest.mark.jax_hosts(2, devices=2)
@pytest.mark.parametrize("name", ["train", jobs.slow("heat"), jobs.slow("fft")])
def test_example(name, tmp_path):
    import jaxmpi

    main = runpy.run_path(str(jobs.ROOT / "examples" / f"{name}.py"))["main"]
    assert (main(tmp_path) if name == "train" else main()) == pytest.approx(alone(name), rel=1e-4)
    assert (name == "train") == (tmp_path / "weights").is_dir()
    assert jaxmpi.info()["traffic"]["shared_memory"]["calls"] > 0

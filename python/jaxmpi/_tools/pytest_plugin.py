"""The jax_hosts marker. Every pytest run loads this file, so all else is imported on demand."""

import functools

import pytest

_USAGE = "jax_hosts(processes, devices=1, initialize=True)"
_TIMEOUT = "jax_hosts_timeout"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(_TIMEOUT, "seconds after which a jax_hosts test is ended", default="120")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{_USAGE}: run the test in each process of a real, initialised JAX job"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    marker = item.get_closest_marker("jax_hosts")
    if marker is None or item.config.pluginmanager.has_plugin("jaxmpi-rank"):
        return
    # The ranks set up the fixtures and run the test; this process only reports.
    item.setup = item.teardown = lambda: None  # type: ignore[method-assign]
    item.runtest = functools.partial(_run, item, marker)  # type: ignore[method-assign]


def _run(item: pytest.Item, marker: pytest.Mark) -> None:
    from jaxmpi._tools.local import pytest_driver

    def shape(
        processes: int, devices: int = 1, *, initialize: bool = True
    ) -> tuple[int, int, bool]:
        return processes, devices, initialize

    try:
        processes, devices, initialize = shape(*marker.args, **marker.kwargs)
        valid = all(type(count) is int and count > 0 for count in (processes, devices))
    except TypeError:
        valid = False
    if not valid:
        pytest.fail(f"use @pytest.mark.{_USAGE}, with positive whole numbers", pytrace=False)
    timeout = str(item.config.getini(_TIMEOUT)).strip()
    if not timeout.replace(".", "", 1).isdecimal() or not float(timeout):
        pytest.fail(f"{_TIMEOUT}={timeout!r} is no positive number of seconds", pytrace=False)
    pytest_driver.run(item, processes, devices, float(timeout), initialize=bool(initialize))

"""The handlers through which JAX calls LAPACK on one device."""

import numpy as np


def handlers() -> dict[str, object]:
    """Their capsules, by names such as `lapack_dpotrf_ffi`."""
    from jaxlib import lapack

    # This loads the library behind them. JAX does so only when it lowers such a call itself.
    lapack.prepare_lapack_call("potrf_ffi", np.float32)  # type: ignore[no-untyped-call]
    return {name: capsule for name, capsule, _ in lapack.registrations()["cpu"]}

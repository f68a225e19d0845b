"""Mends how an unpatched JAX passes the list of visible GPUs to its plugin."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxmpi._bootstrap.gpus.options import VENDORS, normalise_setting
from jaxmpi._jax import changes
from jaxmpi._jax.private import distributed, names


@functools.cache
def mend() -> None:
    def options(original: Callable[[str], Any], plugin_name: str) -> Any:
        normalise_setting(jax.config, plugin_name)
        return original(plugin_name)

    def client(original: Callable[..., Any], plugin_name: str, options: Any = None) -> Any:
        return original(plugin_name, {} if options is None and plugin_name in VENDORS else options)

    def register(original: Callable[..., Any], plugin_name: str, **settings: Any) -> Any:
        if settings.get("options") is None and plugin_name in VENDORS:
            settings["options"] = {}
        return original(plugin_name, **settings)

    if not distributed.is_patched():
        changes.PLUGIN_OPTIONS.wrap(options)
        if names.HAS_PLUGIN_CLIENT:
            changes.PLUGIN_CLIENT.wrap(client)
        else:
            changes.REGISTER_PLUGIN.wrap(register)

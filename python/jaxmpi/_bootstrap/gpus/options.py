"""JAX's jax_*_visible_devices settings, read as people type them."""

from typing import Any

from ..errors import Error

VENDORS = ("cuda", "rocm", "oneapi")


def setting(vendor: str) -> str:
    return f"jax_{vendor}_visible_devices"


def normalise_setting(config: Any, plugin_name: str) -> None:
    """Rewrites the plugin's setting, if it has one, as "all" or as "0,1"."""
    name = setting(plugin_name)
    if name not in config.values:
        return
    value = config.read(name)
    text = str(value).strip().lower()
    entries = [entry.strip() for entry in text.removesuffix(",").split(",")]
    if text != "all" and not all(entry.isascii() and entry.isdecimal() for entry in entries):
        raise Error(
            f"{name}={value!r} cannot be read. Set it to 'all', or to indices among the GPUs that "
            "the process sees, such as '0,1'."
        )
    config.update(name, ",".join(entries))

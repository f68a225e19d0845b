"""Write a wheelhouse from which a site installs without a network.

It holds jax with jaxmpi's patches (as version X+mpi.1), jaxmpi, jaxlib and all that they need, for
the Python that runs this command. Install with `pip install --no-index --find-links DIR jaxmpi`.
"""

import argparse
import os
import re

from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._tools.cli import arguments

_ROCM_OPTIONS = {
    "rocm_path": "where ROCm is installed",
    "rocm_version": "has no effect; the version is that of the ROCm found",
    "rocm_amdgpu_targets": "GPU architectures, such as gfx90a,gfx942",
}


def _release(text: str) -> str:
    version = text.strip().lower().removeprefix("v")
    if not re.fullmatch(r"\d+(\.\d+){2,3}", version):
        raise argparse.ArgumentTypeError(f"{text!r} is not a release such as 0.10.2")
    return version


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", type=arguments.path, required=True, metavar="DIR", help="a new or empty folder")
    add(
        "--jax-version",
        type=_release,
        metavar="X",
        help="the release (default: the installed one, or from source the newest for this Python)",
    )
    add("--from-source", action="store_true", help="build jaxlib too, with Bazel; takes hours")
    add("--dry-run", action="store_true", help="print the commands and run none")
    for name, text in _ROCM_OPTIONS.items():
        add(f"--{name.replace('_', '-')}", f"--{name}", metavar="TEXT", help=f"from source: {text}")
    parser.set_defaults(handler=_run)


def _run(options: argparse.Namespace) -> int:
    from jaxmpi._tools.packaging import wheelhouse

    rocm = {name: value for name in _ROCM_OPTIONS if (value := getattr(options, name))}
    if rocm and not options.from_source:
        raise Error("the ROCm options are for building jaxlib. Add --from-source.")
    if "rocm_version" in rocm:
        settings.say("--rocm-version has no effect on JAX's build. Choose a ROCm with --rocm-path.")
    if path := rocm.get("rocm_path"):
        rocm["rocm_path"] = os.path.abspath(os.path.expanduser(path.strip()))
    if targets := rocm.get("rocm_amdgpu_targets"):
        rocm["rocm_amdgpu_targets"] = ",".join(targets.replace(",", " ").lower().split())
    if odd := [value for value in rocm.values() if re.search(r'["\\\n]', value)]:
        raise Error(f"JAX's build cannot take {odd[0]!r}. Use no quote, backslash or new line.")
    wheelhouse.build(
        options.output,
        options.jax_version,
        rocm=rocm,
        from_source=options.from_source,
        dry_run=options.dry_run,
    )
    return 0

"""Time the collectives and a training step beside their peers.

The peers take turns within one job, and every result is checked against NumPy. Alone, it starts
its own ranks; under a launcher (`srun jaxmpi bench`) it uses that job. Bare MPI needs mpi4py, and
--plot needs matplotlib. With --programs it times whole programs, beside gloo and beside the same
work with no communication. With --arrays it times plain jax.numpy on sharded arrays, beside stock
JAX over gloo, one device, the same written by hand with shard_map, and those of jaxDecomp,
mpi4py-fft and Heat that are installed. The peer float32 is jaxmpi on as many bytes of that type.
"""

import argparse
import importlib.util
import sys

from jaxmpi._bootstrap.errors import Error
from jaxmpi._tools.cli import arguments

COLLECTIVES = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "permute")
PROGRAMS = (
    "stencil",
    "solver",
    "fft",
    "training",
    "sharded_weights",
    "cholesky",
    "many_leaves",
    "python_loop",
)
ARRAYS = (
    "fftn",
    "fft2",
    "spectral_step",
    "jacobi",
    "shallow_water",
    "ensemble",
    "cumsum",
    "sort",
    "argsort",
    "top_k",
    "take",
    "deposit",
    "pairs",
    "gram",
    "tall_qr",
    "cholesky",
    "solve",
    "eigh",
)
PEERS = ("gloo", "mpi", "mpi4jax", "copy", "float32", "by_hand", "jaxdecomp", "mpi4py_fft", "heat")
TYPES = ("float32", "bfloat16", "float16", "float64", "int32")


def configure(parser: argparse.ArgumentParser) -> None:
    def add_names(
        flag: str, choices: tuple[str, ...], default: tuple[str, ...], nargs: str
    ) -> None:
        usual = "all" if default == choices else " ".join(default)
        parser.add_argument(
            flag,
            nargs=nargs,
            type=arguments.name,
            choices=choices,
            default=default,
            metavar="NAME",
            help=f"of {', '.join(choices)} (default: {usual})",
        )

    parser.add_argument("-n", type=arguments.count, default=2, help="ranks to start (default: 2)")
    add_names("--operations", (*COLLECTIVES, "train"), (*COLLECTIVES, "train"), "+")
    instead = parser.add_mutually_exclusive_group()
    for flag, names in (("--programs", PROGRAMS), ("--arrays", ARRAYS)):
        instead.add_argument(
            flag,
            nargs="*",
            type=arguments.name,
            choices=names,
            metavar="NAME",
            help=f"time these in place of the operations, or all of {', '.join(names)}",
        )
    add_names("--types", TYPES, TYPES[:2], "+")
    add_names("--peers", PEERS, PEERS, "*")
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=arguments.size,
        default=(1 << 10, 1 << 16, 1 << 20, 1 << 24, 1 << 26),
        metavar="SIZE",
        help="the larger of a rank's input and output (default: 1KiB 64KiB 1MiB 16MiB 64MiB)",
    )
    parser.add_argument(
        "--rounds", type=arguments.count, default=5, help="timings of each figure (default: 5)"
    )
    parser.add_argument("--json", type=arguments.new_file, metavar="FILE", help="write all timings")
    parser.add_argument(
        "--plot", type=arguments.new_file, metavar="FILE", help="draw them, as .svg, .png or .pdf"
    )
    parser.set_defaults(handler=_run)


def _run(options: argparse.Namespace) -> int:
    from jaxmpi._bootstrap import launchers

    if options.plot and options.plot.suffix.lower() not in (".svg", ".png", ".pdf"):
        raise Error(f"cannot draw {options.plot}. End its name with .svg, .png or .pdf.")
    if options.plot and not importlib.util.find_spec("matplotlib"):
        raise Error("--plot needs matplotlib. Run `pip install matplotlib`.")
    if options.programs == []:
        options.programs = PROGRAMS
    if options.arrays == []:
        options.arrays = ARRAYS
    if launchers.detect():
        from jaxmpi._tools.cli.bench import measure

        measure.run(options)
        return 0
    if options.n < 2:
        raise Error("one rank has nobody to talk to. Pass -n 2 or more.")
    from jaxmpi._tools.cli.run import run_ranks

    return run_ranks(options.n, 1, ["-m", "jaxmpi", *sys.argv[1:]])

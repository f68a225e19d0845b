"""Check the patches for JAX and XLA against a tree, or export them for `git am`."""

import argparse
import shlex
import textwrap

from jaxmpi._bootstrap.errors import Error
from jaxmpi._tools.cli import arguments

_UPSTREAMS = ("jax", "xla")


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", required=True, metavar="ACTION")
    summary = "say whether each patch applies, is already upstream, or conflicts; changes nothing"
    check = actions.add_parser("check", help=summary, description=summary)
    check.add_argument("--jax", type=arguments.path, metavar="DIR", help="a checkout or an sdist")
    check.add_argument("--xla", type=arguments.path, metavar="DIR", help="a checkout")
    check.set_defaults(handler=_check)
    summary = "write DIR/jax and DIR/xla, each a series for `git am`, with new files and tests"
    export = actions.add_parser("export", help=summary, description=summary)
    export.add_argument("folder", type=arguments.path, metavar="DIR", help="a new or empty folder")
    export.set_defaults(handler=_export)


def _check(options: argparse.Namespace) -> int:
    from jaxmpi._tools.packaging import series

    trees = {name: tree for name in _UPSTREAMS if (tree := getattr(options, name))}
    if not trees:
        raise Error("nothing to check. Pass --jax DIR, --xla DIR or both.")
    verdicts = [verdict for name, tree in trees.items() for verdict in series.check(name, tree)]
    for verdict in verdicts:
        print(f"{verdict.patch.upstream}/{verdict.patch.path.name}: {verdict.state}")
        print(textwrap.indent(verdict.detail, "    "), end="")
    return int(any(verdict.state == series.CONFLICT for verdict in verdicts))


def _export(options: argparse.Namespace) -> int:
    from jaxmpi._tools.packaging import export, staging

    with staging.new_folder(options.folder) as folder:
        for name in _UPSTREAMS:
            export.write(name, folder / name)
    for name in _UPSTREAMS:
        print(f"in a checkout of {name}: git am {shlex.quote(str(options.folder / name))}/*.patch")
    return 0

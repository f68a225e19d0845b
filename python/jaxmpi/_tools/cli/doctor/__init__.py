"""Say whether a job will run over MPI, and if not, what to do.

Alone, it checks this installation and proves it with a 2-rank job. Under a launcher
(`srun jaxmpi doctor`) it checks that job and measures the network between its nodes. The exit
status is non-zero when MPI would not be used.
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for a bug report")
    parser.add_argument(
        "--knobs", action="store_true", help="list every knob of JAXMPI_TUNE, not just changed ones"
    )
    parser.set_defaults(handler=_run)


def _run(options: argparse.Namespace) -> int:
    from jaxmpi._bootstrap import launchers
    from jaxmpi._tools.cli.doctor import installation
    from jaxmpi._tools.cli.doctor.report import Style

    style = Style(as_json=options.json, all_knobs=options.knobs)
    if launcher := launchers.detect():
        from jaxmpi._tools.cli.doctor import job

        return job.examine(launcher, style)
    return installation.examine().show(style)

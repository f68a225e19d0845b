"""Random calls against NumPy under each choice, and both ends of each range, of every knob."""

import itertools
import os

import bare
import numpy as np
import random_calls

from jaxmpi import Error
from jaxmpi._runtime import tuning
from jaxmpi._runtime.job import Job

ROUNDS = 10
random = np.random.default_rng(0)


def settings():
    for knob in tuning.KNOBS.values():
        for value in knob.choices or map(knob.show, (knob.least, knob.most)):
            os.environ["JAXMPI_TUNE"] = f"{knob.name}={value}"
            try:
                tuning.kernels()
            except Error as error:
                if "which this CPU lacks" not in str(error):
                    raise
            else:
                yield os.environ["JAXMPI_TUNE"]


with bare.running() as (first, facts):
    session, facts["tried"] = first.mpi, []
    for seed, setting in enumerate(settings()):
        session.world = session.world.duplicate()
        job = Job(session, session.world.rank)
        try:
            everyone = random_calls.play_randomly(job, ROUNDS, seed)
            # One device of each rank, and then all devices of the first node.
            for group in (everyone[::2], everyone[:6]):
                for kind, count in itertools.product(random_calls.KINDS, (5, 20_001)):
                    call = (group, kind, np.dtype("float16"), "sum", count)
                    random_calls.play(job.native, session.world.rank, random, *call)
            # Sums that the library can take: of one chunk, and of several where it may be forced.
            for count in [20_001, 300_001][: 1 + setting.startswith("network_all_reduce")]:
                call = (everyone, "all-reduce", np.dtype("float32"), "sum", count)
                random_calls.play(job.native, session.world.rank, random, *call)
        except Exception as error:
            error.add_note(setting)
            raise
        job.native.leave(1, False)
        facts["tried"].append(setting)

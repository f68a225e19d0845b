"""Submits a task to a thread pool that pickles its tasks, and reports the result."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
from common import report


class Elsewhere(ThreadPoolExecutor):
    prepare_context = classmethod(lambda *_: None)

    def _adjust_thread_count(self):
        task = self._work_queue.get()
        task.future.set_result(pickle.loads(pickle.dumps(task.fn))(*task.args))


jax.distributed.initialize()
report(result=Elsewhere().submit(abs, -3).result())

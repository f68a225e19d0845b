"""A process that has only the failure tree, and meets the others through files.

Arguments: the folder, the number of processes, its own number, and "cut" if it cannot connect.
"""

import pathlib
import sys
import time

from jaxmpi._runtime import failure_detector

folder, processes, me = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


class Store:
    def coordinator_host(self):
        return "127.0.0.1"

    def file(self, key):
        return pathlib.Path(folder, key.replace("/", " "))

    def put(self, key, value):
        self.file(str(me)).write_text(value)
        self.file(str(me)).rename(self.file(key))

    def peek(self, key):
        return self.file(key).read_text() if self.file(key).exists() else None

    def get(self, key):
        while (value := self.peek(key)) is None:
            time.sleep(0.05)
        return value

    def meet(self, key):
        self.put(f"{key} met {me}", "")
        return [self.get(f"{key} met {each}") for each in range(processes)]


def refuse(*_):
    raise OSError


if "cut" in sys.argv[4:]:
    failure_detector.socket.create_connection = refuse
remedy = "--kill-on-bad-exit"
tree = failure_detector.connect(Store(), me, processes, spans_launch=True, remedy=remedy)
is_whole = not Store().peek("jaxmpi/failure-tree/cut")
print(is_whole, flush=True)
Store().put(f"in it {me}", "")
if me == processes - 1:
    for each in range(processes):
        Store().get(f"in it {each}")
    tree.leave(6)
else:
    time.sleep(60 * is_whole)

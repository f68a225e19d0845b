"""Imitates what flux-core 0.88 does around a job's tasks, each on a broker of its own.

    flux-shell flux_shell.py run TASKS OPTIONS COMMAND...

As its shell does, it serves PMI-1 unless the option `pmi` names something else. It lets the tasks
run on when one has failed, and kills all some time after the first has exited. A fatal exception
sends them SIGTERM. The job's status is the exception's if that has one, and else the largest.
With other arguments it is the `flux` command.
"""

import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
import types
from pathlib import Path

EXIT_TIMEOUT = float(os.environ.get("TEST_EXIT_TIMEOUT", 30))


class Pmi:
    def __init__(self, size, folder):
        self.size, self.folder, self.in_barrier = size, folder, []
        self.values = {"PMI_process_mapping": f"(vector,(0,{size},1))"}

    def answer(self, link, line):
        fields = dict(re.findall(r"(\w+)=(\S+)", line))
        command, key = fields["cmd"], fields.get("key")
        if command == "abort":
            (self.folder / "exception").touch()
        elif command == "barrier_in":
            self.in_barrier.append(link)
            if len(self.in_barrier) == self.size:
                while self.in_barrier:
                    self.in_barrier.pop().sendall(b"cmd=barrier_out rc=0\n")
        else:
            if command == "put":
                self.values[key] = fields["value"]
            answers = {
                "init": "response_to_init rc=0 pmi_version=1 pmi_subversion=1",
                "get_maxes": "maxes rc=0 kvsname_max=64 keylen_max=64 vallen_max=1024",
                "get_appnum": "appnum rc=0 appnum=0",
                "get_my_kvsname": "my_kvsname rc=0 kvsname=job",
                "put": "put_result rc=0",
                "get": "get_result "
                + (f"rc=0 value={self.values[key]}" if key in self.values else "rc=4"),
                "finalize": "finalize_ack rc=0",
            }
            link.sendall(f"cmd={answers[command]}\n".encode())


def start_task(rank, size, command, has_pmi):
    ours, theirs = socket.socketpair()
    env = {"FLUX_TASK_RANK": rank, "FLUX_TASK_LOCAL_ID": 0, "FLUX_JOB_ID": f"f{os.getpid()}"}
    env |= {"FLUX_JOB_SIZE": size, "FLUX_JOB_NNODES": size}
    if has_pmi:
        env |= {"PMI_FD": theirs.fileno(), "PMI_RANK": rank, "PMI_SIZE": size}
    env = os.environ | {name: str(value) for name, value in env.items()}
    with theirs:
        return ours, subprocess.Popen(command, env=env, pass_fds=[theirs.fileno()])


def run(folder, size, options, command):
    jobspec = {"attributes": {"system": {"shell": {"options": options}}}}
    (folder / "jobspec").write_text(json.dumps(jobspec))
    has_pmi, pmi = options.get("pmi", "simple") == "simple", Pmi(size, folder)
    links, tasks = zip(*(start_task(at, size, command, has_pmi) for at in range(size)), strict=True)
    links, first_exit, exception = list(links), None, folder / "exception"
    while None in (codes := [task.poll() for task in tasks]):
        for link in select.select(links, [], [], 0.02)[0]:
            if not (line := link.recv(4096).decode()):
                links.remove(link)
            else:
                pmi.answer(link, line)
        if first_exit is None and any(code is not None for code in codes):
            first_exit = time.monotonic()
            (folder / "shell.task-exit").touch()
        is_late = first_exit and time.monotonic() > first_exit + EXIT_TIMEOUT
        is_doomed = is_late and options.get("exit-timeout") != "none"
        if is_doomed or exception.exists():
            for task in tasks:
                task.send_signal(signal.SIGKILL if is_doomed else signal.SIGTERM)
    if exception.exists() and exception.read_text():
        return int(exception.read_text()) >> 8
    return max(code if code >= 0 else 128 - code for code in codes)


def run_python(folder, code, *arguments):
    """With as much of Flux's own package as it takes to raise an exception."""

    def request(topic, fields):
        assert (topic, fields["severity"]) == ("job-manager.raise", 0)
        (folder / "draft").write_text(str(fields.get("wait_status", "")))
        (folder / "draft").rename(folder / "exception")
        return types.SimpleNamespace(get=dict)

    job = types.SimpleNamespace(JobID=str)
    flux = types.SimpleNamespace(job=job, Flux=lambda: types.SimpleNamespace(rpc=request))
    sys.modules.update({"flux": flux, "flux.job": job})
    sys.argv[:] = ["-c", *arguments]
    exec(code, {})


if __name__ == "__main__":
    folder = Path(os.environ["TEST_FLUX"])
    match sys.argv[1:]:
        case ["run", size, options, *command]:
            sys.exit(run(folder, int(size), json.loads(options), command))
        case ["job", "info", _, "jobspec"]:
            print((folder / "jobspec").read_text())
        case ["job", "wait-event", "--path=exec", _, event]:
            while not (folder / event).exists():
                time.sleep(0.05)
        case ["python", "-c", code, *arguments]:
            run_python(folder, code, *arguments)
        case _:
            sys.exit(f"this imitation lacks {sys.argv[1:]}")

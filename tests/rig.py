"""Several nodes on one machine: namespaces with their own network, name, /dev/shm and boot id.

They hang off a bridge in one more namespace, where mpiexec runs, so that it holds no rank. No name
resolves, and each node's first address is one that the others cannot reach.
"""

import contextlib
import itertools
import subprocess
import uuid

import jobs

HEAD, SUBNET = "10.77.0.254", "10.77.0.0/24"


class Rig:
    def __init__(self, stack, folder, nodes):
        self._stack, self._folder = stack, folder
        self._head = self._namespace("head")
        self._shell(
            self._head,
            f"ip link add br0 type bridge; ip addr add {HEAD}/24 dev br0; ip link set br0 up",
        )
        self.hosts = [f"10.77.0.{number}" for number in range(1, nodes + 1)]
        for number, host in enumerate(self.hosts):
            pid = self._namespace(f"node{number}")
            (folder / host).write_text(str(pid))
            self._shell(
                pid, f"ip link add dead0 type bridge; ip addr add 10.88.{number}.1/24 dev dead0"
            )
            self._shell(
                self._head,
                f"ip link add v{number} index {100 + number} type veth peer name eth0 "
                f"index 50 netns {pid}; "
                f"ip link set v{number} master br0 up",
            )
            self._shell(pid, f"ip addr add {host}/24 dev eth0; ip link set eth0 up")
        self._ssh = folder / "rsh"
        self._ssh.write_text(
            '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\nhost=$1; shift\n'
            f'exec nsenter -t "$(cat {folder}/$host)" -n -u -m sh -c "$*"\n'
        )
        self._ssh.chmod(0o755)

    def _namespace(self, name):
        holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._stack.enter_context(holder)  # It ends when its input closes.
        holder.stdout.readline()
        (self._folder / name).write_text(f"{uuid.uuid4()}\n")
        self._shell(
            holder.pid,
            f"hostname {name}; ip link set lo up; mount -t tmpfs none /dev/shm; "
            "mount -t sysfs none /sys; "
            f"mount --bind {self._folder / name} /proc/sys/kernel/random/boot_id",
        )
        return holder.pid

    @staticmethod
    def _enter(pid):
        return ["nsenter", "-t", str(pid), "-n", "-u", "-m"]

    def _shell(self, pid, script):
        subprocess.run([*self._enter(pid), "sh", "-ec", script], check=True)

    def on(self, place, command, env=None):
        """Starts a command on that node, by itself."""
        pid = (self._folder / self.hosts[place]).read_text()
        return jobs.Running([*self._enter(pid), *command], env)

    def set_link(self, place, state):
        self._shell(self._head, f"ip link set v{place} {state}")

    def run(self, command, places, env=None, under="mpich5", **options):
        return self.start(command, places, env, under).finish(**options)

    def start(self, command, places, env=None, under="mpich5"):
        """Starts one rank for each entry of `places`, which are numbers of nodes."""
        slots = {}  # Hydra goes round this list again if there are more ranks.
        for place, ranks in itertools.groupby(places):
            slots.setdefault(place, len(list(ranks)))
        hosts = ",".join(f"{self.hosts[place]}:{count}" for place, count in slots.items())
        network = {"FI_TCP_IFACE": "eth0", "FI_SOCKETS_IFACE": "eth0", "UCX_NET_DEVICES": "eth0"}
        network["JAXMPI_TIMEOUT"] = "15"
        launcher = jobs.mpi(under)
        if launcher.is_open_mpi:
            launch = ["--prtemca", "plm_ssh_agent", self._ssh, "--host", hosts]
            launch += ["--prtemca", "oob_tcp_if_include", SUBNET, "--bind-to", "none"]
            network |= {"OMPI_MCA_oob_tcp_if_include": None, "OMPI_MCA_btl_tcp_if_include": SUBNET}
        else:
            launch = ["-launcher", "rsh", "-launcher-exec", self._ssh]
            launch += ["-localhost", HEAD, "-hosts", hosts]
        mpiexec = launcher.launch(len(places), *launch)
        return jobs.Running([*self._enter(self._head), *mpiexec, *command], network | (env or {}))


@contextlib.contextmanager
def rig(folder, nodes):
    with contextlib.ExitStack() as stack:
        yield Rig(stack, folder, nodes)

"""Prints the coordinator's address, awaits the file GO_ON, and reports where it listened."""

import os
import subprocess
import time

import jax
from common import check_sum, report

jax.distributed.initialize()
check_sum()
address = jax._src.distributed.global_state.coordinator_address
port = address.partition(":")[2]
listening = subprocess.check_output(["ss", "-Hltn", f"sport = :{port}"], text=True)
print("ready at", address)
while not os.path.exists(os.environ["GO_ON"]):
    time.sleep(0.05)
check_sum()
report(listening=listening.split()[3::5])

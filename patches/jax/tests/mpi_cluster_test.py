"""Detection of MPI launchers. It needs no MPI."""

import os
import unittest
from unittest import mock

from jax._src import clusters

SLURM_STEP = {
  "SLURM_JOB_ID": "7",
  "SLURM_STEP_NODELIST": "n1",
  "SLURM_NTASKS": "1",
  "SLURM_STEP_NUM_TASKS": "1",
  "SLURM_PROCID": "0",
  "SLURM_LOCALID": "0",
}
HYDRA = {
  "PMI_RANK": "5",
  "PMI_SIZE": "8",
  "PMI_PORT": "n1:1",
  "MPI_LOCALRANKID": "1",
}
OPEN_MPI_5 = {
  "OMPI_COMM_WORLD_RANK": "5",
  "OMPI_COMM_WORLD_SIZE": "8",
  "OMPI_COMM_WORLD_LOCAL_RANK": "1",
  "PMIX_NAMESPACE": "job@1",
}


def detect(variables):
  with mock.patch.dict(os.environ, variables):
    return clusters.ClusterEnv.auto_detect_unset_distributed_params(
      "n1:1234", None, None, None, None, 1
    )


class MpiClusterTest(unittest.TestCase):
  def test_mpiexec_wins_inside_a_slurm_job(self):
    for variables in (HYDRA, OPEN_MPI_5):
      with self.subTest(variables):
        self.assertEqual(detect(SLURM_STEP | variables), ("n1:1234", 8, 5, [1]))

  def test_srun_with_pmi_is_still_slurm(self):
    variables = SLURM_STEP | {"PMI_RANK": "5", "PMI_SIZE": "8"}
    self.assertEqual(detect(variables), ("n1:1234", 1, 0, [0]))


if __name__ == "__main__":
  unittest.main()

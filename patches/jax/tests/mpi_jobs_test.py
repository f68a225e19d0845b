"""Goes into JAX's tests/ with the patches. It needs neither MPI nor a GPU."""

import os
import unittest
from unittest import mock

from jax._src import clusters
from jax._src.clusters.mpi_jobs.gpus import share, visible

SLURM_STEP = {
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_NODELIST": "n1",
    "SLURM_NTASKS": "1",
    "SLURM_STEP_NUM_TASKS": "1",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
}
HYDRA = {"PMI_RANK": "5", "PMI_SIZE": "8", "PMI_PORT": "n1:1", "MPI_LOCALRANKID": "1"}
OPEN_MPI_5 = {
    "OMPI_COMM_WORLD_RANK": "5",
    "OMPI_COMM_WORLD_SIZE": "8",
    "OMPI_COMM_WORLD_LOCAL_RANK": "1",
    "PMIX_NAMESPACE": "job@1",
}


class MpiJobsTest(unittest.TestCase):
    def test_the_innermost_launcher_wins(self):
        for variables in (HYDRA, OPEN_MPI_5):
            with self.subTest(variables), mock.patch.dict(os.environ, SLURM_STEP | variables):
                found = clusters.ClusterEnv.auto_detect_unset_distributed_params(
                    "n1:1234", None, None, None, None, 1
                )
                self.assertEqual(found, ("n1:1234", 8, 5, [1]))

    def test_hip_counts_among_what_rocr_left(self):
        variables = {"ROCR_VISIBLE_DEVICES": "2,0", "HIP_VISIBLE_DEVICES": "1"}
        self.assertEqual(visible.visible_gpus("rocm", variables, ["a", "b", "c"]), [0])

    def test_ranks_share_the_gpus_that_all_of_them_see(self):
        seen = {0: "abcd", 1: "abcd"}
        self.assertEqual([share.share(rank, seen) for rank in seen], [[0, 1], [2, 3]])


if __name__ == "__main__":
    unittest.main()

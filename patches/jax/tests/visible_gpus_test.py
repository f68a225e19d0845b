"""Which GPUs a rank sees and gets. It needs no GPU."""

import unittest

from jax._src.clusters.mpi_jobs.gpus import share, visible


class VisibleGpusTest(unittest.TestCase):
  def test_hip_counts_among_what_rocr_left(self):
    variables = {"ROCR_VISIBLE_DEVICES": "2,0", "HIP_VISIBLE_DEVICES": "1"}
    self.assertEqual(
      visible.visible_gpus("rocm", variables, ["a", "b", "c"]), [0]
    )

  def test_ranks_share_the_gpus_that_all_of_them_see(self):
    seen = {0: "abcd", 1: "abcd"}
    self.assertEqual(
      [share.share(rank, seen) for rank in seen], [[0, 1], [2, 3]]
    )


if __name__ == "__main__":
  unittest.main()

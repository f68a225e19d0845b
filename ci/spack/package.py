# Copy this to packages/py_jaxmpi of a Spack repository. Then, in the folder that has the sdist:
#     spack install --no-checksum py-jaxmpi
import os

from spack.package import depends_on, license, requires, version
from spack_repo.builtin.build_systems.python import PythonPackage


class PyJaxmpi(PythonPackage):
    """Run unchanged JAX scripts over MPI."""

    url = f"file://{os.getcwd()}/jaxmpi-0.1.0.tar.gz"
    manual_download = True

    license("Apache-2.0")
    version("0.1.0")
    requires("platform=linux")

    depends_on("cxx", type="build")
    depends_on("cmake@3.18:", type="build")
    depends_on("py-pybind11@2.13:", type=("build", "link"))
    depends_on("py-scikit-build-core@0.11:", type="build")
    depends_on("python@3.11:", type=("build", "link", "run"))
    depends_on("py-jax@0.6.2:", type=("build", "run"))
    depends_on("py-numpy", type=("build", "run"))
    depends_on("py-protobuf@4.22:", type=("build", "run"))
    depends_on("py-threadpoolctl", type=("build", "run"))
    depends_on("mpi", type="run")

    def setup_run_environment(self, env):
        env.set("MPI_HOME", self.spec["mpi"].prefix)

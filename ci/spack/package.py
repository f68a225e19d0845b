# ci/recipes fills in the version and the checksum, and puts the sdist beside the file it writes.
from pathlib import Path

from spack.package import conflicts, depends_on, license, requires, variant, version
from spack_repo.builtin.build_systems.python import PythonPackage


class PyJaxmpi(PythonPackage):
    """Run unchanged JAX scripts over MPI."""

    url = Path(__file__).resolve().with_name("jaxmpi-@VERSION@.tar.gz").as_uri()

    license("Apache-2.0")
    version("@VERSION@", sha256="@SHA256@")
    requires("platform=linux")

    variant("rewrites", default=True, description="Take a JAX on which programs are rewritten")
    variant("scalapack", default=True, description="Factor sharded matrices with ScaLAPACK")
    variant("hdf5", default=False, description="Load and save HDF5 files")
    variant("zarr", default=False, description="Load and save Zarr stores")

    depends_on("cxx", type="build")
    depends_on("cmake@3.18:", type="build")
    depends_on("py-pybind11@2.13:", type=("build", "link"))
    depends_on("py-scikit-build-core@0.11:", type="build")
    depends_on("python@3.11:", type=("build", "link", "run"))
    depends_on("py-jax@0.6.2:", type=("build", "run"))
    # Without this, Spack would reuse any older JAX that is installed, and lose most of the speed.
    depends_on("py-jax@0.10.2:", type=("build", "run"), when="+rewrites")
    depends_on("py-numpy", type=("build", "run"))
    depends_on("py-protobuf@4.22:", type=("build", "run"))
    depends_on("py-threadpoolctl", type=("build", "run"))
    depends_on("py-h5py@3:", type="run", when="+hdf5")
    depends_on("py-zarr@3.1:", type="run", when="+zarr")
    # Neither is linked. Spack still builds this ScaLAPACK for this MPI, as both are needed to run.
    depends_on("mpi", type="run")
    depends_on("scalapack", type="run", when="+scalapack")

    # jaxmpi opens ScaLAPACK and its LAPACK as it runs, and passes them 32-bit integers.
    requires("^netlib-scalapack+shared", when="^[virtuals=scalapack] netlib-scalapack")
    requires("^amdscalapack+shared~ilp64", when="^[virtuals=scalapack] amdscalapack")
    requires("^openblas+shared~ilp64", when="+scalapack ^[virtuals=lapack] openblas")
    # Their files have names that jaxmpi does not look for.
    conflicts("^[virtuals=scalapack] fujitsu-ssl2", when="+scalapack")
    conflicts("^[virtuals=scalapack] nvpl-scalapack", when="+scalapack")

    def setup_run_environment(self, env):
        env.set("MPI_HOME", self["mpi"].prefix)
        if self.spec.satisfies("+scalapack"):
            provider = self["scalapack"]
            # MKL lies in a folder of its own under oneAPI's prefix.
            env.set("SCALAPACK_ROOT", getattr(provider, "component_prefix", provider.prefix))

load("//xla_overlay:pins.bzl", "VERSION_SUFFIX")

exports_files(["python/jaxmpi/_bootstrap/mpi/abi.py"])

# bazel run //:wheels -- --wheels=jaxlib --output_path=/some/folder [more options of build.py]
sh_binary(
    name = "wheels",
    srcs = ["//xla_overlay:build_wheels.sh"],
    args = [
        "$(rootpath @upstream//:trees.tar)",
        VERSION_SUFFIX,
    ],
    data = ["@upstream//:trees.tar"],
    tags = ["manual"],  # It fetches JAX.
)

# The layers. Bazel lets a library include only what its `deps` lead to.

load(":layer.bzl", "layer")

package(default_visibility = ["//:__subpackages__"])

exports_files(["build_wheels.sh"])

COPTS = [
    "-Wall",
    "-Wextra",
    # A fused multiply-add would round differently on CPUs with and without one.
    "-ffp-contract=off",
    "-fno-trapping-math",
]

[
    layer(
        name = name,
        copts = COPTS,
        deps = deps,
    )
    for name, deps in [
        ("base", []),
        (
            "mpi",
            [":base"],
        ),
        (
            "script",
            [":base"],
        ),
        (
            "kernels",
            [":base"],
        ),
        (
            "shm",
            [":kernels"],
        ),
        (
            "net",
            [
                ":kernels",
                ":mpi",
            ],
        ),
        (
            "group",
            [
                ":net",
                ":script",
                ":shm",
            ],
        ),
        (
            "monitor",
            [":group"],
        ),
        (
            "linalg",
            [":group"],
        ),
        (
            "ffi",
            [
                ":linalg",
                ":monitor",
            ],
        ),
        (
            "attach",
            [":monitor"],
        ),
    ]
]

# Needs pybind11 in the python3 on PATH.
layer(
    name = "module",
    copts = COPTS + ["-fvisibility=hidden"],
    tags = ["manual"],
    deps = [
        ":attach",
        ":ffi",
        "@python_headers",
    ],
)

cc_binary(
    name = "_native.so",
    linkopts = ["-Wl,--version-script=$(location module/exports.lds)"],
    linkshared = True,
    tags = ["manual"],
    deps = [
        "module/exports.lds",
        ":module",
    ],
)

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
                ":pairing",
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

# Other layers see pairing's one public header, and none of the rest.
cc_library(
    name = "pairing",
    implementation_deps = [":pairing_insides"],
    deps = [":pairing_interface"],
)

cc_library(
    name = "pairing_interface",
    hdrs = ["pairing/pairing.h"],
    visibility = ["//visibility:private"],
    deps = [":base"],
)

layer(
    name = "pairing_insides",
    copts = COPTS,
    folder = "pairing",
    visibility = ["//xla_overlay/tests:__pkg__"],
    deps = [":kernels"],
)

# These two need pybind11 in the python3 on PATH.
layer(
    name = "pairing_hooks",
    copts = COPTS + ["-fvisibility=hidden"],
    folder = "pairing/python",
    implementation_deps = [":pairing_insides"],
    tags = ["manual"],
    deps = [
        ":pairing",
        "@python_headers",
    ],
)

layer(
    name = "module",
    copts = COPTS + ["-fvisibility=hidden"],
    tags = ["manual"],
    deps = [
        ":attach",
        ":ffi",
        ":pairing_hooks",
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

# The layers. Bazel lets a library include only what its `deps` lead to.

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
    cc_library(
        name = name,
        srcs = glob([name + "/*.cc"]),
        hdrs = glob([name + "/*.h"]),
        copts = COPTS,
        linkopts = [
            "-ldl",
            "-pthread",
        ],
        deps = deps,
        alwayslink = True,  # The trampoline finds the provider's symbols by name.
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
cc_binary(
    name = "_native.so",
    srcs = glob([
        "module/*.cc",
        "module/*.h",
    ]),
    copts = COPTS + ["-fvisibility=hidden"],
    linkopts = ["-Wl,--version-script=$(location module/exports.lds)"],
    linkshared = True,
    tags = ["manual"],
    deps = [
        "module/exports.lds",
        ":attach",
        ":ffi",
        "@python_headers",
    ],
)

cc_library(
    name = "plans",
    hdrs = [
        "check.h",
        "plans.h",
    ],
    deps = ["//xla_overlay:group"],
)

cc_library(
    name = "simulator",
    srcs = [
        "fake_mpi.cc",
        "fake_mpi.h",
        "simulator.cc",
    ],
    hdrs = ["simulator.h"],
    linkopts = ["-rdynamic"],  # The fake MPI is found by its functions' names.
    deps = [":plans"],
    alwayslink = True,
)

cc_binary(
    name = "growth",
    srcs = ["growth.cc"],
    deps = [":simulator"],
)

[
    cc_test(
        name = name,
        srcs = [name + ".cc"],
        data = ["//:python/jaxmpi/_bootstrap/mpi/abi.py"],
        linkopts = ["-rdynamic"],  # A test's own MPI functions are found by their names.
        linkstatic = True,
        tags = ["exclusive"],  # Their threads wait for each other, and want the cores.
        deps = [
            ":plans",
            library,
        ],
    )
    for name, library in [
        ("allocator_test", "//xla_overlay:attach"),
        ("collectives_test", "//xla_overlay:monitor"),
        ("elf_symbols_test", "//xla_overlay:attach"),
        ("kernels_test", "//xla_overlay:kernels"),
        ("launches_test", "//xla_overlay:pairing_insides"),
        ("monitor_test", "//xla_overlay:monitor"),
        ("pairing_test", "//xla_overlay:pairing_insides"),
        ("scaling_test", ":simulator"),
    ]
]

sh_test(
    name = "upstream_test",
    srcs = ["upstream_test.sh"],
    args = [
        "$(rootpath //xla_overlay:build_wheels.sh)",
        "$(rootpath @stand_in//:trees.tar)",
        "$(rootpath @stand_in_with_xla//:trees.tar)",
        "$(rootpath @stand_in_with_modules//:trees.tar)",
    ],
    data = [
        "//xla_overlay:build_wheels.sh",
        "@stand_in//:trees.tar",
        "@stand_in_with_modules//:trees.tar",
        "@stand_in_with_xla//:trees.tar",
    ],
)

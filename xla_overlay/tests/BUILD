[
    cc_test(
        name = name,
        srcs = [
            "check.h",
            name + ".cc",
        ],
        data = ["//:python/jaxmpi/_bootstrap/mpi/abi.py"],
        linkstatic = True,
        tags = ["exclusive"],  # Their threads wait for each other, and want the cores.
        deps = ["//xla_overlay:" + library],
    )
    for name, library in [
        ("allocator_test", "jaxlib"),
        ("collectives_test", "process"),
        ("elf_symbols_test", "jaxlib"),
        ("kernels_test", "kernels"),
    ]
]

sh_test(
    name = "upstream_test",
    srcs = ["upstream_test.sh"],
    args = [
        "$(rootpath //xla_overlay:build_wheels.sh)",
        "$(rootpath @stand_in//:trees.tar)",
        "$(rootpath @stand_in_with_xla//:trees.tar)",
    ],
    data = [
        "//xla_overlay:build_wheels.sh",
        "@stand_in//:trees.tar",
        "@stand_in_with_xla//:trees.tar",
    ],
)

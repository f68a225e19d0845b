[
    cc_test(
        name = name,
        srcs = [
            "check.h",
            name + ".cc",
            ":mpich_abi",
        ],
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

# The rows of an mpi::Abi, from the one table that has them.
genrule(
    name = "mpich_abi",
    srcs = ["//:python/jaxmpi/_bootstrap/mpi/abi.py"],
    outs = ["mpich_abi.inc"],
    cmd = r"""sed -nE 's/^    ("[a-z0-9_]+"): \(([^,]+),.*/{\1, \2},/p' $< >$@""",
)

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

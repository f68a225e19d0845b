workspace(name = "jaxmpi")

load("//xla_overlay:python_headers.bzl", "python_headers")
load("//xla_overlay:upstream.bzl", "patched_upstream")

patched_upstream(name = "upstream")

python_headers(name = "python_headers")

# The same rule on small trees of our own, for //xla_overlay/tests:upstream_test.
[
    patched_upstream(
        name = name,
        jax_checkout = "xla_overlay/tests/stand_ins/" + jax,
        patches = "xla_overlay/tests/stand_ins/patches",
        xla_checkout = xla,
    )
    for name, jax, xla in [
        ("stand_in", "jax", ""),
        ("stand_in_with_xla", "jax", "xla_overlay/tests/stand_ins/xla"),
        ("stand_in_with_modules", "jax_with_modules", "xla_overlay/tests/stand_ins/xla"),
    ]
]

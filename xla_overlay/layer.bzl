"""One folder of the C++ as a library."""

def layer(name, **options):
    """Compiles the folder as one file, as reading the standard headers is most of a file's time.

    Args:
      name: the folder.
      **options: those of `cc_library`.
    """
    sources = native.glob([name + "/*.cc"])
    native.genrule(
        name = name + "_source",
        outs = [name + "_whole.cc"],
        cmd = "printf '#include \"xla_overlay/%s\"\\n' {} >$@".format(" ".join(sources)),
    )
    native.cc_library(
        name = name,
        srcs = [name + "_whole.cc"],
        hdrs = native.glob([name + "/*.h"]),
        textual_hdrs = sources,
        linkopts = ["-ldl", "-pthread"],
        alwayslink = True,  # The trampoline finds the provider's symbols by name.
        **options
    )

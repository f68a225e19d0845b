"""One folder of the C++ as a library."""

def layer(name, folder = None, **options):
    """Compiles the folder as one file, as reading the standard headers is most of a file's time.

    Args:
      name: the library.
      folder: where its files are, if that is not its name.
      **options: those of `cc_library`.
    """
    folder = folder or name
    sources = native.glob([folder + "/*.cc"])
    native.genrule(
        name = name + "_source",
        outs = [name + "_whole.cc"],
        cmd = "printf '#include \"xla_overlay/%s\"\\n' {} >$@".format(" ".join(sources)),
    )
    native.cc_library(
        name = name,
        srcs = [name + "_whole.cc"],
        hdrs = native.glob([folder + "/*.h"]),
        textual_hdrs = sources,
        linkopts = ["-ldl", "-pthread"],
        alwayslink = True,  # The trampoline finds the provider's symbols by name.
        **options
    )

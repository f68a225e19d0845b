"""Takes JAX and XLA at the pins, or from a site's checkouts, and adds our patches to JAX's own.

The result is one archive, trees.tar, of `jax` and, given a checkout of XLA, `xla`. These variables
are read, and can be set with --repo_env:

  JAXMPI_JAX_VERSION   one of the pins
  JAXMPI_JAX_DIR       a checkout of JAX, in place of the pinned tag
  JAXMPI_XLA_DIR       a checkout of XLA, in place of the commit that JAX names
"""

load(":pins.bzl", "DEFAULT_JAX", "MODULES_IN_JAX", "RELEASES")

_XLA_PACKAGE = "third_party/xla"
_PATCH_LIST = "patch_file = ["

def _run(ctx, *command):
    done = ctx.execute(command)
    if done.return_code:
        fail("{} failed:\n{}{}".format(command, done.stdout, done.stderr))

def _folder(ctx, text):
    """A folder as someone typed it: absolute, under ~, or relative to the workspace."""
    text = text.strip()
    if text.startswith("~/"):
        text = ctx.os.environ["HOME"] + text[1:]
    path = ctx.path(text) if text.startswith("/") else ctx.workspace_root.get_child(text)
    if not path.is_dir:
        fail("{} is no folder. Name the top folder of a checkout.".format(path))
    return path

def _copy(ctx, source, target):
    # Through tar, to leave out history and the links to Bazel's outputs.
    excluded = ["--exclude=" + name for name in (".git", "./bazel-*", "__pycache__")]
    _run(ctx, "tar", "-cf", "copy.tar", "-C", source, *(excluded + ["."]))
    _run(ctx, "mkdir", "-p", target)
    _run(ctx, "tar", "-xf", "copy.tar", "-C", target)
    ctx.delete("copy.tar")

def _series(ctx, folder):
    ctx.watch_tree(folder)
    return [folder.get_child(name) for name in ctx.read(folder.get_child("series")).splitlines()]

def _apply(ctx, tree, patches):
    """Without fuzz. Those that are upstream already come off first, so that all go on alike."""
    command = ["patch", "-d", tree, "-p1", "--fuzz=0", "--force", "--no-backup-if-mismatch"]
    for patch in reversed(patches):
        if ctx.execute(command + ["--reverse", "--dry-run", "-i", patch]).return_code == 0:
            _run(ctx, *(command + ["--reverse", "-i", patch]))
    for patch in patches:
        _run(ctx, *(command + ["-i", patch]))

def _fetch_jax(ctx):
    version = ctx.getenv("JAXMPI_JAX_VERSION", DEFAULT_JAX).strip()
    if version not in RELEASES:
        fail("JAXMPI_JAX_VERSION={} has no pin. Pick one of {}.".format(version, RELEASES.keys()))
    ctx.download_and_extract(
        "https://github.com/jax-ml/jax/archive/refs/tags/jax-v{}.tar.gz".format(version),
        output = "jax",
        stripPrefix = "jax-jax-v" + version,
    )
    revision = ctx.read("jax/{}/revision.bzl".format(_XLA_PACKAGE))
    for name, value in RELEASES[version].items():
        if value not in revision:
            fail("The tag of JAX {} does not name the pinned {}, {}.".format(version, name, value))

def _add_to_jaxs_list(ctx, patches):
    """Puts ours at the end of the patches that JAX applies to XLA. Returns them all, as files."""
    workspace = "jax/{}/workspace.bzl".format(_XLA_PACKAGE)
    before, found, rest = ctx.read(workspace).partition(_PATCH_LIST)
    if not found:
        fail("{} has no `{}` to add patches to.".format(workspace, _PATCH_LIST))
    entries = []
    lines = rest.split("\n")
    for index, line in enumerate(lines):
        code, closing, after = line.partition("#")[0].partition("]")
        entries += code.split('"')[1::2]
        if closing:
            rest = "\n".join([after] + lines[index + 1:])
            break
    for patch in patches:
        name = "jaxmpi-" + patch.basename
        ctx.file("jax/{}/{}".format(_XLA_PACKAGE, name), ctx.read(patch), executable = False)
        entries.append("//{}:{}".format(_XLA_PACKAGE, name))
    ctx.file(workspace, before + "patch_file = " + repr(entries) + rest, executable = False)
    return [ctx.path("jax/" + entry.split("//")[-1].replace(":", "/")) for entry in entries]

def _patched_upstream(ctx):
    patches = _folder(ctx, ctx.attr.patches)
    stand_in = bool(ctx.attr.jax_checkout)
    jax_checkout = ctx.attr.jax_checkout if stand_in else ctx.getenv("JAXMPI_JAX_DIR")
    xla_checkout = ctx.attr.xla_checkout if stand_in else ctx.getenv("JAXMPI_XLA_DIR")

    if jax_checkout:
        ctx.watch_tree(_folder(ctx, jax_checkout))
        _copy(ctx, _folder(ctx, jax_checkout), "jax")
    else:
        _fetch_jax(ctx)
    _apply(ctx, "jax", _series(ctx, patches.get_child("jax")))
    modules = _folder(ctx, "python/jaxmpi/_bootstrap")
    ctx.watch_tree(modules)
    _copy(ctx, modules, "jax/" + MODULES_IN_JAX)
    xla_patches = _add_to_jaxs_list(ctx, _series(ctx, patches.get_child("xla")))

    trees = ["jax"]
    if xla_checkout:
        # build.py's --local_xla_path skips JAX's list, so a copy gets all of that list here.
        ctx.watch_tree(_folder(ctx, xla_checkout))
        _copy(ctx, _folder(ctx, xla_checkout), "xla")
        _apply(ctx, "xla", xla_patches)
        trees.append("xla")
    _run(ctx, "tar", "-cf", "trees.tar", "--remove-files", *trees)
    ctx.file("BUILD", 'exports_files(["trees.tar"])\n')

patched_upstream = repository_rule(
    _patched_upstream,
    attrs = {
        "jax_checkout": attr.string(doc = "For tests, in place of the variables."),
        "patches": attr.string(default = "patches", doc = "The folder with jax/ and xla/."),
        "xla_checkout": attr.string(),
    },
)

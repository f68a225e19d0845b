"""Takes JAX and XLA at the pins, or from a site's checkouts, and adds our patches to JAX's own.

The result is one archive, trees.tar, of `jax` and, given a checkout of XLA, `xla`. These variables
are read, and can be set with --repo_env:

  JAXMPI_JAX_VERSION   a release; by default the newest pin that python3 can use
  JAXMPI_JAX_DIR       a checkout of JAX, in place of the pin
  JAXMPI_XLA_DIR       a checkout of XLA, in place of the commit that JAX names
"""

load(":pins.bzl", "MODULES_IN_JAX", "RELEASES")

_XLA_PACKAGE = "third_party/xla"
_WORKSPACE = "jax/third_party/xla/workspace.bzl"
_MODULE = "jax/MODULE.bazel"

def _run(ctx, *command):
    done = ctx.execute(command)
    if done.return_code:
        fail("{} failed:\n{}{}".format(command, done.stdout, done.stderr))
    return done.stdout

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
        done = ctx.execute(command + ["-i", patch])
        if done.return_code:
            fail("{} does not fit this {}. Pick another release.\n{}".format(patch.basename, tree, done.stdout))

def _numbers(version):
    return [int(part) for part in version.split(".")]

def _newest_usable(ctx):
    python = _run(ctx, "python3", "-c", "import sys; print('%d.%d' % sys.version_info[:2], end='')")
    usable = [name for name, pin in RELEASES.items() if _numbers(pin["python"]) <= _numbers(python)]
    if not usable:
        fail("python3 is {}, which is too old for every pin. Put a newer on PATH.".format(python))
    return usable[-1]

def _read(ctx, name):
    return ctx.read(name) if ctx.path(name).exists else ""

def _fetch_jax(ctx):
    version = ctx.getenv("JAXMPI_JAX_VERSION", "").strip() or _newest_usable(ctx)
    is_release = all([part.isdigit() for part in version.split(".")])
    if not is_release or _numbers(version) < _numbers(RELEASES.keys()[0]):
        fail("JAXMPI_JAX_VERSION={} is no release from {} on.".format(version, RELEASES.keys()[0]))

    # Without a pin, JAX's own tree says which XLA it takes, and with which checksum.
    pin = RELEASES.get(version, {"jax_revision": "jax-v" + version})
    ctx.download_and_extract(
        "https://github.com/jax-ml/jax/archive/{}.tar.gz".format(pin["jax_revision"]),
        output = "jax",
        stripPrefix = "jax-" + pin["jax_revision"],
    )
    named = _read(ctx, "jax/{}/revision.bzl".format(_XLA_PACKAGE))
    checked = ["xla_commit"] + (["xla_sha256"] if "XLA_SHA256 = \"" in named else [])
    for name in checked:
        if pin.get(name, "") not in named + _read(ctx, _MODULE):
            fail("JAX {} does not name the pinned {}, {}.".format(version, name, pin[name]))

def _extend_list(text, start, labels):
    """Appends to the list that begins after `start`. Returns the text and the whole list."""
    before, _, rest = text.partition(start)
    entries = []
    lines = rest.split("\n")
    for index, line in enumerate(lines):
        code, closing, after = line.partition("#")[0].partition("]")
        entries += code.split('"')[1::2]
        if closing:
            rest = "\n".join([after] + lines[index + 1:])
            break
    return before + start[:-1] + repr(entries + labels) + rest, entries + labels

def _add_to_workspace(ctx, labels):
    text, start = _read(ctx, _WORKSPACE), "patch_file = ["
    if start not in text:
        return None
    text, entries = _extend_list(text, start, labels)
    ctx.file(_WORKSPACE, text, executable = False)
    return entries

def _add_to_module(ctx, labels):
    before, name, rest = _read(ctx, _MODULE).partition('module_name = "xla",')
    if not name:
        return None
    arguments, closing, after = rest.partition("\n)")
    code = "\n".join([line.partition("#")[0] for line in arguments.split("\n")])
    if "patches = [" not in code:
        code += "\n    patches = [],"
    if "patch_strip" not in code and "patch_args" not in code:
        code += "\n    patch_strip = 1,"
    code, entries = _extend_list(code, "patches = [", labels)
    ctx.file(_MODULE, before + name + code + closing + after, executable = False)
    return entries

def _add_to_jaxs_lists(ctx, patches):
    """Puts ours after the patches that JAX applies to XLA. Returns them all, as files."""
    labels = []
    for patch in patches:
        name = "jaxmpi-" + patch.basename
        ctx.file("jax/{}/{}".format(_XLA_PACKAGE, name), ctx.read(patch), executable = False)
        labels.append("//{}:{}".format(_XLA_PACKAGE, name))
    if not any([ctx.path("jax/" + _XLA_PACKAGE + name).exists for name in ("/BUILD", "/BUILD.bazel")]):
        ctx.file("jax/{}/BUILD.bazel".format(_XLA_PACKAGE), executable = False)

    # A release may have both lists, and then its .bazelrc says which counts.
    in_workspace, in_module = _add_to_workspace(ctx, labels), _add_to_module(ctx, labels)
    uses_workspace = "\ncommon --noenable_bzlmod" in "\n" + _read(ctx, "jax/.bazelrc")
    entries = in_workspace if uses_workspace or in_module == None else in_module
    if entries == None:
        fail("Found no list of XLA's patches in {} or {}.".format(_WORKSPACE, _MODULE))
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
    xla_patches = _add_to_jaxs_lists(ctx, _series(ctx, patches.get_child("xla")))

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

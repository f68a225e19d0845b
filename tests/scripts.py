"""Writes scripts whose ranks differ, by mistake or on purpose. They are text, as lines matter.

In a piece, `a` and `b` are two arrays of the script and `A` and `B` their whole values in NumPy. It
may leave a new array in `c` and `C`. `ODD` is true on the one rank that differs, which is `ROOT`.
programs/pieces.py has the other names. The longer pieces are functions in programs/pairing/.
"""

import ast
import random
import re
import textwrap

from jobs import PROGRAMS

ALIKE = [
    "C = data(); c = build(C)",
    "c, C = a * 3, A * 3",
    "c, C = a - b, A - B",
    "c, C = both(a)[1], A + 1",
    "c, C = centred(a), A - A.max()",
    "c, C = shifted(a), np.roll(A, 1, 0)",
    "same(a.sum(), A.sum())",
    "same(summed(a), A.sum(0))",
]


def read_pieces(file):
    """The body of each function as it is written, by the function's name in words."""
    text = (PROGRAMS / "pairing" / file).read_text()
    lines = text.splitlines()
    return {
        node.name.replace("_", " "): "\n".join(lines[node.lineno : node.end_lineno])
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef)
    }


HARMLESS = read_pieces("harmless_pieces.py")
# What the error for each mistake says.
PHRASES = {
    "another result": ["different arrays", "result 1 of run 1 at", "result 2 of run 1 at"],
    "another array": ["out of step"],
    "another array in a loop": ["out of step"],
    "another order": ["different arrays", "those built at"],
    "another order of dropped arrays": ["different arrays"],
    "another order of multiples": ["different arrays", "run 1 at", "run 2 at"],
    "swapped arguments": ["different arrays"],
    "another step": ["different arrays"],
    "an older result": ["different arrays"],
    "other numbers from the host": ["comes before the other", "if jax.process_index() == 0"],
    "other numbers in a loop": ["out of step"],
    "another version": ["two versions of one function"],
    "another function": ["out of step"],
    "a collective that XLA drops": ["had no collective on one of them"],
    "another branch": ["take the same branch"],
    "another branch of permutes": ["take the same branch"],
    "another branch by an argument": ["take the same branch"],
    "another trip count": ["go round a loop equally often"],
    "a product that one rank returns too": ["would send a product transposed"],
}
MISTAKES = {
    name: (piece, PHRASES[name]) for name, piece in read_pieces("mistaken_pieces.py").items()
}


def write(seed, pieces, ranks):
    """A script of these pieces, with others around them that all ranks run alike."""
    choose = random.Random(seed)
    lines = [
        "from pieces import *",
        "def main():",
        f"    ODD, ROOT, N = start({seed}, {choose.randrange(ranks)})",
    ]
    count = 0
    filler = lambda: choose.choices(ALIKE, k=choose.randint(0, 2))  # noqa: E731
    for piece in [
        *[ALIKE[0]] * 2,
        *(each for given in pieces for each in [*filler(), given]),
        *filler(),
        ALIKE[-1],
    ]:
        a, b = choose.sample(range(max(count, 2)), 2)
        names = {"a": f"v{a}", "b": f"v{b}", "c": f"v{count}"}
        names |= {name.upper(): value.upper() for name, value in names.items()}
        text = re.sub(
            r"\b[abcABC]\b", lambda name, names=names: names[name[0]], textwrap.dedent(piece)
        )
        lines += textwrap.indent(text.strip("\n"), "    ").rstrip().splitlines()
        count += bool(re.search(r"\bc\b", piece))
    return "\n".join([*lines, "main()", ""])


def harmless(seed, ranks):
    return write(seed, random.Random(seed).sample(list(HARMLESS.values()), 3), ranks)


def mistaken(seed, ranks):
    """Harmless differences come before the mistake, and must not hide it."""
    mistake, _ = list(MISTAKES.values())[seed % len(MISTAKES)]
    before = random.Random(seed).sample(list(HARMLESS.values()), seed // len(MISTAKES) % 3)
    return write(seed, [*before, f"say('mistake')\n{textwrap.dedent(mistake).strip()}"], ranks)

"""Keeps a program's donations, by which a result takes the buffer of an argument.

    before:  y = f(x)  # The program's list of aliases says that `y` takes the buffer of `x`.
    after:   y = f(x)
             jaxmpi_share_buffers(y, x, aliases=...)  # It updates both in place, as one buffer.

jaxlib 0.10.2 forgets that list once a pass has edited the program. So a call that does nothing
makes each such pair one buffer, and holds the list. The list is put back into the serialized
executable, which is then loaded again.
"""

from collections.abc import Sequence

from jaxmpi._jax.compiler.hlo import proto
from jaxmpi._jax.compiler.hlo.graph import Instruction, Module
from jaxmpi._jax.compiler.hlo.shape import tuple_of
from jaxmpi._jax.compiler.hlo_rewrites import calls

_TARGET = "jaxmpi_share_buffers"
_TAG_OF_HEADER = b"\xfa\x07"  # Makes the header, which starts with its length, a field.


def protect(module: Module) -> None:
    entry, aliases = module.entry, module.message.aliases
    operands = []
    for alias in aliases.entries:
        result = _part_of(entry.root, alias.result_index)
        argument = _part_of(entry.parameters[alias.parameter], alias.parameter_index)
        operands += [result, entry.add("bitcast", result.shape, [argument])]
    entry.add(
        "custom-call",
        tuple_of(*(each.shape for each in operands[::2])),
        operands,
        attributes={"entries": [{"key": _TARGET, "value": aliases.SerializeToString().hex()}]},
        **calls.fields_of_call(_TARGET, [(at // 2, at) for at in range(len(operands))]),
    )


def _part_of(value: Instruction, index: Sequence[int]) -> Instruction:
    for at in index:
        value = value.parent.add(
            "get-tuple-element", value.shape.parts[at], [value], tuple_index=at
        )
    return value


def restore(serialized: bytes) -> bytes:
    executable = proto.parse("Executable", _TAG_OF_HEADER + serialized)
    header = proto.message("Executable", header=executable.header).SerializeToString()
    executable.ClearField("header")
    module = executable.compiled.with_config.module
    entry = next(each for each in module.computations if each.id == module.entry_id)
    for call in entry.instructions:
        if call.target == _TARGET:
            module.aliases.ParseFromString(bytes.fromhex(proto.attribute(call, _TARGET) or ""))
    return bytes(header.removeprefix(_TAG_OF_HEADER) + executable.SerializeToString())

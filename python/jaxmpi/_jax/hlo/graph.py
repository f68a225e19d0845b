"""XLA's HloModuleProto as a graph that can be edited. The numbers are those of its hlo.proto."""

import functools
import re
from collections.abc import Iterable, Sequence

from jaxmpi._jax.hlo.shape import Shape
from jaxmpi._jax.hlo.wire import Message

REDUCTIONS = ("all-reduce", "reduce-scatter")
COLLECTIVES = (*REDUCTIONS, "all-gather", "all-to-all", "collective-permute")

# HloModuleProto, HloInputOutputAliasProto, HloComputationProto, ProgramShapeProto, LiteralProto.
_COMPUTATIONS, _ENTRY_ID, _ALIASES = 3, 6, 8
_ALIAS_ENTRIES = 1
_INSTRUCTIONS, _SIGNATURE, _COMPUTATION_ID, _ROOT_ID = 2, 4, 5, 6
_PARAMETER_SHAPES, _RESULT_SHAPE = 1, 2
_LITERAL_SHAPE, _LITERAL_INTEGERS = 1, (4, 5, 6, 7)
# HloInstructionProto.
_NAME, _OPCODE, _SHAPE, _METADATA, _LITERAL, _PARAMETER_NUMBER = 1, 2, 3, 7, 8, 9
_FUSION_KIND, _TUPLE_INDEX, _DIMENSIONS, _CHANNEL_ID, _COMPARISON = 11, 13, 14, 26, 63
_ID, _OPERAND_IDS, _CONTROL_IDS, _CALLED_IDS, _ORIGINAL_VALUE = 35, 36, 37, 38, 88


class Instruction:
    def __init__(self, parent: "Computation", message: Message) -> None:
        self.parent = parent
        self._message = message
        self.id = message.number(_ID)
        self.opcode = message.text(_OPCODE)
        self.operands: Sequence[Instruction] = ()
        self.users: list[Instruction] = []  # Once for each use.
        self.is_ordered = False  # By a control dependency, before or after another.

    @functools.cached_property
    def shape(self) -> Shape:
        return Shape.read(self._message.message(_SHAPE))

    def set_shape(self, shape: Shape) -> None:
        self.shape = shape
        self._message.set(_SHAPE, [shape.write()]).set(_ORIGINAL_VALUE, [])

    def set_operands(self, operands: Iterable["Instruction"]) -> None:
        old, self.operands = self.operands, list(operands)
        for operand in old:
            operand.users.remove(self)
        for operand in self.operands:
            operand.users.append(self)
        self._message.set(_OPERAND_IDS, [operand.id for operand in self.operands])

    @functools.cached_property
    def tuple_index(self) -> int:
        return self._message.number(_TUPLE_INDEX)

    def set_tuple_index(self, index: int) -> None:
        self.tuple_index = index
        self._message.set(_TUPLE_INDEX, [index])

    @property
    def axes(self) -> list[int]:
        return self._message.numbers(_DIMENSIONS)

    @axes.setter
    def axes(self, axes: list[int]) -> None:
        self._message.set(_DIMENSIONS, axes)

    @property
    def integers(self) -> list[int]:
        """Of a constant of 32 or 64 bits. A negative one comes out as 2**64 more."""
        literal = self._message.message(_LITERAL)
        return [number for field in _LITERAL_INTEGERS for number in literal.numbers(field)]

    @property
    def comparison(self) -> str:
        return self._message.text(_COMPARISON)

    def set_channel(self, channel: int) -> None:
        self._message.set(_CHANNEL_ID, [channel])

    def wait_for(self, earlier: "Instruction") -> None:
        self._message.set(_CONTROL_IDS, [*self._message.numbers(_CONTROL_IDS), earlier.id])
        self.is_ordered = earlier.is_ordered = True

    @property
    def is_root(self) -> bool:
        return self.parent.root is self

    @property
    def fused(self) -> "Computation | None":
        """What it computes, if it is a fusion that XLA emits element by element."""
        if self.opcode != "fusion" or self._message.text(_FUSION_KIND) != "kLoop":
            return None
        body = self.parent.module.computations[self._message.number(_CALLED_IDS)]
        body.fusion = self
        return body

    @property
    def argument(self) -> "Instruction | None":
        """What it stands for, if it is a parameter of such a fusion."""
        if self.opcode != "parameter" or self.parent.fusion is None:
            return None
        return self.parent.fusion.operands[self._message.number(_PARAMETER_NUMBER)]

    def positions_of(self, operand: "Instruction") -> list[int]:
        return [position for position, each in enumerate(self.operands) if each is operand]

    def hand_users_to(self, other: "Instruction", users: Iterable["Instruction"]) -> None:
        for user in dict.fromkeys(users):
            user.set_operands(other if each is self else each for each in user.operands)

    def become_bitcast_of(self, operand: "Instruction") -> None:
        if body := self.fused:
            del self.parent.module.computations[body.id]
        for field in self._message.fields() - {_NAME, _SHAPE, _METADATA, _ID, _CONTROL_IDS}:
            self._message.set(field, [])
        self.opcode = "bitcast"
        self._message.set(_OPCODE, [self.opcode])
        self.set_operands([operand])


class Computation:
    def __init__(self, module: "Module", message: Message) -> None:
        self.module = module
        self._message = message
        self.id = message.number(_COMPUTATION_ID)
        self.fusion: Instruction | None = None  # Known once it is reached through `fused`.

    @functools.cached_property
    def instructions(self) -> list[Instruction]:
        """Each comes after its operands."""
        by_id: dict[int, Instruction] = {}
        for message in self._message.messages(_INSTRUCTIONS):
            instruction = Instruction(self, message)
            by_id[instruction.id] = instruction
            instruction.set_operands(by_id[each] for each in message.numbers(_OPERAND_IDS))
            for earlier in message.numbers(_CONTROL_IDS):
                instruction.is_ordered = by_id[earlier].is_ordered = True
        self._last_id = max(by_id)
        return list(by_id.values())

    @functools.cached_property
    def root(self) -> Instruction:
        root_id = self._message.number(_ROOT_ID)
        return next(each for each in self.instructions if each.id == root_id)

    @functools.cached_property
    def parameters(self) -> list[Instruction]:
        found = [each for each in self.instructions if each.opcode == "parameter"]
        return sorted(found, key=lambda each: each._message.number(_PARAMETER_NUMBER))

    def add(self, opcode: str, shape: Shape, *operands: Instruction) -> Instruction:
        """It goes right after its last operand. A constant must have no elements."""
        instructions = self.instructions
        place = max((instructions.index(each) + 1 for each in operands), default=0)
        self._last_id += 1
        message = Message().set(_ID, [self._last_id]).set(_OPCODE, [opcode])
        message.set(_NAME, [f"jaxmpi.{self.id}.{self._last_id % 2**32}"])
        if opcode == "constant":
            message.set(_LITERAL, [Message().set(_LITERAL_SHAPE, [shape.write()])])
        instruction = Instruction(self, message)
        instruction.set_shape(shape)
        instruction.set_operands(operands)
        instructions.insert(place, instruction)
        return instruction

    def write(self) -> Message:
        if "instructions" not in vars(self):
            return self._message
        signature = self._message.message(_SIGNATURE)
        signature.set(
            _PARAMETER_SHAPES, [each._message.message(_SHAPE) for each in self.parameters]
        )
        signature.set(_RESULT_SHAPE, [self.root._message.message(_SHAPE)])
        return self._message.set(_INSTRUCTIONS, [each._message for each in self.instructions])


class Module:
    def __init__(self, serialized: bytes) -> None:
        self._message = Message(serialized)
        found = (Computation(self, each) for each in self._message.messages(_COMPUTATIONS))
        self.computations = {computation.id: computation for computation in found}
        self.entry = self.computations[self._message.number(_ENTRY_ID)]

    @property
    def donates(self) -> bool:
        """Whether a result takes the buffer of an argument."""
        return bool(self._message.message(_ALIASES).messages(_ALIAS_ENTRIES))

    def find(self, opcodes: Sequence[str]) -> list[Instruction]:
        """Parses only the computations that mention one."""
        mentions = re.compile("|".join(opcodes).encode()).search
        likely = [each for each in self.computations.values() if mentions(each._message.original)]
        return [found for each in likely for found in each.instructions if found.opcode in opcodes]

    def serialize(self) -> bytes:
        written = [computation.write() for computation in self.computations.values()]
        return self._message.set(_COMPUTATIONS, written).serialize()

"""A compiled program as a graph that can be edited."""

import functools
from collections.abc import Iterable, Sequence

from jaxmpi._jax.compiler.hlo import messages, proto
from jaxmpi._jax.compiler.hlo.shape import TUPLE, Shape

REDUCTIONS = ("all-reduce", "reduce-scatter")
PERMUTE, RAGGED, BROADCAST = "collective-permute", "ragged-all-to-all", "collective-broadcast"
# But for the last, they are in the order of `Kind` in xla_overlay/base/call.h.
COLLECTIVES = (*REDUCTIONS, "all-gather", "all-to-all", PERMUTE, RAGGED, BROADCAST)
CONTROL_FLOW = ("call", "conditional", "while")
# These make no array of their own, and XLA's runtime has nothing to run for them.
VIEWS = ("bitcast", "constant", "get-tuple-element", "parameter", "tuple")
EFFECTS = ("rng", "send", "recv", "infeed", "outfeed")  # How the names of those opcodes start.
SCALAPACK = "jaxmpi_scalapack"  # The target of a call that all devices make together.
CALLBACK = "xla_ffi_python_cpu_callback"  # The target of the call that runs one of the script's.


class Instruction:
    def __init__(self, parent: "Computation", message: messages.Instruction) -> None:
        self.parent, self.message = parent, message
        self.id: int = message.id
        self.opcode: str = message.opcode
        self.operands: Sequence[Instruction] = ()
        self.users: dict[Instruction, int] = {}  # With how often each uses it.
        self.is_ordered = False  # By a control dependency, before or after another.

    @functools.cached_property
    def shape(self) -> Shape:
        return Shape(self.message.shape)

    def edit_shape(self) -> messages.Shape:
        """Gives the shape's message to be changed, and drops what depends on the old shape."""
        vars(self).pop("shape", None)
        self.message.ClearField("original_value")
        self.message.ClearField("sharding")
        return self.message.shape

    def link(self, operands: Sequence["Instruction"]) -> None:
        for operand in self.operands:
            operand.users.pop(self, None)
        self.operands = operands
        for operand in operands:
            operand.users[self] = operand.users.get(self, 0) + 1

    def set_operands(self, operands: Iterable["Instruction"]) -> None:
        self.link(list(operands))
        self.message.operand_ids[:] = [operand.id for operand in self.operands]

    @property
    def tuple_index(self) -> int:
        return int(self.message.tuple_index)

    @property
    def is_root(self) -> bool:
        return self.parent.root_id == self.id

    @property
    def only_user(self) -> "Instruction | None":
        """Gives its user if it is used just once, and else None."""
        is_used_once = len(self.users) == 1 == sum(self.users.values()) and not self.is_root
        return next(iter(self.users)) if is_used_once else None

    @property
    def is_used_whole(self) -> bool:
        """Says whether a tuple is used otherwise than by taking out its elements."""
        return self.is_root or any(user.opcode != "get-tuple-element" for user in self.users)

    def holders(self, part: int) -> list["Instruction"]:
        """The instructions that stand for that one of its results."""
        if self.shape.type != TUPLE:
            return [self]
        return self._elements.get(part, [])

    @functools.cached_property
    def _elements(self) -> dict[int, list["Instruction"]]:
        found: dict[int, list[Instruction]] = {}
        for user in self.users:
            if user.opcode == "get-tuple-element":
                found.setdefault(user.tuple_index, []).append(user)
        return found

    @property
    def called(self) -> list["Computation"]:
        return [self.parent.module.computations[each] for each in self.message.called_ids]

    @property
    def fused(self) -> "Computation | None":
        """What it computes, if it is a fusion that XLA emits element by element."""
        if self.opcode != "fusion" or self.message.fusion_kind != "kLoop":
            return None
        (body,) = self.called
        body.fusion = self
        return body

    @property
    def argument(self) -> "Instruction | None":
        """What it stands for, if it is a parameter of such a fusion."""
        if self.opcode != "parameter" or self.parent.fusion is None:
            return None
        return self.parent.fusion.operands[int(self.message.parameter_number)]

    def positions_of(self, operand: "Instruction") -> list[int]:
        return [position for position, each in enumerate(self.operands) if each is operand]

    def hand_users_to(self, other: "Instruction", users: Iterable["Instruction"]) -> None:
        for user in users:
            user.set_operands(other if each is self else each for each in user.operands)
        if self.is_root:
            self.parent.root_id = other.id

    def become(self, opcode: str, operands: Iterable["Instruction"], **fields: object) -> None:
        """It keeps its shape, its users and its control dependencies."""
        if body := self.fused:
            del self.parent.module.computations[body.id]
        for field, _ in self.message.ListFields():
            if field.name not in ("name", "shape", "metadata", "id", "control_ids"):
                self.message.ClearField(field.name)
        self.message.MergeFrom(proto.message("Instruction", opcode=opcode, **fields))
        self.opcode = opcode
        self.set_operands(operands)


class Computation:
    def __init__(self, module: "Module", message: messages.Computation) -> None:
        self.module, self.message = module, message
        self.id: int = message.id
        self.root_id: int = message.root_id
        self.fusion: Instruction | None = None  # Known once it is reached through `fused`.

    @functools.cached_property
    def _by_id(self) -> dict[int, Instruction]:
        by_id: dict[int, Instruction] = {}
        for message in self.message.instructions:
            instruction = by_id[message.id] = Instruction(self, message)
            instruction.link([by_id[each] for each in message.operand_ids])
            for earlier in message.control_ids:
                instruction.is_ordered = by_id[earlier].is_ordered = True
        self._last_id = max(by_id)
        return by_id

    @functools.cached_property
    def instructions(self) -> list[Instruction]:
        """Lists them in the order in which they run."""
        sequence = self.module.sequences.get(self.id)
        return [self._by_id[each] for each in sequence.ids] if sequence else [*self._by_id.values()]

    @property
    def root(self) -> Instruction:
        return self._by_id[self.root_id]

    @property
    def may_overwrite_inputs(self) -> bool:
        """Only a loop, a branch or a donation puts results where inputs were."""
        return self is not self.module.entry or self.module.donates

    @functools.cached_property
    def parameters(self) -> list[Instruction]:
        found = [each for each in self._by_id.values() if each.opcode == "parameter"]
        return sorted(found, key=lambda each: each.message.parameter_number)

    def add(
        self, opcode: str, shape: Shape, operands: Iterable[Instruction] = (), **fields: object
    ) -> Instruction:
        """Makes an instruction, and puts it at the end of `instructions`."""
        instructions = self.instructions
        self._last_id += 1
        name = f"jaxmpi.{self.id}.{self._last_id % 2**32}"
        message = self.message.instructions.add(
            id=self._last_id, name=name, opcode=opcode, shape=shape.message, **fields
        )
        instruction = self._by_id[self._last_id] = Instruction(self, message)
        instruction.set_operands(operands)
        instructions.append(instruction)
        return instruction

    def write(self) -> None:
        if "_by_id" not in vars(self):
            return
        self.message.root_id = self.root_id
        signature = self.message.signature
        del signature.parameters[:], signature.names[:]
        signature.parameters.extend(each.message.shape for each in self.parameters)
        signature.names.extend(each.message.name for each in self.parameters)
        signature.result.CopyFrom(self.root.message.shape)
        if sequence := self.module.sequences.get(self.id):
            places = {each.id: place for place, each in enumerate(self.instructions)}
            sequence.ids[:] = list(places)
            self.message.instructions.sort(key=lambda each: places[each.id])


class Module:
    def __init__(self, serialized: bytes) -> None:
        self.message = proto.parse("Module", serialized)
        self.computations = {each.id: Computation(self, each) for each in self.message.computations}
        self.entry = self.computations[self.message.entry_id]
        self.sequences = {e.computation_id: e.sequence for e in self.message.schedule.entries}

    @property
    def donates(self) -> bool:
        """Whether a result takes the buffer of an argument."""
        return bool(self.message.aliases.entries)

    @functools.cached_property
    def steps(self) -> list[Instruction]:
        """All that XLA's runtime runs one by one, which leaves out the insides of fusions."""
        reached = [self.entry]
        for computation in reached:
            for each in computation.instructions:
                if each.opcode in CONTROL_FLOW:
                    reached += each.called
        return [each for computation in dict.fromkeys(reached) for each in computation.instructions]

    def forget_order(self) -> None:
        """Call this after a change to the order of `steps`."""
        vars(self).pop("steps", None)

    def outline(self, loop: Instruction) -> Instruction:
        """Moves a loop into a computation of its own. Returns the call, which takes its place."""
        id, shape = max(self.computations) + 1, loop.message.shape
        first = id << 32  # An instruction's id starts with that of its computation.
        state = {"id": first, "name": f"jaxmpi.{id}.0", "opcode": "parameter", "shape": shape}
        moved = {"id": first + 1, "name": f"jaxmpi.{id}.1", "opcode": "while", "shape": shape}
        moved |= {"operand_ids": [first], "called_ids": loop.message.called_ids[:]}
        message = self.message.computations.add(
            id=id, name=f"jaxmpi.{id}", instructions=[state, moved], root_id=first + 1
        )
        entry = self.message.schedule.entries.add(computation_id=id)
        entry.sequence.ids[:] = [first, first + 1]
        self.sequences[id], self.computations[id] = entry.sequence, Computation(self, message)
        # XLA reads a computation before its callers.
        order = {each.id: place for place, each in enumerate(self.message.computations)}
        order[id] = order[loop.parent.id]
        self.message.computations.sort(key=lambda each: (order[each.id], each.id != id))
        loop.become("call", loop.operands, called_ids=[id])
        self.forget_order()
        return loop

    def serialize(self) -> bytes:
        for computation in self.computations.values():
            computation.write()
        all = self.message.computations
        all.sort(key=lambda each: each.id not in self.computations)
        del all[len(self.computations) :]
        return bytes(self.message.SerializeToString())

"""The fields of XLA's protobuf messages that we read or edit. The library keeps all others.

The numbers are those of XLA's hlo.proto, xla_data.proto and executable.proto.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from jaxmpi._jax.compiler.hlo import messages

# A field is its name, its number and its type, with a star if it is repeated.
_SCHEMA = {
    "Module": """computations 3 Computation*, entry_id 6 int64, schedule 7 Schedule,
        aliases 8 Aliases, frames 17 Frames, attributes 19 Attributes""",
    "AttributesOfModule": "attributes 19 Attributes",
    "Computation": """name 1 string, instructions 2 Instruction*, signature 4 Signature,
        id 5 int64, root_id 6 int64""",
    "Instruction": """name 1 string, opcode 2 string, shape 3 Shape, metadata 7 Metadata,
        literal 8 bytes, parameter_number 9 int64, fusion_kind 11 string, tuple_index 13 int64,
        axes 14 int64*, slices 17 bytes*, channel 26 int64, target 28 string, id 35 int64,
        operand_ids 36 int64*, control_ids 37 int64*, called_ids 38 int64*, sharding 40 bytes,
        config 43 bytes, old_groups 49 Group*, pairs 52 Pair*, comparison 63 string,
        has_side_effect 65 bool, attributes 68 Attributes, has_global_ids 71 bool,
        in_place 74 InPlace*, api_version 77 int32, listed_groups 87 Groups,
        original_value 88 bytes, iota_groups 92 IotaGroups, mesh_groups 93 MeshGroups,
        fixes_layout 56 bool, operand_layouts 57 bytes*, shared_config 99 bytes""",
    "Shape": """type 2 int32, dimensions 3 int64*, parts 4 Shape*, layout 5 Layout,
        is_dynamic 6 bool*""",
    "Layout": "minor_to_major 1 int64*, tiles 6 bytes*, element_bits 7 int64, alignment 16 int64",
    "Signature": "parameters 1 Shape*, result 2 Shape, names 3 string*",
    "Literal": "shape 1 Shape, s32s 4 int32*, s64s 5 int64*, u32s 6 uint32*, u64s 7 uint64*",
    "Metadata": "op_name 2 string, file 3 string, line 4 int32, frame_id 15 int32",
    "Frames": "files 1 string*, locations 3 Location*, frames 4 Frame*",
    "Location": "file_id 1 int32, line 3 int32, column 4 int32",
    "Frame": "location_id 1 int32",
    "Attributes": "entries 1 Attribute*",
    "Attribute": "key 1 string, value 2 string",
    "Schedule": "entries 1 ScheduleEntry*",
    "ScheduleEntry": "computation_id 1 int64, sequence 2 Sequence",
    "Sequence": "ids 1 int64*",
    "Aliases": "entries 1 Alias*",
    "Alias": "result_index 1 int64*, parameter 2 int64, parameter_index 3 int64*",
    "InPlace": "result_index 1 int64*, operand 2 int64",
    "Pair": "source 1 int64, target 2 int64",
    "Group": "ids 1 int64*",
    "Groups": "groups 1 Group*",
    "IotaGroups": "count 1 int64, size 2 int64, dimensions 3 int64*, permutation 4 int32*",
    "MeshGroups": "mesh 1 Mesh, axes 2 AxisPart*",
    "Mesh": "axes 1 Axis*, ids 2 int64*, iota 3 Iota",
    "Axis": "size 2 int64",
    "Iota": "dimensions 1 int64*, permutation 2 int64*",
    "AxisPart": "axis 1 int64, part 2 SubAxis",
    "SubAxis": "size_before 1 int64, size 2 int64",
    "Executable": "compiled 1 Compiled, header 127 bytes",
    "Compiled": "with_config 1 ModuleWithConfig",
    "ModuleWithConfig": "module 1 Module",
}


def _classes() -> dict[str, Any]:
    file, kinds = (
        descriptor_pb2.FileDescriptorProto(name="xla"),
        descriptor_pb2.FieldDescriptorProto,
    )
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field in fields.split(","):
            label, number, kind = field.split()
            repeats = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            added = message.field.add(name=label, number=int(number), label=repeats)
            if (kind := kind.rstrip("*")) in _SCHEMA:
                added.type, added.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = getattr(kinds, f"TYPE_{kind.upper()}")
    return dict(message_factory.GetMessages([file], descriptor_pool.DescriptorPool()))


_CLASSES = _classes()


def message(kind: str, /, **fields: object) -> Any:
    return _CLASSES[kind](**fields)


def parse(kind: str, serialized: bytes) -> Any:
    return _CLASSES[kind].FromString(serialized)


def attribute(holder: messages.Module | messages.Instruction, key: str) -> str | None:
    """A frontend attribute of a module or an instruction."""
    return next((each.value for each in holder.attributes.entries if each.key == key), None)

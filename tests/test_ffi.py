"""Collectives as calls through XLA's foreign function interface."""

import subprocess

import jax
import pytest

import jobs
from jaxmpi._jax.private import releases
from jobs import MPI_ONLY, job, slow

pytestmark = [pytest.mark.per_jax, jobs.needs(releases.REWRITES)]

ORDERING = [
    "independent_loops_and_branches",
    "more_calls_than_share_a_token",
    "collectives_in_every_part_of_a_loop",
    "donations_in_loops_and_across_shapes",
    "donation_beside_a_callback",
    "runs_in_flight_with_failed_calls_between",
    "one_function_on_two_meshes",
    "a_loaded_copy_beside_a_fresh_one",
]
# Each of our structures: XLA's name for it, and the names of a field in both.
FIELDS = {
    "Extension": ("Metadata_Extension", {"type": "extension_base.type"}),
    "MetadataExtension": ("Metadata_Extension", {"metadata": "metadata"}),
    "Version": ("Api_Version", {"major": "major_version", "minor": "minor_version"}),
    "Metadata": ("Metadata", {"version": "api_version", "state_type": "state_type_id"}),
    "Buffer": ("Buffer", {"type": "dtype", "data": "data", "axes": "rank", "dimensions": "dims"}),
    "Buffers": ("Args", {"count": "size", "kinds": "types", "buffers": "args"}),
    "Scalar": ("Scalar", {"type": "dtype", "value": "value"}),
    "Array": ("Array", {"type": "dtype", "count": "size", "data": "data"}),
    "Text": ("ByteSpan", {"data": "ptr", "size": "len"}),
    "Attributes": ("Attrs", {"kinds": "types", "names": "names", "values": "attrs"}),
    "Query<long>": ("RunId_Get_Args", {"context": "ctx", "value": "run_id"}),
    "Query<int>": ("DeviceOrdinal_Get_Args", {"value": "device_ordinal"}),
    "Api": ("Api", {"get_run_id": "XLA_FFI_RunId_Get", "get_device": "XLA_FFI_DeviceOrdinal_Get"}),
    "CallFrame": (
        "CallFrame",
        {"context": "ctx", "results": "rets", "attributes": "attrs", "future": "future"},
    ),
}
CONSTANTS = {
    "Buffer::kKind": "ArgType_BUFFER",
    "Scalar::kKind": "AttrType_SCALAR",
    "Array::kKind": "AttrType_ARRAY",
    "kInt64": "DataType_S64",
    "kInt32": "DataType_S32",
    "kUint8": "DataType_U8",
    "kFloat32": "DataType_F32",
    "kFloat64": "DataType_F64",
    "kComplex64": "DataType_C64",
    "kComplex128": "DataType_C128",
}


def test_our_declarations_agree_with_jaxlibs_header():
    lines = ['#include "xla/ffi/api/c_api.h"', '#include "xla_overlay/ffi/c_api.h"']
    lines += [
        f"static_assert(offsetof(jaxmpi::ffi::c::{ours}, {a}) == offsetof(XLA_FFI_{theirs}, {b}));"
        for ours, (theirs, fields) in FIELDS.items()
        for a, b in fields.items()
    ]
    lines += [f"static_assert(jaxmpi::ffi::c::{a} == XLA_FFI_{b});" for a, b in CONSTANTS.items()]
    command = [
        "c++",
        "-fsyntax-only",
        "-w",
        "-xc++",
        "-",
        "-I",
        jobs.ROOT,
        "-I",
        jax.ffi.include_dir(),
    ]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("ranks", "env"), [(3, {"PJRT_NPROC": 3}), slow(2, MPI_ONLY | {"JAX_NUM_CPU_DEVICES": 2})]
)
def test_calls_keep_their_order_and_find_their_runs(ranks, env):
    result = job(["ordering.py", *ORDERING], ranks, env | {"JAXMPI_VERBOSE": 1})
    result.succeeded(ranks)
    assert "jaxlib: attached" not in result.err


@pytest.mark.slow
def test_an_executable_with_xlas_own_collectives_runs_beside_rewritten_ones(tmp_path):
    program = ["rewrites.py", "sum_and_exchange", f"serialized={tmp_path / 'x'}", "resharding"]
    job(program, env={"JAXMPI_REWRITE": 0}).succeeded(2)
    (tmp_path / "x.1").unlink()  # That rank compiles it anew.
    result = job(program, env={"JAXMPI_VERBOSE": 1})
    result.succeeded(2)
    assert "jaxlib: attached" in result.err


@pytest.mark.parametrize(
    ("attributes", "phrase"),
    [
        slow("wrong type", "`arrays` of a call in this program has a wrong type"),
        slow("unknown", "`array` of a call in this program is unknown"),
        slow("empty", "is too short"),
        slow("none", "is missing"),
    ],
)
def test_a_call_with_wrong_attributes_is_refused(attributes, phrase):
    jobs.run(jobs.python(["ffi/wrong_attributes.py", attributes])).failed(phrase)

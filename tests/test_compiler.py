"""The pass, on programs written by hand."""

import re
import sys

import pytest
from jax._src.lib import xla_client

from jaxmpi._jax.compiler import rewrite
from jaxmpi._jax.compiler.hlo import groups
from jaxmpi._jax.compiler.hlo.graph import Module
from jaxmpi._jax.compiler.hlo_rewrites import overlap
from jaxmpi._jax.private import releases
from jobs import needs

pytestmark = [pytest.mark.per_jax, needs(releases.REWRITES)]

SUM = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }"
EVERYONE = "channel_id=1, replica_groups={{0,1}}, use_global_device_ids=true"
PROGRAM = """
widen {{ p = bf16[8] parameter(0)  ROOT c = f32[8] convert(p) }}
round {{ p = f32[8] parameter(0)  ROOT c = bf16[8] convert(p) }}
round_too {{ p = f32[8] parameter(0)  ROOT c = bf16[8] convert(p) }}
ENTRY main {{
  x = bf16[8] parameter(0)
  before = f32[8] fusion(x), kind=kLoop, calls=widen
  moved = f32[8] collective-permute(before), channel_id=1, source_target_pairs={{{{0,1}},{{1,0}}}}
  other = bf16[8] {other}
  after = bf16[8] fusion(moved), kind=kLoop, calls=round {order}
  ROOT both = (bf16[8], bf16[8]) tuple(after, other)
}}
"""
DONATION = ", input_output_alias={ {0}: (0, {}, may-alias) }"


def serialized(text, header=""):
    mark = rewrite.mark_of(rewrite.Options(2, 0, scatters_sums=True, overlap_bytes=256))
    header += f', is_scheduled=true, frontend_attributes={{{rewrite.MARK}="{mark}"}}'
    module = xla_client.hlo.hlo_module_from_text(f"HloModule m{header}\n{text}")
    return module.as_serialized_hlo_module_proto()


def rewritten(donation="", other="negate(x)", order=""):
    program = serialized(PROGRAM.format(other=other, order=order), donation)
    result = rewrite.rewrite(program, keeps_donations=True).serialized
    return xla_client.hlo.HloModule.from_serialized_hlo_module_proto(result).to_string()


@pytest.mark.parametrize(
    ("changes", "dropped"),
    [
        ({}, ["before", "after"]),
        ({"donation": DONATION}, ["before"]),
        ({"other": "negate(x), control-predecessors={before}"}, ["after"]),
        ({"order": ", control-predecessors={other}"}, ["before"]),
        ({"other": "fusion(before), kind=kLoop, calls=round_too"}, ["after"]),
        ({"other": "fusion(moved), kind=kLoop, calls=round_too"}, ["before"]),
    ],
    ids=str,
)
def test_a_copy_stays_where_a_buffer_may_be_reused(changes, dropped):
    text = rewritten(**changes)
    assert "moved = bf16[8]" in text
    assert re.findall(r"(\w+) = \S+ bitcast", text) == dropped


MESH = "mesh['a'=2,'b'=4]"


@pytest.mark.parametrize(
    ("text", "members"),
    [
        ("{}", [[0, 1, 2, 3, 4, 5, 6, 7]]),
        ("{{0,7,2},{1,3,4,5,6}}", [[0, 7, 2], [1, 3, 4, 5, 6]]),
        ("[2,4]<=[8]", [[0, 1, 2, 3], [4, 5, 6, 7]]),
        ("[4,2]<=[2,4]T(1,0)", [[0, 4], [1, 5], [2, 6], [3, 7]]),
        (MESH + " {'a'}", [[0, 4], [1, 5], [2, 6], [3, 7]]),
        (MESH + " {'b','a'}", [[0, 4, 1, 5, 2, 6, 3, 7]]),
        (MESH + " {'b':(1)2}", [[0, 2], [1, 3], [4, 6], [5, 7]]),
        (MESH + " {'b':(2)2}", [[0, 1], [2, 3], [4, 5], [6, 7]]),
        (MESH + ", device_ids=([4,2]T(1,0)) {'b'}", [[0, 2, 4, 6], [1, 3, 5, 7]]),
        (MESH + ", device_ids=(7,6,5,4,3,2,1,0) {'b'}", [[7, 6, 5, 4], [3, 2, 1, 0]]),
    ],
)
def test_each_way_to_write_groups(text, members):
    attributes = f"channel_id=1, replica_groups={text}, use_global_device_ids=true, to_apply=sum"
    body = f"x = f32[] parameter(0)  ROOT y = f32[] all-reduce(x), {attributes}"
    module = Module(serialized(f"{SUM} ENTRY main {{ {body} }}"))
    assert groups.Groupings(8)[module.entry.root].groups == members


@pytest.mark.parametrize(
    ("middle", "starts"),
    [
        ("negate(x)", {"a": [1], "b": [0]}),
        (f"all-reduce(x), {EVERYONE}, to_apply=sum", {"y": [1], "b": [0]}),
        ('custom-call(x), custom_call_target="callback"', {}),
        ("negate(a)", {}),
    ],
)
def test_a_sum_starts_after_its_product_and_all_earlier_collectives(middle, starts):
    axes = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    text = f"""{SUM} ENTRY main {{
        x = f32[8,8] parameter(0)
        a = f32[8,8] dot(x, x), {axes}
        y = f32[8,8] {middle}
        b = f32[8,8] dot(x, y), {axes}
        ROOT sums = (f32[8,8], f32[8,8]) all-reduce(b, a), {EVERYONE}, to_apply=sum
    }}"""
    planned = overlap.plan(Module(serialized(text)), 256).early
    assert {step.message.name[0]: [at for _, at in all] for step, all in planned.items()} == starts


@pytest.mark.parametrize(
    ("work", "waits"),
    [
        ("dot(x, x), {axes}", {"used": [("moved", "work")]}),
        ("dot(x, view), {axes}", {}),
        ("dot(x, x), {axes}, control-predecessors={{moved}}", {}),
        ("negate(x)", {}),
    ],
)
def test_a_wait_comes_before_the_first_use_and_after_some_work(work, waits):
    axes = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    text = f"""ENTRY main {{
        x = f32[8,8] parameter(0)
        moved = f32[8,8] collective-permute(x), channel_id=1, source_target_pairs={{{{0,1}}}}
        view = f32[8,8] bitcast(moved)
        work = f32[8,8] {work.format(axes=axes)}
        used = f32[8,8] add(view, work)
        ROOT result = f32[8,8] negate(used)
    }}"""
    planned = overlap.plan(Module(serialized(text)), 256).waits
    assert waits == {
        step.message.name: [tuple(each.message.name for each in wait) for wait in all]
        for step, all in planned.items()
    }


def test_the_work_of_the_pass_grows_in_proportion_to_the_program():
    def calls_for(count):
        steps = [
            f"w{i} = f32[20000] convert(x)\n"
            f"t{i} = f32[20000] all-reduce(w{i}), {EVERYONE}, to_apply=sum\n"
            f"n{i} = bf16[20000] convert(t{i})\n"
            for i in range(count)
        ]
        shapes, names = ", ".join(["bf16[20000]"] * count), ", ".join(f"n{i}" for i in range(count))
        body = f"x = bf16[20000] parameter(0)\n{''.join(steps)} ROOT r = ({shapes}) tuple({names})"
        program, events = serialized(f"{SUM} ENTRY main {{ {body} }}"), []
        sys.setprofile(lambda *_: events.append(None))
        try:
            assert rewrite.rewrite(program, keeps_donations=True).serialized
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls_for(400) < 4.1 * calls_for(100)

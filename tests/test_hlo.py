"""Which copies the rewriting may drop, on programs written by hand."""

import re

import pytest
from jax._src.lib import xla_client

from jaxmpi._jax import hlo, releases
from jobs import needs

pytestmark = [pytest.mark.per_jax, needs(releases.REWRITES)]

PROGRAM = """
HloModule m {donation}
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


def rewritten(keeps_donations=True, donation="", other="negate(x)", order=""):
    text = PROGRAM.format(donation=donation, other=other, order=order)
    program = xla_client.hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    result = hlo.rewrite(program, keeps_donations=keeps_donations)
    return result and xla_client.hlo.HloModule.from_serialized_hlo_module_proto(result).to_string()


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


def test_a_program_stays_as_it_is_where_its_donation_would_be_lost():
    assert rewritten(keeps_donations=False)
    assert rewritten(keeps_donations=False, donation=DONATION) is None

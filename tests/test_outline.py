"""Reading a compiled program's collectives."""

import pytest
from jaxmpi._jax.hlo import groups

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
    assert groups.members(text, 8) == members

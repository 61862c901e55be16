"""Strategies that damage a valid file a little."""

import copy

from hypothesis import strategies as st

_PIECES = [
    b"",
    b"\0",
    b"\xff",
    b"\n",
    b'"',
    b",",
    b";",
    b".",
    b"-",
    b"e9999",
    b"[",
    b"}",
    b"9" * 5000,
]
_ODD_VALUES = [
    None,
    True,
    -1,
    0,
    2**70,
    1.5,
    "",
    "-1",
    "x",
    "9" * 5000,
    [],
    [[]],
    [-1],
    {},
    {"": 0},
]


@st.composite
def mutated_bytes(draw, data):
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        cut = draw(st.sampled_from([0, 1, 1, 2, 8, len(data)]))
        piece = draw(st.sampled_from(_PIECES) | st.binary(min_size=1, max_size=2))
        data = data[:start] + piece + data[start + cut :]
    return data


def _places(container):
    for key in container if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from _places(container[key])


@st.composite
def mutated_json(draw, document):
    """Remove one member anywhere, or replace it with an odd value or with another member."""
    document = copy.deepcopy(document)
    places = list(_places(document))
    pick = st.integers(0, len(places) - 1).map(places.__getitem__)
    (container, key), (other, other_key) = draw(pick), draw(pick)
    choice = draw(st.integers(-2, len(_ODD_VALUES) - 1))
    if choice == -2:
        del container[key]
    else:
        container[key] = copy.deepcopy(other[other_key] if choice == -1 else _ODD_VALUES[choice])
    return document

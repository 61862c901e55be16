import numpy as np
import pytest
from hypothesis import strategies as st
from onnx import TensorProto

import fixtensor as ft
from fixtensor import ops
from support.operators import Case, Row, axes_of, integers, ints, reference, shapes, table

GROUPS = st.sampled_from([(3, 5), (5, 3), (2, 62), (10, 18), (256, 7), (255, 1)])


def pack(draw):
    bits, (radix, group_size) = draw(st.none() | st.integers(1, 8)), draw(GROUPS)
    spelling = {"bits": bits} if bits else {"radix": radix, "group_size": group_size}
    codes = draw(integers(shapes(1, 2, 0, 20), 0, (1 << bits if bits else radix) - 1, np.uint8))
    output_type = draw(st.sampled_from([TensorProto.UINT8, TensorProto.UINT32]))
    return Case(codes, axis=draw(axes_of(codes.ndim)), output_type=output_type, **spelling)


PACK = Row("Pack", pack, units=0)


def unpack(draw):
    packing = pack(draw)
    (words,) = reference(PACK, packing)
    del packing.attributes["output_type"]
    count = packing.inputs[0].shape[packing.attributes["axis"]]
    return Case(words, ints(count), **packing.attributes)


test_against_the_reference = table(PACK, Row("Unpack", unpack, units=0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.pack(x), "give either bits"),
        (lambda x: ops.pack(x, bits=8, radix=3, group_size=5), "give either bits"),
        (lambda x: ops.pack(x, radix=256, group_size=8), "below 2.63"),
        (lambda x: ops.pack(x, bits=7), "the code 250 does not fit"),
        (lambda x: ops.pack(x, bits=8, output_type=np.uint16), "uint8 or uint32"),
        (lambda x: ops.unpack(x, 3, bits=3), "not the packing of 3 codes"),
        (lambda x: ops.unpack(x, 5, radix=3, group_size=5), "250 is no group"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ft.FixtensorError, match=message):
        call(ft.Tensor([250], np.uint8))

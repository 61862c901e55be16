import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import receipts
from fixtensor.receipts.name_lists import grouped, shortened, spelled_out, ungrouped
from support.graphs import parsed


def test_the_lists_are_those_of_the_docs():
    layers = [f"/gpt2/h.{n}/up_1" for n in (*range(12), 14)]
    assert shortened(["head", *layers, "a01", "a02", "n7", "m1.1", "m1.2", "m2.1"]) == [
        ["/gpt2/h.", "0-11,14", "/up_1"],
        "a01",
        "a02",
        "head",
        ["m", "1-2", ".1"],
        "m1.2",
        "n7",
    ]


@given(st.dictionaries(st.text("0129a-,٣", max_size=12), st.sampled_from(["x", "y"])))
def test_any_names_come_back(values):
    assert ungrouped(grouped(values)) == values


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("a", "lack a list"),
        ([7], "no name"),
        ([["a", "1"]], "no name"),
        ([["a", "1-", ""]], "for a span"),
        (["a1", ["a", "0-2", ""]], "'a1' twice"),
        ([["a" * 10000, "0-999999999", ""]], "more nodes than a model has"),
    ],
)
def test_bad_lists(entries, message):
    with pytest.raises(ValueError, match=message):
        spelled_out(entries)


def test_a_receipt_does_not_grow_with_the_layers(tmp_path):
    nodes = "  ".join(f"[layer_{n}_out] x{n + 1} = Neg(x{n})" for n in range(300))
    model = parsed(f"g (float[2] x0) => (float[2] x300) {{ {nodes} }}")
    formats = ft.Formats("FP16x16", {f"layer_{n}_out": "f20w40" for n in range(300)})
    _, receipt = receipts.run(ft.Session(model, formats), {"x0": [1, 2]})
    receipt.save(path := tmp_path / "r.json")
    assert path.stat().st_size < 1000 and receipts.Receipt.load(path).formats == formats

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import receipts
from fixtensor.receipts.name_lists import grouped, shortened, spelled_out, ungrouped
from support.graphs import parsed


def test_the_patterns_are_those_of_the_docs():
    layers = [f"/layers.{n}/{x}/MatMul" for n in (*range(12), 14) for x in ("up", "down")]
    assert shortened(["head", *layers]) == "{/layers.{0..11,14}/{down,up}/MatMul,head}"
    assert shortened(["a", "a_1", "a_2", "a01", "b_1", "b_2"]) == "{a{,01},{a,b}_{1..2}}"
    assert shortened(["1..2", "{,}"]) == r"{1.\.2,\{\,\}}"


def test_a_pattern_stands_for_what_it_does_in_a_shell():
    assert spelled_out("x{,y{8..10}}{a,b}") == sorted(
        ["xa", "xb", "xy8a", "xy8b", "xy9a", "xy9b", "xy10a", "xy10b"]
    )


def test_a_name_of_very_many_words():
    names = ["/1" * 5000 + "/2" * n for n in range(3)] + ["/1" * n for n in range(1200)]
    assert spelled_out(shortened(names)) == sorted(names)


@given(st.dictionaries(st.text("0129a_/.,{}\\\n٣", max_size=12), st.sampled_from(["x", "y"])))
def test_any_names_come_back(values):
    assert ungrouped(grouped(values)) == values


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["a"], "lack a list"),
        ("{a", "do not match"),
        ("a}", "do not match"),
        ("a,b", "do not match"),
        ("{a1,a{0..2}}", "'a1' twice"),
        ("{0..999999999}", "more nodes than a model has"),
        ("{a,b}" * 60, "more nodes than a model has"),
        pytest.param("a" * 10000 + "{0..99999}", "more nodes than a model has", id="long"),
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

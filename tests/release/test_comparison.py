"""The comparison of two surfaces lets additions pass, and nothing else."""

import pytest

from release import surface


def parameters(text):
    return surface.parameters_of(eval(f"lambda {text}: None"))


@pytest.mark.parametrize(
    ("old", "new", "compatible"),
    [
        ("a, b=1", "a, b=1, c=2, *, d=3", True),
        ("a, b", "a, b=1", True),
        ("a, /", "x", True),
        ("*, a=1, b=2", "b=2, a=1", True),
        ("a", "a, *more, **options", True),
        ("a, b=1", "a", False),
        ("a, b=1", "a, c=1", False),
        ("a, b", "b, a", False),
        ("a, b=1", "a, c=0, b=1", False),
        ("a, b=1", "a, b=2", False),
        ("a, b=1", "a, b", False),
        ("a, b=1", "a, *, b=1", False),
        ("a", "a, /", False),
        ("a", "a, *, b", False),
        ("*values", "first=0, *values", False),
        ("**options", "a=1", False),
    ],
)
def test_signatures(old, new, compatible):
    assert compatible != any(surface.broken_calls(parameters(old), parameters(new)))


@pytest.mark.parametrize(
    ("change", "compatible"),
    [
        ({"choices": ["a", "b", "c"]}, True),
        ({"choices": []}, True),
        ({"choices": ["a", "c"]}, False),
        ({"default": "b"}, False),
        ({"values": 0}, False),
        ({"repeats": False}, False),
        ({"required": True}, False),
    ],
)
def test_flags(change, compatible):
    old = {"values": 1, "repeats": True, "required": False, "default": "a", "choices": ["a", "b"]}
    assert compatible != any(surface.broken_usage(old, old | change))

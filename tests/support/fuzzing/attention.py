"""Attention as exporters write it, with masks, shared heads and caches."""

import numpy as np

from support.fuzzing.drafts import Value, is_open, require
from support.fuzzing.shape_layers import counting, shape_from, size_of


def attention(draft, x):
    require(len(x.shape) == 3 and not is_open(x.shape[2]))
    heads, sharers, width = (draft.choose(n) for n in ([1, 2, 3], [1, 1, 2, 3], [2, 5, 8, 16]))
    queries = _projected(draft, x, heads * sharers, width)
    keys, values = (_projected(draft, x, heads, width) for _ in range(2))
    if keys.shape[0] in ("B", 1, 2) and draft.chance(0.7):
        past = draft.name("P")
        keys, values = (_appended(draft, new, past) for new in (keys, values))
    mask = _mask(draft, queries, keys)
    if draft.chance(0.25):
        is_causal = int(not mask and draft.chance(0.5))
        mixed = draft.node("Attention", queries, keys, values, mask, is_causal=is_causal)
    else:
        keys, values = (_repeated(draft, each, sharers) for each in (keys, values))
        scores = draft.node("MatMul", queries, draft.node("Transpose", keys, perm=[0, 1, 3, 2]))
        scores = draft.node("Mul", scores, draft.real(width**-0.5))
        scores = draft.node("Add", scores, mask) if mask else scores
        mixed = draft.node("MatMul", draft.node("Softmax", scores), values)
    rows, total = draft.node("Transpose", mixed, perm=[0, 2, 1, 3]), heads * sharers * width
    return Value(draft.node("Reshape", rows, [0, 0, total]), (*x.shape[:2], total))


def _projected(draft, x, heads, width):
    batch, length, terms = x.shape
    sums = draft.node("MatMul", x, draft.weights(terms, heads * width, terms=terms))
    shape = shape_from(draft, size_of(draft, x, 0), size_of(draft, x, 1), heads, width)
    split = draft.node("Transpose", draft.node("Reshape", sums, shape), perm=[0, 2, 1, 3])
    return Value(split, (batch, heads, length, width))


def _appended(draft, new, length):
    batch, heads, _, width = new.shape
    past = draft.input((batch, heads, length, width))
    draft.caches[past.name] = whole = draft.node("Concat", past, new, axis=2)
    return Value(whole, (batch, heads, draft.derived_size(), width))


def _repeated(draft, x, times):
    if times == 1:
        return x
    batch, length, (_, heads, _, width) = size_of(draft, x, 0), size_of(draft, x, 2), x.shape
    shape = shape_from(draft, batch, heads, times, length, width)
    copies = draft.node("Expand", draft.node("Unsqueeze", x, [2]), shape)
    return draft.node("Reshape", copies, shape_from(draft, batch, heads * times, length, width))


def _mask(draft, queries, keys):
    """What is added to the scores, if anything."""
    rows, columns = size_of(draft, queries, 2), size_of(draft, keys, 2)
    past, unseen = draft.node("Sub", columns, rows), draft.real(draft.choose([-np.inf, -100]))
    match draft.choose(["none", "ranges", "triangle", "given"]):
        case "none":
            return ""
        case "triangle":
            full = draft.node("Expand", unseen, shape_from(draft, rows, columns))
            return draft.node("Trilu", full, draft.node("Squeeze", draft.node("Add", past, [1])))
        case "ranges":
            places = draft.node("Unsqueeze", counting(draft, past, columns), [1])
            is_seen = draft.node("LessOrEqual", counting(draft, 0, columns), places)
        case _:
            is_seen = draft.input((keys.shape[0], 1, queries.shape[2], keys.shape[2]), np.bool_)
    return draft.node("Where", is_seen, draft.real(0), unseen)

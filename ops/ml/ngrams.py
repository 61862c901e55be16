"""Counting the n-grams of sequences of tokens."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, repeat
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts import rows
from fixtensor.ops.ml.attributes import (
    FloatAttribute,
    IntAttribute,
    StringAttribute,
    feature_rows,
    floats,
    is_given,
    once_per_model,
)
from fixtensor.ops.ml.labels import Keys
from fixtensor.ops.registry import ROUNDED_ONCE, operator
from fixtensor.ops.support.arguments import one_of
from fixtensor.ops.support.recipes import zero_of
from fixtensor.tensor.dtypes import STRING
from fixtensor.tensor.elements.integer import IntegerElement
from fixtensor.tensor.operands import computed, element, exact, parameter
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["tf_idf_vectorizer"]

_Gram: TypeAlias = tuple[Any, ...]


def _columns(
    pool: Sequence[Any], starts: Sequence[int], indexes: Sequence[int]
) -> dict[_Gram, int]:
    """The output column of each n-gram. The pool lists those of length n from `starts[n - 1]`."""
    grams: list[_Gram] = []
    for length, (start, end) in enumerate(pairwise([*starts, len(pool)]), 1):
        if not 0 <= start <= end <= len(pool) or (end - start) % length:
            raise InvalidValueError(f"ngram_counts does not cut the pool into whole {length}-grams")
        grams += [tuple(pool[first : first + length]) for first in range(start, end, length)]
    if not 0 < len(grams) == len(indexes) or min(indexes) < 0:
        raise InvalidValueError(f"ngram_indexes needs a column for each of {len(grams)} n-grams")
    if len(columns := dict(zip(grams, indexes, strict=True))) < len(grams):
        raise InvalidValueError("the pool lists an n-gram twice")
    return columns


@once_per_model
def _weights(weights: FloatAttribute, indexes: Sequence[int], fixed: type[Fixed]) -> Exact:
    """The weight of each column, from those of the pool's n-grams."""
    if not is_given(weights):
        return Exact(1)
    if len(listed := floats(weights, "weights")) != len(indexes):
        raise InvalidValueError(f"{len(indexes)} n-grams need as many weights, not {len(listed)}")
    by_column = np.zeros(max(indexes) + 1, listed.dtype)
    by_column[list(indexes)] = listed
    factors = parameter(by_column, zero_of(fixed))
    if (by_column[list(indexes)] != listed).any():
        raise InvalidValueError("n-grams that share a column must have the same weight")
    return factors


class _Trie:
    """The pool's n-grams, with a number for each token, and for each beginning of one length."""

    def __init__(self, columns: dict[_Gram, int]) -> None:
        tokens = dict.fromkeys(token for gram in columns for token in gram)
        self._tokens = {token: number for number, token in enumerate(tokens)}
        self._levels: list[tuple[Keys, Array]] = []
        numbers: dict[_Gram, int] = {(): 0}
        for length in range(1, max(map(len, columns)) + 1):
            starts = list(dict.fromkeys(gram[:length] for gram in columns if len(gram) >= length))
            edges = [self._edge(numbers[x[:-1]], self._tokens[x[length - 1]]) for x in starts]
            ends = np.array([*(columns.get(start, -1) for start in starts), -1])
            self._levels.append((Keys(np.array(edges), np.int64), ends))
            numbers = {start: number for number, start in enumerate(starts)}

    def _edge(self, start: Any, token: Any) -> Any:
        return start * (len(self._tokens) + 1) + token

    def columns(self, documents: Array, lengths: range, max_skip: int) -> Iterator[Array]:
        """Yield the columns of the n-grams in each row, with -1 for those not in the pool."""
        numbers = map(self._tokens.get, documents.ravel().tolist(), repeat(len(self._tokens)))
        tokens = np.fromiter(numbers, np.int64, documents.size).reshape(documents.shape)
        for step in range(1, min(max_skip, documents.shape[1]) + 2):
            starts = np.zeros_like(tokens)
            for place, (keys, ends) in enumerate(self._levels[: lengths.stop - 1]):
                later = tokens[:, place * step :]
                starts = keys.find(self._edge(starts[:, : later.shape[1]], later))
                # Skips lie between tokens, so a single token is met only once.
                if place + 1 in lengths and (place or step == 1):
                    yield ends[starts]


@once_per_model
def _trie(pool: Sequence[Any], starts: Sequence[int], indexes: Sequence[int]) -> _Trie:
    return _Trie(_columns(pool, starts, indexes))


@operator("TfIdfVectorizer", ROUNDED_ONCE, ("integer", "string"), since=9, rows=rows.records)
def tf_idf_vectorizer(
    x: AnyTensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: IntAttribute = None,
    pool_strings: StringAttribute = None,
    weights: FloatAttribute = None,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """Count the n-grams of a pool in each row of tokens.

    Args:
        x: Strings or integers, as one row or a matrix of rows.
        max_gram_length: The longest n-grams that are counted.
        max_skip_count: How many tokens may lie between those of an n-gram.
        min_gram_length: The shortest n-grams that are counted.
        mode: "TF" for counts, "IDF" for the weights of those that occur, "TFIDF" for the products.
        ngram_counts: Where in the pool the 1-grams start, the 2-grams, and so on.
        ngram_indexes: The output column of each n-gram.
        pool_int64s: The n-grams' tokens, one after another, if x holds integers.
        pool_strings: The same, if x holds strings.
        weights: One for each n-gram, by default 1.
        fixed: The format of the result.

    >>> import fixtensor as ft
    >>> ft.ops.tf_idf_vectorizer(
    ...     ft.Tensor(["to", "be", "to"], str), mode="TF", pool_strings=["to", "to", "be"],
    ...     ngram_counts=[0, 1], ngram_indexes=[0, 1],
    ...     min_gram_length=1, max_gram_length=2, max_skip_count=0,
    ... )
    Tensor([2.0, 1.0], FP16x16)
    """
    kind = element(x)
    pool: Any = pool_strings if kind is STRING else pool_int64s
    if not (kind is STRING or isinstance(kind, IntegerElement)) or not is_given(pool):
        raise InvalidTypeError(
            f"give strings and pool_strings, or integers and pool_int64s; these are {kind.name}"
        )
    if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        raise InvalidValueError(
            "n-grams need 1 <= min_gram_length <= max_gram_length, and skips >= 0"
        )
    one_of(mode, "mode", ("TF", "IDF", "TFIDF"))
    trie, documents = _trie(pool, ngram_counts, ngram_indexes), feature_rows(x).raw
    lengths = range(min_gram_length, min(max_gram_length, len(ngram_counts)) + 1)
    width = max(ngram_indexes) + 1
    check_size((len(documents), width))
    counts = np.zeros((len(documents), width), np.int64)
    for found in trie.columns(documents, lengths, max_skip_count):
        places = found + width * np.arange(len(found))[:, None]
        np.add.at(counts.reshape(-1), places[found >= 0], 1)
    counts = np.minimum(counts, 1) if mode == "IDF" else counts
    factors = Exact(1) if mode == "TF" else _weights(weights, ngram_indexes, fixed)
    y = computed(Exact.__mul__, exact(counts), factors, like=zero_of(fixed))
    return y if x.ndim == 2 else y[0]

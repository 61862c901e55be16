import itertools

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from support.operators import Case, Row, integers, onnx_runtime, reals, sizes, table

WORDS = np.array(["ant", "bee", "cow"], object)


def documents(draw):
    x = draw(integers(draw(st.sampled_from([(1,), (7,), (1, 2), (3, 9)])), 0, 2))
    pool, starts, count = [], [], 0
    for length in (1, 2, 3):
        grams = list(itertools.product(range(3), repeat=length))
        chosen = draw(
            st.lists(st.sampled_from(grams), min_size=length % 2, max_size=6, unique=True)
        )
        starts.append(len(pool))
        pool += itertools.chain(*chosen)
        count += len(chosen)
    are_words, shortest = draw(st.booleans()), draw(sizes(1, 2))
    return Case(
        WORDS[x] if are_words else x,
        min_gram_length=shortest,
        max_gram_length=draw(sizes(shortest, 3)),
        max_skip_count=draw(sizes(0, 3)),
        mode=draw(st.sampled_from(["TFIDF", "TF", "IDF"])),
        ngram_counts=starts,
        ngram_indexes=draw(st.permutations(range(count))),
        weights=draw(reals((count,)).map(np.ndarray.tolist) | st.none()),
        **({"pool_strings": list(WORDS[pool])} if are_words else {"pool_int64s": pool}),
    )


def weighted_counts(x, mode, ngram_counts, ngram_indexes, weights=None, **settings):
    pool = settings.get("pool_strings") or settings["pool_int64s"]
    spans = enumerate(itertools.pairwise([*ngram_counts, len(pool)]), 1)
    grams = [pool[i : i + n] for n, (start, end) in spans for i in range(start, end, n)]
    counts = np.zeros((*x.shape[:-1], len(grams)), object)
    for gram, column in zip(grams, ngram_indexes, strict=True):
        if settings["min_gram_length"] <= len(gram) <= settings["max_gram_length"]:
            steps = range(1, settings["max_skip_count"] + 2) if len(gram) > 1 else [1]
            for (*row, start), step in itertools.product(np.ndindex(x.shape), steps):
                counts[*row, column] += list(x[*row, start::step][: len(gram)]) == gram
    counts = np.minimum(counts, 1) if mode == "IDF" else counts
    if mode == "TF" or weights is None:
        return counts
    return counts * np.array(weights)[np.argsort(ngram_indexes)]


test_rows = table(
    Row("TfIdfVectorizer", documents, units=0.5, oracle=onnx_runtime, bits=weighted_counts)
)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ngram_counts": [0, 1]}, "whole 2-grams"),
        ({"ngram_indexes": [0, 1]}, "a column for each of 3"),
        ({"pool_int64s": [1, 1, 1, 2]}, "twice"),
        ({"pool_int64s": None, "pool_strings": ["a"]}, "integers and pool_int64s"),
        ({"weights": [1.0]}, "3 n-grams need as many weights"),
        ({"weights": [1.0, 2.0, 3.0], "ngram_indexes": [0, 0, 1]}, "share a column"),
        ({"min_gram_length": 3}, "min_gram_length <= max_gram_length"),
    ],
)
def test_bad_attributes(change, message):
    settings = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "mode": "IDF"}
    pool = {"ngram_counts": [0, 2], "ngram_indexes": [0, 1, 2], "pool_int64s": [1, 2, 1, 2]}
    with pytest.raises(ft.FixtensorError, match=message):
        ft.ops.tf_idf_vectorizer(ft.Tensor([1, 2], np.int64), **settings | pool | change)

import math
from fractions import Fraction
from itertools import accumulate

import gmpy2
import numpy as np
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.functions import tabulation
from fixtensor.runtime.generation import sampling
from fixtensor.runtime.generation.sampling import Sampling, log_probabilities
from fixtensor.runtime.generation.scores import Scores, error_of_sums


def published_weights(mantissas, f, temperature):
    highest = max(mantissas)
    with gmpy2.context(precision=300):
        gaps = [Fraction(mantissa - highest, 2**f) / temperature for mantissa in mantissas]
        return [int(gmpy2.rint(gmpy2.exp(gmpy2.mpq(max(gap, -99))) * 2**32)) for gap in gaps]


def published_sums(mantissas, f, temperature, top_k):
    ranked = sorted(range(len(mantissas)), key=lambda token: (-mantissas[token], token))
    ranked = ranked[: top_k or None]
    weights = published_weights([mantissas[token] for token in ranked], f, temperature)
    return ranked, list(accumulate(weights))


def published_choice(ranked, sums, top_p, u):
    total = next(part for part in sums if part >= top_p * sums[-1])
    return next(token for token, part in zip(ranked, sums, strict=True) if part > u * total)


def published_recipe(mantissas, f, temperature, top_k, top_p, seed, position):
    key = int(np.float64(seed).view(np.uint64))
    high, low, _, _ = map(int, np.random.Philox(key=key).random_raw(4 * position + 4)[-4:])
    u = Fraction(high * 2**64 + low, 2**128)
    return published_choice(*published_sums(mantissas, f, temperature, top_k), top_p, u)


@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP64x64, ft.fixed_format(1, 8)])
@pytest.mark.parametrize(
    "settings",
    [("1", 0, "1"), ("7/10", 5, "1"), ("5/2", 0, "3/5"), ("1/50", 0, "1"), ("1000", 30, "1/2")],
)
def test_sampling_follows_the_published_recipe(dtype, settings):
    logits = ft.Tensor(np.random.default_rng(0).normal(0, 2, 60) - np.arange(60) % 3 * 20, dtype)
    temperature, top_k, top_p = Fraction(settings[0]), settings[1], Fraction(settings[2])
    for seed, position in [(0, 0), (2**53 - 1, 1), *((7, n) for n in range(25))]:
        expected = published_recipe(
            logits.raw.tolist(), dtype.frac_bits, temperature, top_k, top_p, seed, position
        )
        assert Sampling.of(*settings, seed).token(logits, position) == expected


def test_ties_go_to_the_lower_id_and_top_p_keeps_the_fewest():
    logits = ft.Tensor([-np.inf, 1, 1, 1, 1], ft.FP16x16)

    def drawn(*settings):
        return {Sampling.of(*settings, 0).token(logits, position) for position in range(60)}

    assert drawn(None, None, None) == drawn(1, 1, None) == {1}
    assert drawn(None, None, 0.5) == drawn(None, 2, None) == {1, 2}
    assert drawn(None, None, 0.51) == {1, 2, 3}
    assert drawn(10**9, None, None) == {1, 2, 3, 4}


@pytest.mark.parametrize("logits", [[0, np.nan], [0, np.inf], [-np.inf, -np.inf]])
def test_logits_that_give_no_choice(logits):
    with pytest.raises(ArithmeticError, match="NaN or infinity"):
        Sampling.of(0, 0, 1, 0).token(ft.Tensor(logits, ft.FP16x16), 0)


def test_a_float_is_its_decimal():
    assert Sampling.of(0.7, 3, np.float32(0.9), 1) == Sampling.of("0.7", 3, Fraction(9, 10), 1)


@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP64x64, ft.fixed_format(1, 8)])
@pytest.mark.parametrize("temperature", ["1", "0.73", "1.999", "1e-25", "1e25"])
def test_estimates_fall_with_the_scores_and_keep_to_their_bound(dtype, temperature):
    temperature = Fraction(temperature)
    gaps = np.linspace(0, min(26 * float(temperature), 99), 2000)
    logits = ft.Tensor([*-gaps, -99, -np.inf], dtype)
    wanted = [*published_weights(logits.raw.tolist()[:-1], dtype.frac_bits, temperature), 0]
    scores = Scores.of(logits)
    assert scores.weights(temperature).tolist() == wanted
    estimates = scores.estimated_weights(temperature)
    assert (np.diff(estimates) <= 0).all()
    assert (abs(estimates - wanted) <= error_of_sums(estimates, 1)).all()
    assert abs(estimates - wanted).sum() <= error_of_sums(estimates.sum(), len(wanted))


@pytest.mark.parametrize(("top_k", "kept"), [(0, None), (0, 40), (300, None), (300, 7)])
@pytest.mark.parametrize("temperature", [Fraction(1), Fraction(73, 100)])
def test_draws_and_shares_on_either_side_of_a_boundary(monkeypatch, temperature, top_k, kept):
    """There the estimates must give way. Scores come in pairs, so half of these part a tie."""
    logits = ft.Tensor(np.tile(np.random.default_rng(1).normal(0, 4, 1500), 2), ft.FP16x16)
    ranked, sums = published_sums(logits.raw.tolist(), 16, temperature, top_k)
    shares = [Fraction(sums[kept] + more, sums[-1]) for more in (0, 1)] if kept else [1]
    for top_p in shares:
        total = next(part for part in sums if part >= top_p * sums[-1])
        edges = [math.ceil(Fraction(part << 128, total)) for part in (*sums[:50], *sums[50::97])]
        for word in (0, *(x - less for x in edges if x < 2**128 for less in (0, 1)), 2**128 - 1):
            words = np.array(divmod(word, 2**64), np.uint64)
            monkeypatch.setattr(sampling, "random_words", lambda *_, words=words, **__: words)
            wanted = published_choice(ranked, sums, top_p, Fraction(word, 2**128))
            assert Sampling.of(temperature, top_k, top_p, 0).token(logits, 0) == wanted


def test_exact_weights_of_a_large_vocabulary_leave_no_table(monkeypatch):
    monkeypatch.setattr(tabulation, "_tables", tables := {})
    logits = ft.Tensor(np.random.default_rng(2).normal(0, 3, 40_000), ft.fixed_format(8, 16))
    for temperature in (Fraction(1), Fraction(73, 100)):
        wanted = published_weights(logits.raw.tolist(), 8, temperature)
        for _ in range(5):
            assert Scores.of(logits).weights(temperature).tolist() == wanted
    assert not tables


def test_log_probabilities():
    logits = ft.Tensor([1, -np.inf, 3, 1, -40], ft.FP16x16)
    wanted = logits.numpy() - np.logaddexp.reduce(logits.numpy())
    tokens, found = zip(*log_probabilities(logits, 4, 9), strict=True)
    assert tokens == (4, 2, 0, 3, 4)
    np.testing.assert_allclose(found, wanted[list(tokens)], atol=1e-8)

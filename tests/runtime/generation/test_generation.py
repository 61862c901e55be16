from fractions import Fraction
from itertools import accumulate

import gmpy2
import numpy as np
import onnxruntime
import pytest

import fixtensor as ft
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.sampling import Sampling, log_probabilities
from fixtensor.runtime.generation.states import Cache
from support.decoder import tiny_decoder
from support.graphs import parsed

PROMPT = [3, 1, 4, 1, 5]


@pytest.fixture(scope="module")
def session():
    return ft.Session(tiny_decoder())


def published_recipe(mantissas, f, temperature, top_k, top_p, seed, position):
    ranked = sorted(range(len(mantissas)), key=lambda token: (-mantissas[token], token))
    ranked = ranked[: top_k or None]
    with gmpy2.context(precision=300):
        gaps = [Fraction(mantissas[token] - max(mantissas), 2**f) / temperature for token in ranked]
        weights = [int(gmpy2.rint(gmpy2.exp(gmpy2.mpq(gap)) * 2**32)) for gap in gaps]
    sums = list(accumulate(weights))
    total = next(part for part in sums if part >= top_p * sums[-1])
    key = int(np.float64(seed).view(np.uint64))
    high, low, _, _ = map(int, np.random.Philox(key=key).random_raw(4 * position + 4)[-4:])
    u = Fraction(high * 2**64 + low, 2**128)
    return next(token for token, part in zip(ranked, sums, strict=True) if part > u * total)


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


def test_greedy_tokens_are_onnx_runtimes(session):
    floats, tokens = onnxruntime.InferenceSession(tiny_decoder().SerializeToString()), PROMPT[:]
    for _ in range(8):
        tokens.append(floats.run(["logits"], Decoder(session).feed(tokens))[0][0, -1].argmax())
    assert list(ft.generate(session, PROMPT, max_tokens=8)) == tokens[len(PROMPT) :]


@pytest.mark.parametrize("arithmetic", ["nearest", "floor"])
def test_a_prompt_at_once_gives_the_bits_of_token_by_token(arithmetic):
    session = ft.Session(tiny_decoder(), arithmetic=arithmetic)
    decoder, tokens, cache = Decoder(session), [*PROMPT, 9, 2, 6], Cache()
    logits, *caches = session.run(None, decoder.feed(tokens))
    for count in range(len(tokens)):
        row, cache = decoder.run(tokens[: count + 1], cache)
        assert row.identical(logits[0, count])
    assert all(a.identical(b) for a, b in zip(cache.tensors.values(), caches, strict=True))


def test_it_stops_after_an_end_token(session):
    tokens = list(ft.generate(session, PROMPT, max_tokens=9, temperature=3))
    assert len(tokens) == 9 and len(set(tokens)) > 3
    stopped = ft.generate(session, PROMPT, temperature=3, end_tokens=[tokens[3]])
    assert list(stopped) == list(stopped.tokens) == tokens[: tokens.index(tokens[3]) + 1]
    assert tokens != list(ft.generate(session, PROMPT, max_tokens=9, temperature=3, seed=1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompt": []}, "no tokens"),
        ({"prompt": "text"}, "list of token ids"),
        ({"prompt": [-1]}, "whole number"),
        ({"prompt": [12]}, "token 0: .*Gather"),
        ({"temperature": -1}, "temperature must be"),
        ({"temperature": np.nan}, "temperature must be"),
        ({"temperature": "1e-99"}, "29 digits"),
        ({"temperature": "hot"}, "temperature: 'hot' is not a number"),
        ({"top_p": 0}, "top_p must be"),
        ({"top_p": 1.5}, "top_p must be"),
        ({"top_k": 2.5}, "top_k must be"),
        ({"seed": 2**53}, "seed must be"),
        ({"max_tokens": -1}, "max_tokens must be"),
    ],
)
def test_bad_settings(session, settings, message):
    with pytest.raises(ft.FixtensorError, match=message):
        list(ft.generate(session, **{"prompt": PROMPT, **settings}))


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ("int64[1,N] ids", "logits", "no input 'input_ids'"),
        ("int64[1,N] input_ids, float[N] pixels", "logits", "takes the input 'pixels'"),
        ("int64[1,N] input_ids", "scores", "no output 'logits'"),
        ("int64[1,N] input_ids", "logits", r"is not \[batch, tokens, vocabulary\]"),
        ("int64[1,N] input_ids, float[1,P] past_key_values_0", "logits", "no output 'present_0'"),
    ],
)
def test_other_models_are_refused(inputs, outputs, message):
    model = parsed(f"g ({inputs}) => (float {outputs}) {{ {outputs} = Constant<value_int=1>() }}")
    with pytest.raises(ft.FixtensorError, match=message):
        list(ft.generate(ft.Session(model), [0]))


def test_many_draws_at_one_temperature_still_follow_the_recipe():
    """By then their weights come from a table."""
    logits = ft.Tensor(np.random.default_rng(1).normal(0, 9, 300), ft.fixed_format(4, 12))
    for position in range(12):
        expected = published_recipe(logits.raw.tolist(), 4, Fraction(3), 0, 1, 5, position)
        assert Sampling.of(3, 0, 1, 5).token(logits, position) == expected


def test_log_probabilities():
    logits = ft.Tensor([1, -np.inf, 3, 1, -40], ft.FP16x16)
    wanted = logits.numpy() - np.logaddexp.reduce(logits.numpy())
    tokens, found = zip(*log_probabilities(logits, 4, 9), strict=True)
    assert tokens == (4, 2, 0, 3, 4)
    np.testing.assert_allclose(found, wanted[list(tokens)], atol=1e-8)

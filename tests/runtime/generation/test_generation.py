import numpy as np
import onnxruntime
import pytest

import fixtensor as ft
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.states import Cache
from support.decoder import tiny_decoder
from support.graphs import parsed

PROMPT = [3, 1, 4, 1, 5]


@pytest.fixture(scope="module")
def session():
    return ft.Session(tiny_decoder())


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

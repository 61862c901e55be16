"""Whatever else is running, a request has the logits that one plain run of its tokens gives."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.runtime.generation import scheduler as scheduling
from fixtensor.runtime.generation.batch import Batch
from fixtensor.runtime.generation.continuation import Continuation
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.prefixes import Prefixes
from fixtensor.runtime.generation.requests import Request
from fixtensor.runtime.generation.sampling import Sampling
from fixtensor.runtime.generation.scheduler import Scheduler
from fixtensor.runtime.generation.sharing import Sharing
from fixtensor.runtime.generation.states import Cache
from support.decoder import POSITIONS, masked_decoder, tiny_decoder
from support.language_models import grouped, summing

LOOKUP = "x = Add(words, places)"
MODELS = {
    "masked": (masked_decoder(), "left"),
    "grouped": (grouped(), "right"),
    "sliding": (grouped(attributes=", local_window_size = 3, sliding_window_cache = 1"), "left"),
    "recurrent": (summing(), "left"),
    "blind to its mask": (tiny_decoder(), None),
    "one row": (masked_decoder(("int64[B, N] input_ids", "int64[1, N] input_ids")), None),
    "quantised": (
        masked_decoder(
            (
                LOOKUP,
                """y = Add(words, places)  codes, scale, zero = DynamicQuantizeLinear(y)
                x = DequantizeLinear(codes, scale, zero)""",
            )
        ),
        None,
    ),
}
# Like LongRoPE, it treats all tokens otherwise once there are more than 16.
SWITCHING = masked_decoder(
    (
        LOOKUP,
        """size = Shape<start = 1>(attention_mask)  most = Constant<value_int = 16>()
        is_long = Greater(size, most)  short = Add(words, places)
        x = Where(is_long, words, short)""",
    )
)


@pytest.fixture(autouse=True)
def without_compiling():
    with forced_engine("interpreted"):
        yield


class Spy(Decoder):
    """Notes the rows of each batched step, and the new tokens of each other run."""

    def __init__(self, session):
        super().__init__(session)
        self.rows, self.fed = [], []

    def step(self, tokens, *rest):
        results = super().step(tokens, *rest)
        self.rows.append(len(tokens))
        return results

    def run(self, tokens, cache, request=None):
        self.fed += [len(tokens) - cache.length] if request else []
        return super().run(tokens, cache, request)


def sharing_scheduler(session, **options):
    return Scheduler(Spy(session), Sharing(Decoder(session), POSITIONS), **options)


def watched(prompt, count, seed=0):
    logits = []
    request = Request(tuple(prompt), Sampling.of(5, 0, 1, seed), count)
    return Continuation(request, lambda _, row: logits.append(row.raw.tolist())), logits


def finish(scheduler, *continuations):
    for each in continuations:
        scheduler.add(each)
    while len(scheduler):
        scheduler.step()


def logits_alone(session, continuation):
    """Of its prompt at once, and then token by token."""
    decoder, cache, rows, start = Decoder(session), Cache(), [], len(continuation.request.prompt)
    for stop in range(start, len(continuation.sequence)):
        row, cache = decoder.run(continuation.sequence[:stop], cache)
        rows.append(row.raw.tolist())
    return rows


def crowd(scheduler, count):
    """Requests come at random, often with an earlier text as their start. Some leave."""
    draw, requests = random.Random(1), []
    while len(requests) < count or len(scheduler):
        if len(requests) < count and draw.random() < 0.6:
            start = draw.choice(requests)[0].sequence[: draw.randrange(24)] if requests else ()
            prompt = [*start, *draw.choices(range(12), k=draw.randint(1, 3))]
            requests.append(watched(prompt, draw.randint(1, 10), len(requests)))
            scheduler.add(requests[-1][0])
        if requests and draw.random() < 0.15:
            scheduler.remove(draw.choice(requests[-4:])[0])
        scheduler.step()
    return requests


def check_crowd(session, count=14, **options):
    scheduler = sharing_scheduler(session, rows=4, **options)
    requests = crowd(scheduler, count)
    for continuation, logits in requests:
        assert continuation.error is None
        assert logits == logits_alone(session, continuation)
    return scheduler.decoder


@pytest.mark.parametrize("name", MODELS)
def test_no_bit_depends_on_other_requests(name):
    graph, side = MODELS[name]
    session = ft.Session(graph)
    assert Sharing(Decoder(session), None).side == side
    assert max(check_crowd(session).rows, default=0) == (4 if side else 0)


@pytest.mark.parametrize(("dtype", "arithmetic"), [(ft.FP64x64, "floor"), ("auto", "fast")])
def test_nor_in_other_numbers(dtype, arithmetic):
    assert max(check_crowd(ft.Session(masked_decoder(), dtype, arithmetic), 8).rows) > 1


def test_nor_where_newcomers_are_written_into_a_plans_cache(monkeypatch):
    fitted, fits = [], Batch._fits
    monkeypatch.setattr(Batch, "_fits", lambda *given: fitted.append(fits(*given)) or fitted[-1])
    with forced_engine("compiled"):
        check_crowd(ft.Session(masked_decoder()), 30)
    assert True in fitted


def test_nor_with_prompts_in_parts_and_several_batches(monkeypatch):
    monkeypatch.setattr(scheduling, "_PROMPT_TOKENS", 2)
    monkeypatch.setattr(scheduling, "_MOST_PADDING", 3)
    assert max(check_crowd(ft.Session(masked_decoder()), prefix_bytes=0).fed) == 2


def test_nor_in_a_model_that_changes_with_the_length():
    session = ft.Session(SWITCHING)
    sharing = Sharing(Decoder(session), None)
    assert sharing.can_split(16) and not sharing.can_batch(17)
    assert max(check_crowd(session, 25).rows) > 1


def test_a_model_that_looks_ahead_is_batched_but_reuses_no_prefix():
    peeking = "y = Add(words, places)  mean = ReduceMean(y, one)  x = Add(y, mean)"
    session = ft.Session(masked_decoder((LOOKUP, peeking)))
    sharing = Sharing(Decoder(session), None)
    assert sharing.can_batch(9) and not sharing.can_split(9)
    assert max(check_crowd(session).rows) > 1


def test_a_conversation_is_not_read_again():
    scheduler = sharing_scheduler(ft.Session(masked_decoder()))
    finish(scheduler, first := watched([1, 2, 3, 4, 5, 6], 5)[0])
    finish(scheduler, watched([*first.sequence, 7, 8], 2)[0])
    finish(scheduler, watched([1, 2, 3, 9, 9], 2)[0], watched([1, 2, 3, 4], 2)[0])
    assert scheduler.decoder.fed == [6, 3, 2, 1]


def test_the_prefix_that_was_used_longest_ago_goes_first():
    decoder = Decoder(ft.Session(masked_decoder()))
    caches = {text: decoder.run(text, Cache())[1] for text in [(1, 1), (2, 2), (3, 3), (4,) * 9]}
    prefixes = Prefixes(decoder.states, 2 * caches[1, 1].size)
    for text in [(1, 1), (2, 2), (1, 1), (3, 3), (4,) * 9]:
        prefixes.keep(text, caches[text])
    assert [prefixes.longest(text).length for text in caches] == [2, 0, 2, 0]


def test_an_overflow_fails_its_own_request_alone():
    """Token 11 overflows at position 9, and only there."""
    trap = """bad = Constant<value_int = 11>()  late = Constant<value_int = 9>()
        is_bad = Equal(input_ids, bad)  is_late = Equal(position_ids, late)
        is_trap = And(is_bad, is_late)  flag = Cast<to = 1>(is_trap)
        huge = Constant<value_float = 60000.0>()  big = Mul(flag, huge)  bigger = Add(big, big)
        last = Constant<value_ints = [2]>()  column = Unsqueeze(bigger, last)
        y = Add(words, places)  x = Add(y, column)"""
    session = ft.Session(masked_decoder((LOOKUP, trap)), ft.FP16x16)
    scheduler, requests = sharing_scheduler(session), [watched([1] * 8, 5, n) for n in range(24)]
    finish(scheduler, *(each for each, _ in requests))
    failed = [each for each, _ in requests if each.error]
    assert failed == [each for each, _ in requests if each.sequence[9] == 11] != []
    assert all(isinstance(x.error, OverflowError) and "token 2: " in str(x.error) for x in failed)
    for each, logits in requests:
        assert logits == logits_alone(session, each) and len(logits) == (2 if each.error else 5)
    assert max(scheduler.decoder.rows) == 16


def test_a_full_context_ends_its_own_request_alone():
    session = ft.Session(masked_decoder())
    full, other = ft.generate(session, [[1] * (POSITIONS - 2), [2]], max_tokens=7)
    assert (len(list(other)), len(list(full)), full.max_tokens) == (7, 3, 3)


@pytest.mark.parametrize("count", [1, 3])
def test_an_interrupt_loses_nothing(count, monkeypatch):
    session, prompts = ft.Session(masked_decoder()), [[n, 2] for n in range(count)]
    wanted = [list(ft.generate(session, x, max_tokens=6, temperature=5)) for x in prompts]
    generations = ft.generate(session, prompts, max_tokens=6, temperature=5)
    next(generations[0]), next(generations[0])

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Sampling, "token", interrupt)
        next(generations[0])
    for generation in generations:
        list(generation)
    assert [list(generation.tokens) for generation in generations] == wanted


def test_several_prompts_in_any_order_and_on_any_thread():
    session, prompts = ft.Session(masked_decoder()), np.arange(36).reshape(18, 2) % 11
    settings = {"max_tokens": 5, "temperature": 5, "seed": 3, "end_tokens": [4]}
    wanted = [list(ft.generate(session, prompt, **settings)) for prompt in prompts]
    *generations, bad = ft.generate(session, [*prompts, [12]], **settings)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(list, reversed(generations)))[::-1] == wanted
    with pytest.raises(IndexError, match=r"token 0: .*Gather"):
        next(bad)

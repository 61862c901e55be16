"""Loads `fixtensor serve` on loopback: `python benchmarks/serving.py MODEL --minutes 10`.

First each conversation is answered alone, and then all at once, for as many rounds as are asked.
A conversation's prompts differ from round to round, so that only what real ones share is reused:
the system message. Then the clients keep on, beside others that leave or send bad requests, and
the server's memory is sampled. Every answer and receipt must be the one that was given alone.
"""

import asyncio
import itertools
import random
import statistics
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress

import click
import openai
import psutil

TOPICS = [
    "bees",
    "volcanoes",
    "chess",
    "bread",
    "tides",
    "glaciers",
    "violins",
    "railways",
    "comets",
    "deserts",
    "owls",
    "bridges",
    "coffee",
    "lighthouses",
    "maps",
    "clocks",
]
FORMS = (
    "Write a long story about {}.",
    "Explain at length what a child should know of {}.",
    "Describe the history of {} in detail.",
    "Give twenty facts on {}.",
)
BAD = (
    {"temperature": -1},
    {"model": "another"},
    {"frequency_penalty": 1},
    {"max_tokens": 10**9},
    {"messages": [{"role": "user", "content": "long " * 20_000}]},
    {"messages": [{"role": "user", "content": "large" * 300_000}]},
)


@asynccontextmanager
async def served(model, options):
    command = [sys.executable, "-m", "fixtensor", "serve", model, "--port=0", "--name=m", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
                yield client.chat.completions, psutil.Process(server.pid)
        finally:
            server.terminate()


def request(form, number, tokens):
    message = {"role": "user", "content": form.format(TOPICS[number % len(TOPICS)])}
    return {"model": "m", "messages": [message], "seed": number, "max_tokens": tokens}


async def answer(chat, asked):
    """Stream an answer. Return its text, its receipt and the number of its tokens."""
    stream = await chat.create(**asked, stream=True, stream_options={"include_usage": True})
    *chunks, last = [chunk async for chunk in stream]
    text = "".join(chunk.choices[0].delta.content for chunk in chunks)
    return text, chunks[-1].receipt, last.usage.completion_tokens


async def timed(chat, turns, process):
    """Each client sends its requests in turn. Return all answers, and tokens a second."""

    async def client(requests):
        return [await answer(chat, asked) for asked in requests]

    start, used = time.perf_counter(), sum(process.cpu_times()[:2])
    answers = [x for each in await asyncio.gather(*map(client, turns)) for x in each]
    seconds, used = time.perf_counter() - start, sum(process.cpu_times()[:2]) - used
    tokens = sum(count for *_, count in answers)
    print(
        f"{len(turns):2} at once: {tokens} tokens, {tokens / seconds:.0f} a second, "
        f"{1000 * used / tokens:.2f} ms of the server's processors each"
    )
    return answers, tokens / seconds


async def warm(chat, clients):
    """Have any plan compiled that the server's own trials have left out."""
    for count in (*[1] * 8, clients):
        nonce = random.randrange(10**9)
        asked = (request(f"{nonce}: count the {{}}.", n, 8) for n in range(count))
        await asyncio.gather(*(answer(chat, each) for each in asked))


async def soak(chat, turns, wanted, process, minutes):
    deadline, counts, samples = time.monotonic() + 60 * minutes, dict.fromkeys("abl", 0), []

    async def steady(requests):
        for asked in itertools.cycle(requests):
            if time.monotonic() > deadline:
                return
            assert await answer(chat, asked) == wanted[id(asked)], "an answer has changed"
            counts["a"] += 1

    async def leaving():
        while time.monotonic() < deadline:
            asked = request(f"{random.random()} " * random.randrange(12) + FORMS[0], 0, 1000)
            with suppress(TimeoutError):
                call = answer(chat, asked) if counts["l"] % 2 else chat.create(**asked)
                await asyncio.wait_for(call, random.uniform(0, 3))
            counts["l"] += 1

    async def bad():
        while time.monotonic() < deadline:
            try:
                await chat.create(**request(FORMS[0], 0, 5) | BAD[counts["b"] % len(BAD)])
            except openai.APIStatusError as error:
                assert error.status_code in (400, 404, 413), error
            else:
                raise AssertionError("a bad request was answered")
            counts["b"] += 1
            await asyncio.sleep(0.5)

    async def watch():
        while time.monotonic() < deadline:
            samples.append(process.memory_info().rss / 2**20)
            await asyncio.sleep(0.5)

    await asyncio.gather(*map(steady, turns), leaving(), leaving(), bad(), watch())
    print("{a} answers as alone, {l} clients that left, {b} bad requests".format(**counts))
    tenths = [samples[n * len(samples) // 10 : (n + 1) * len(samples) // 10] for n in range(10)]
    print("Median MiB in each tenth:", *(f"{statistics.median(x):.0f}" for x in tenths))


async def measure(model, options, clients, rounds, tokens, minutes):
    turns = [[request(form, n, tokens) for form in FORMS[:rounds]] for n in range(clients)]
    requests = list(itertools.chain(*turns))
    async with served(model, options) as (chat, process):
        await warm(chat, 1)
        alone, slow = await timed(chat, [requests], process)
    async with served(model, options) as (chat, process):  # one that has seen none of the prompts
        await warm(chat, clients)
        together, fast = await timed(chat, turns, process)
        assert together == alone, "an answer depends on the others"
        print(f"The same texts and receipts, {fast / slow:.2f} times as fast")
        if minutes:
            wanted = dict(zip(map(id, requests), alone, strict=True))
            await soak(chat, turns, wanted, process, minutes)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("model")
@click.argument("options", nargs=-1)
@click.option("--clients", default=16, show_default=True)
@click.option("--rounds", type=click.IntRange(1, len(FORMS)), default=3, show_default=True)
@click.option("--tokens", default=128, show_default=True, help="The most in an answer.")
@click.option("--minutes", default=10.0, show_default=True, help="How long the load lasts.")
def main(**given):
    """Other OPTIONS go to the server."""
    asyncio.run(measure(**given))


if __name__ == "__main__":
    main()

"""OpenAI's own client, against servers that these tests start on loopback."""

import json
import logging
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection

import numpy as np
import onnxruntime
import openai
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import fixtensor as ft
from fixtensor.cli.server import guard
from fixtensor.cli.server.app import Settings, server_of
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.scheduler import Scheduler
from support.cli import COMMAND, fixtensor
from support.decoder import write_chat_model
from support.language_models import SIZE, weights, write_embedder, write_encoder_decoder

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client's word on /v1/completions

KEY = Ed25519PrivateKey.generate()
MESSAGES = [{"role": "system", "content": "bed"}, {"role": "user", "content": "cab"}]
PROMPT_IDS = [5, 8, 2, 5, 4, 0, 6, 8, 3, 1, 2, 0, 7, 8]
ASKED = {"model": "m", "messages": MESSAGES, "temperature": 6, "seed": 4, "max_tokens": 8}
JSON = {"Content-Type": "application/json"}


@contextmanager
def serving(folder, **changes):
    given = {"name": "m", "api_key": None, "signing_key": KEY, "context": 48, "batch_size": 4}
    given |= {"queue": 12, "body_bytes": 2000, "prefix_bytes": 2**20, **changes}
    with (
        forced_engine("interpreted"),  # tiny models gain nothing from compiling
        socket.create_server(("127.0.0.1", 0)) as listener,
        server_of(ft.Session(folder), ft.Tokenizer(folder), Settings(**given)) as server,
    ):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            with client_of(url, given["api_key"] or "none") as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def client_of(url, key):
    direct = openai.DefaultHttpxClient(trust_env=False)  # and through no proxy
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=120, http_client=direct)


def sent(client, body, path="chat/completions", headers=JSON):
    """Send what the client would not, and return the open connection."""
    connection = HTTPConnection(client.base_url.host, client.base_url.port, timeout=120)
    connection.request("POST", f"/v1/{path}", body, headers)
    return connection


def refusal(connection):
    response = connection.getresponse()
    status, error = response.status, json.load(response)["error"]
    connection.close()
    return status, error["code"]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="module")
def client(folder):
    with serving(folder) as made:
        yield made


def alone(folder, prompt=MESSAGES, **changes):
    settings = {"temperature": 6, "seed": 4, "max_tokens": 8, "tokenizer": ft.Tokenizer(folder)}
    generation = ft.generate(ft.Session(folder), prompt, **settings | changes)
    text = "".join(generation.pieces())
    return generation, text, ft.receipts.of_generation(generation).signed(KEY).document


def test_models(client):
    assert [model.id for model in client.models.list()] == [client.models.retrieve("m").id] == ["m"]
    with pytest.raises(openai.NotFoundError, match="this server has 'm'"):
        client.models.retrieve("an/other")


def test_a_chat_has_the_text_and_receipt_of_generate(client, folder):
    generation, text, receipt = alone(folder)
    answer = client.chat.completions.create(**ASKED)
    (choice,), count = answer.choices, len(generation.tokens)
    assert (choice.message.role, choice.message.content) == ("assistant", text) and len(text) > 3
    assert (choice.finish_reason, choice.logprobs) == (generation.finish_reason, None)
    usage = {"prompt_tokens": 14, "completion_tokens": count, "total_tokens": 14 + count}
    assert (answer.usage.to_dict(), answer.receipt) == (usage, receipt)
    (stored := ft.receipts.Receipt(answer.receipt)).check_signature(KEY.public_key())
    ft.receipts.verify(stored, folder)
    assert client.chat.completions.create(**ASKED | {"seed": 5}).receipt != receipt


def test_a_streamed_chat_with_a_stop(client, folder):
    stop = alone(folder)[1][3:5]
    generation, text, receipt = alone(folder, stop=stop)
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(**ASKED, stop=stop, **options)
    choices = [chunk.choices[0] for chunk in chunks]
    assert "".join(x.delta.content for x in choices) == text and choices[0].delta.role
    assert [x.finish_reason for x in choices] == [None] * (len(chunks) - 1) + ["stop"]
    assert chunks[-1].receipt == receipt and len(chunks) > 1
    assert (last.choices, last.usage.completion_tokens) == ([], len(generation.tokens))


def test_other_spellings_of_a_request(client, folder):
    parts = [{"type": "text", "text": "cab"}]
    messages = [{"role": "developer", "content": "bed"}, {"role": "user", "content": parts}]
    changes = {"messages": messages, "max_tokens": None, "max_completion_tokens": 8}
    harmless = {"n": 1, "presence_penalty": 0, "tools": [], "user": "x", "stop": None}
    answer = client.chat.completions.create(**ASKED | changes, **harmless)
    assert answer.receipt == alone(folder)[2]
    turns = [*MESSAGES, answer.choices[0].message, MESSAGES[1]]
    assert client.chat.completions.create(**ASKED | {"messages": turns}).usage.prompt_tokens > 20


@pytest.mark.parametrize("prompt", ["cab", ["cab"], [3, 1, 2]])
def test_completions(client, folder, prompt):
    settings = {"temperature": 6, "seed": 4, "top_p": 0.9}
    given = "cab" if prompt == ["cab"] else prompt
    _, text, receipt = alone(folder, given, max_tokens=16, top_k=5, **settings)
    asked = {"model": "m", "prompt": prompt, "extra_body": {"top_k": 5}, **settings}
    answer, chunks = (
        client.completions.create(**asked),
        client.completions.create(**asked, stream=True),
    )
    assert (answer.choices[0].text, answer.receipt) == (text, receipt)
    assert "".join(chunk.choices[0].text for chunk in chunks) == text


def test_logprobs_are_the_float_models(client, folder):
    generation = alone(folder)[0]
    tokens = [token for token in generation.tokens if token]
    feed = Decoder(generation.session).feed(PROMPT_IDS + tokens[:-1])
    logits = onnxruntime.InferenceSession(folder / "model.onnx").run(["logits"], feed)[0]
    wanted = (logits - np.logaddexp.reduce(logits, axis=2, keepdims=True))[0, len(PROMPT_IDS) - 1 :]
    asked = ASKED | {"logprobs": True, "top_logprobs": 3}
    content = client.chat.completions.create(**asked).choices[0].logprobs.content
    assert [bytes(x.bytes) for x in content] == [b"abcdefg \x1b\xc3\xa9"[n - 1 : n] for n in tokens]
    chosen = [x.logprob for x in content]
    np.testing.assert_allclose(chosen, wanted[range(len(tokens)), tokens], atol=2e-3)
    top = [[y.logprob for y in x.top_logprobs] for x in content]
    np.testing.assert_allclose(top, -np.sort(-wanted)[:, :3], atol=2e-3)
    chunks = client.chat.completions.create(**asked, stream=True)
    assert [x for chunk in chunks for x in chunk.choices[0].logprobs.content] == content

    asked = {"model": "m", "prompt": PROMPT_IDS, "temperature": 6, "seed": 4, "max_tokens": 8}
    listed = client.completions.create(**asked, logprobs=1).choices[0].logprobs
    assert (listed.token_logprobs, listed.tokens) == (chosen, [x.token for x in content])
    assert [max(x.values()) for x in listed.top_logprobs] == [x[0] for x in top]
    assert listed.text_offset[0] == 0 < listed.text_offset[-1]


def test_no_answer_depends_on_other_clients(client):
    def ask(number):
        messages = [MESSAGES[0], {"role": "user", "content": "abcdefg"[number % 7 :]}]
        asked = ASKED | {"messages": messages, "seed": number, "logprobs": True}
        try:
            answer = client.chat.completions.create(**asked | {"top_p": 2 if number == 5 else 1})
        except openai.BadRequestError as error:
            return error.param
        return answer.choices, answer.usage, answer.receipt

    with ThreadPoolExecutor(16) as clients:
        together = list(clients.map(ask, range(16)))
    assert together == list(map(ask, range(16))) and together[5] == "top_p"


@pytest.mark.parametrize(
    ("changes", "code", "param"),
    [
        ({"min_p": 0.1}, "unsupported_parameter", "min_p"),
        ({"n": 2}, "invalid_value", "n"),
        ({"frequency_penalty": 0.5}, "invalid_value", "frequency_penalty"),
        ({"logit_bias": {"1": 5}}, "invalid_value", "logit_bias"),
        ({"tools": [{"type": "function"}]}, "invalid_value", "tools"),
        ({"response_format": {"type": "json_object"}}, "invalid_value", "response_format"),
        ({"stream_options": {"fast": True}}, "unsupported_parameter", "stream_options.fast"),
        ({"top_logprobs": 2}, "invalid_value", None),
        ({"max_completion_tokens": 3}, "invalid_value", None),
        ({"temperature": "1"}, "invalid_value", "temperature"),
        ({"temperature": 1e-99}, "invalid_value", None),
        ({"seed": -1}, "invalid_value", "seed"),
        ({"stop": [""]}, "invalid_value", "stop.0"),
        ({"messages": None}, "missing_required_parameter", "messages"),
        ({"messages": []}, "invalid_value", "messages"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "invalid_value", "messages.0.role"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "text": ""}]}]},
            "invalid_value",
            "messages.0.content.0.type",
        ),
        ({"max_tokens": 35, "stream": True}, "context_length_exceeded", "messages"),
        (
            {"messages": [{"role": "user", "content": "a" * 99}], "max_tokens": None},
            "context_length_exceeded",
            "messages",
        ),
    ],
)
def test_what_is_not_honoured_is_refused(client, changes, code, param):
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(**ASKED, extra_body=changes)
    assert (caught.value.code, caught.value.param) == (code, param)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prompt": [SIZE]}, "out of bounds"),
        ({"prompt": ["a", "b"]}, "at most 1 item"),
        ({"echo": True}, "echo: this is not supported"),
    ],
)
def test_bad_completions(client, changes, message):
    with pytest.raises(openai.BadRequestError, match=message):
        client.completions.create(**{"model": "m", "prompt": "a", "stream": True} | changes)


def test_bad_bodies_and_senders(client):
    body = json.dumps(ASKED)
    for connection, wanted in [
        (sent(client, body[:-1]), (400, "invalid_json")),
        (sent(client, b"\xff"), (400, "invalid_json")),
        (sent(client, body.replace("cab", r"\ud800")), (400, "invalid_json")),
        (sent(client, "[]"), (400, "invalid_value")),
        (sent(client, body + " " * 2000), (413, "request_too_large")),
        (sent(client, iter([b" " * 900] * 3)), (413, "request_too_large")),
        (sent(client, body.replace('"m"', '"n"')), (404, "model_not_found")),
        (sent(client, body, "responses"), (404, "unknown_url")),
        (sent(client, '{"model": "m", "input": "a"}', "embeddings"), (400, "unsupported_model")),
        (
            sent(client, body, headers={"Content-Type": "text/plain"}),
            (415, "unsupported_media_type"),
        ),
        (sent(client, body, headers=JSON | {"Host": "a-web-page.invalid"}), (403, "invalid_host")),
    ]:
        assert refusal(connection) == wanted


def test_a_body_that_never_comes(client, monkeypatch):
    monkeypatch.setattr(guard, "_PATIENCE", 0.1)
    connection = sent(client, "{", headers=JSON | {"Content-Length": "9"})
    assert refusal(connection) == (408, "request_timeout")


def test_an_api_key(folder):
    with serving(folder, api_key="sesame", signing_key=None) as client:
        assert "signature" not in client.chat.completions.create(**ASKED).receipt
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="sesam").models.list()
        assert refusal(sent(client, json.dumps(ASKED))) == (401, "invalid_api_key")


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_and_clients_that_leave(folder, monkeypatch, stream):
    held, is_stalled, step = [0], True, Scheduler.step

    def stalled_step(scheduler):
        held[0] = len(scheduler)
        time.sleep(0.01)
        return [] if is_stalled else step(scheduler)

    monkeypatch.setattr(Scheduler, "step", stalled_step)
    body = json.dumps(ASKED | {"stream": stream})
    with serving(folder, batch_size=1, queue=1) as client:
        first, second = sent(client, body), sent(client, body)
        wait_for(lambda: held == [2])
        with pytest.raises(openai.RateLimitError, match="queue is full"):
            client.chat.completions.create(**ASKED)
        first.close()
        wait_for(lambda: held == [1])
        third = sent(client, body)
        wait_for(lambda: held == [2])
        is_stalled = False
        assert [x.getresponse().status for x in (second, third)] == [200, 200]
        second.close(), third.close()


def test_a_failure_in_a_stream_is_reported_and_no_prompt_is_logged(client, monkeypatch, caplog):
    steps, step = iter(range(4)), Scheduler.step
    with monkeypatch.context() as patch, caplog.at_level(logging.DEBUG, "fixtensor"):
        patch.setattr(
            Scheduler,
            "step",
            lambda x: step(x) if next(steps, 9) < 4 else {}[MESSAGES[1]["content"]],
        )
        chunks = client.chat.completions.create(**ASKED, stream=True)
        with pytest.raises(openai.APIError, match="the server has failed"):
            list(chunks)
    assert "KeyError" in caplog.text and "cab" not in caplog.text
    assert client.chat.completions.create(**ASKED).choices[0].finish_reason


def test_an_encoder_and_decoder(tmp_path):
    folder = write_encoder_decoder(tmp_path / "t5")
    _, text, receipt = alone(folder, "bead")
    with serving(folder) as client:
        answer = client.completions.create(
            model="m", prompt="bead", temperature=6, seed=4, max_tokens=8
        )
    assert (answer.choices[0].text, answer.receipt) == (text, receipt)


@pytest.mark.parametrize(("mode", "pooled"), [(None, np.s_[:]), ("cls_token", np.s_[:1])])
def test_embeddings(tmp_path, mode, pooled):
    folder, texts = write_embedder(tmp_path / "embedder"), [[3, 1, 2], [7]]
    if mode:
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling" / "config.json").write_text(
            json.dumps({f"pooling_mode_{mode}": True})
        )
    means = np.array([weights(9, SIZE, 8)[ids[pooled]].mean(axis=0) for ids in texts])
    with serving(folder) as client:
        answer = client.embeddings.create(model="m", input=["cab", "g"])
        vectors = [x.embedding for x in answer.data]
        np.testing.assert_allclose(
            vectors, means / np.linalg.norm(means, axis=1)[:, None], atol=1e-4
        )
        one = client.embeddings.create(model="m", input=[7], encoding_format="float")
        assert (one.data[0].embedding, answer.usage.total_tokens) == (vectors[1], 4)
        for changes in ({"input": ""}, {"input": "a" * 49}, {"input": [SIZE]}, {"dimensions": 4}):
            with pytest.raises(openai.BadRequestError):
                client.embeddings.create(**{"model": "m", "input": "a"} | changes)
        with pytest.raises(openai.BadRequestError, match="only embeddings"):
            client.chat.completions.create(**ASKED)
    ids = np.array([[3, 1, 2], [7, 0, 0]])
    feed = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    (receipt := ft.receipts.Receipt(answer.receipt)).check_signature(KEY.public_key())
    ft.receipts.verify(receipt, folder, feed)


def test_the_command(folder):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "serve", folder, "--port=0"], **pipes) as server:
        try:
            _, name, _, url = server.stdout.readline().split()
            assert (name, url.rpartition(":")[0]) == (folder.name, "http://127.0.0.1")
            with client_of(url, "none") as client:
                answer = client.chat.completions.create(**ASKED | {"model": name})
        finally:
            server.terminate()
        printed, logged = server.communicate()
    assert answer.choices[0].message.content == alone(folder)[1]
    assert printed == "" and logged.startswith("auto: ") and logged.count("\n") == 1


def test_the_command_refuses(folder, tmp_path, monkeypatch):
    def message(*arguments):
        return fixtensor("serve", *arguments, status=2).stderr

    monkeypatch.delenv("FIXTENSOR_API_KEY", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"--port={taken.getsockname()[1]}"
        assert "cannot listen on port" in message(folder, port)
        assert "--context can be no more" in message(folder, port, "--context=65")
    # There is no model, so nothing listens even if the check should fail.
    for options in (["--host=0.0.0.0"], ["--host="], ["--host=::", "--api-key="]):
        assert "FIXTENSOR_API_KEY" in message(tmp_path / "absent", *options)
    monkeypatch.setitem(sys.modules, "fixtensor.cli.server.app", None)
    assert "fixtensor[serve]" in message(tmp_path / "absent")

import hashlib
import json
import random
from dataclasses import replace

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

import fixtensor as ft
from fixtensor.results import Transcript
from fixtensor.runtime.generation.generations import continuation_of
from fixtensor.runtime.generation.requests import Answer, Request, recomputed
from fixtensor.runtime.generation.sampling import Sampling
from fixtensor.runtime.generation.templates import rendered
from support.decoder import TEMPLATE, write_chat_model

WORDS = ["<s>", "</s>", "<halt>", "one", "two", "?"]
HELLO = [{"role": "user", "content": "one"}]


def saved(folder, tokenizer, **files):
    (folder / "model.onnx").touch()
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return ft.Tokenizer(folder)


def of_words(around="$A"):
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(WORDS[:3])
    marks = [("<s>", 0), ("</s>", 1)]
    tokenizer.post_processor = processors.TemplateProcessing(around, special_tokens=marks)
    return tokenizer


def of_bytes():
    """As GPT-2's."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def of_pieces():
    """As Llama's: token n is the byte n, and two words follow."""
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁one", "two"]
    tokenizer = Tokenizer(models.BPE({x: n for n, x in enumerate(pieces)}, [], byte_fallback=True))
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return tokenizer


def request_for(tokenizer, count, prompt=(), stop=(), messages=None):
    transcript = Transcript(messages, None, "", stop, tokenizer.sha256, None)
    sampling = Sampling.of(0, 0, 1, 0)
    return Request(tuple(prompt), sampling, count, tokenizer=tokenizer, transcript=transcript)


def pieces_of(tokenizer, tokens, **given):
    answer, pieces = Answer(request_for(tokenizer, len(tokens), **given)), []
    for token in tokens:
        if not answer.finish_reason:
            answer.add(token)
            pieces.append(answer.text.removeprefix("".join(pieces)))
    return pieces, answer.finish_reason


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("one two", [0, 3, 4, 1]),
        ("<s> one two", [0, 3, 4, 1]),
        ("<s>one</s>", [0, 3, 1]),
        ("<s> <s> one", [0, 0, 3, 1]),
        ("one <s> </s> two", [0, 3, 0, 1, 4, 1]),
        ("", [0, 1]),
    ],
)
def test_start_and_end_tokens_are_added_only_where_they_lack(tmp_path, text, ids):
    assert saved(tmp_path, of_words("<s> $A </s>")).encode(text) == ids


def test_a_template_alone_decides_the_special_tokens(tmp_path):
    settings = {"chat_template": "{{ messages[0].content }} {{ bos_token }}"}
    named = {"bos_token": {"content": "<s>"}}
    tokenizer = saved(
        tmp_path, of_words("<s> $A"), tokenizer_config=settings, special_tokens_map=named
    )
    assert tokenizer.encode(HELLO) == [3, 0]


@pytest.mark.parametrize(
    ("files", "ends"),
    [
        ({}, (1,)),
        ({"generation_config": {"eos_token_id": [4, 2]}, "config": {"eos_token_id": 3}}, (2, 4)),
        ({"genai_config": {"model": {"eos_token_id": 2}}}, (2,)),
        ({"config": {"eos_token_id": None, "text_config": {"eos_token_id": [0]}}}, (0,)),
        ({"config": {"eos_token_id": 0}}, (0,)),
        ({"tokenizer_config": {"eos_token": "<halt>"}}, (1, 2)),
        ({"special_tokens_map": {"eos_token": {"content": "<halt>"}}}, (1, 2)),
        ({"config": {"eos_token_id": 3}, "tokenizer_config": {"eos_token": "<halt>"}}, (2, 3)),
    ],
)
def test_end_tokens(tmp_path, files, ends):
    assert saved(tmp_path, of_words(), **files).end_tokens == ends


def test_where_a_template_is_found_and_what_is_hashed(tmp_path):
    with pytest.raises(ft.FixtensorError, match="no chat template"):
        saved(tmp_path, of_words()).encode(HELLO)
    assert saved(tmp_path, of_words(), chat_template={"chat_template": "?"}).template == "?"
    named = [{"name": "tool_use", "template": "one"}, {"name": "default", "template": "two"}]
    assert saved(tmp_path, of_words(), tokenizer_config={"chat_template": named}).template == "two"
    (tmp_path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfone\r\ntwo")
    tokenizer = ft.Tokenizer(tmp_path)
    assert tokenizer.template_sha256 == hashlib.sha256(b"one\ntwo").hexdigest()
    text = (tmp_path / "tokenizer.json").read_text("utf-8")
    assert tokenizer.sha256 == hashlib.sha256(text.encode()).hexdigest()


TURNS = [
    {"role": "system", "content": " Be <brief> & {{ 1 + 1 }} "},
    {"role": "user", "content": "Grüße"},
    {"role": "assistant", "content": "Ja"},
]
# Each template, and what transformers makes of it.
TEMPLATES = {
    TEMPLATE: "e  Be <brief> & {{ 1 + 1 }} </s>f Grüße</s>g Ja</s>g ",
    "  {% for m in messages %}\n  {{ m['role'][0] }}\n  {% endfor %}\n.\n": "  s\n  u\n  a\n.",
    "{% for m in messages %}{% if loop.first %}{% continue %}{% endif %}{{ m | tojson }}"
    "{% break %}{% endfor %}": '{"role": "user", "content": "Grüße"}',
    "{{ [messages[0].content.strip()] | tojson(indent=1) }}": '[\n "Be <brief> & {{ 1 + 1 }}"\n]',
    "{% generation %}{{ messages[-1].content }}{% endgeneration %}!": "Ja!",
    "{% set ns = namespace(n=0) %}{% for m in messages %}{% set ns.n = ns.n + 1 %}{% endfor %}"
    "{{ bos_token }}{{ ns.n }}{{ tools is none }}{{ pad_token is defined }}": "<s>3TrueFalse",
}
SPECIAL = {"bos_token": "<s>", "eos_token": "</s>"}


@pytest.mark.parametrize("template", TEMPLATES, ids=range(len(TEMPLATES)))
def test_templates(template):
    assert rendered(template, TURNS, SPECIAL) == TEMPLATES[template]


def test_transformers_renders_them_so():
    transformers = pytest.importorskip("transformers", reason="needs the `export` extra")
    theirs = transformers.PreTrainedTokenizerFast(tokenizer_object=of_words(), **SPECIAL)
    for template, text in TEMPLATES.items():
        options = {"chat_template": template, "tokenize": False, "add_generation_prompt": True}
        assert theirs.apply_chat_template(TURNS, **options) == text


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages[0].clear() }}", "unsafe"),
        ("{% if %}", "Expected an expression"),
    ],
)
def test_a_template_that_fails_or_leaves_its_sandbox(template, message):
    with pytest.raises(ft.FixtensorError, match=f"chat template fails.*{message}"):
        rendered(template, TURNS, {})


def test_a_template_sees_the_same_day_for_ever():
    assert rendered("{{ strftime_now('%d %b %Y') }}", TURNS, {}) == "01 Jan 2025"


@pytest.mark.parametrize("kind", [of_bytes, of_pieces])
def test_characters_come_whole_and_a_cut_one_is_one_mark(tmp_path, kind):
    tokenizer = saved(tmp_path, kind())
    a, *smile = tokenizer.encode("a😀")
    assert pieces_of(tokenizer, [*smile, a])[0] == ["", "", "", "😀", "a"]
    assert pieces_of(tokenizer, [*smile, *smile[:3]])[0] == ["", "", "", "😀", "", "", "\ufffd"]
    assert "".join(pieces_of(tokenizer, [*smile[:3], a, *smile[:2], a])[0]) == "\ufffda\ufffda"
    text = "".join(map(chr, range(1, 0x900, 7)))
    assert "".join(pieces_of(tokenizer, tokenizer.encode(text))[0]) == text


def test_a_continuation_keeps_its_first_space_and_an_answer_does_not(tmp_path):
    tokenizer, one, two = saved(tmp_path, of_pieces()), 256, 257
    assert pieces_of(tokenizer, [one, two, one], prompt=[two])[0] == [" one", "two", " one"]
    assert pieces_of(tokenizer, [one, one], prompt=[two], messages=HELLO)[0] == ["one", " one"]
    assert pieces_of(tokenizer, [0xC3, 0xA9, one, 999, one])[0] == ["", "é", " one", "", " one"]


def test_nothing_of_a_stop_string_is_ever_shown(tmp_path):
    tokenizer, draw = saved(tmp_path, of_bytes()), random.Random(0)
    assert pieces_of(tokenizer, tokenizer.encode("aabx"), stop=("abc",))[0] == ["", "a", "", "abx"]
    for _ in range(200):
        text, *stops = ("".join(draw.choices("abé", k=count)) for count in (9, 3, 4))
        heads = (text[:end] for end in range(len(text) + 1))
        head = next((x for x in heads if x.endswith(tuple(stops))), None)
        wanted = text if head is None else min((head.removesuffix(x) for x in stops), key=len)
        pieces, reason = pieces_of(tokenizer, tokenizer.encode(text), stop=tuple(stops))
        assert ("".join(pieces), reason) == (wanted, "length" if head is None else "stop")


def test_a_transcript_and_what_is_recomputed_from_it(tmp_path):
    session, messages = ft.Session(write_chat_model(tmp_path)), [{"role": "user", "content": "cab"}]
    settings = {"temperature": 9, "max_tokens": 12, "end_tokens": [99]}
    whole = "".join(ft.generate(session, messages, **settings).pieces())
    generation = ft.generate(session, messages, stop=whole[3:5], **settings)
    assert generation.finish_reason is None
    text, tokenizer = "".join(generation.pieces()), ft.Tokenizer(tmp_path)
    assert (text, generation.finish_reason) == (whole.partition(whole[3:5])[0], "stop")
    hashes = tokenizer.sha256, hashlib.sha256(TEMPLATE.encode()).hexdigest()
    assert generation.transcript == Transcript(tuple(messages), None, text, (whole[3:5],), *hashes)

    claim, tokens = replace(continuation_of(generation).request, prompt=()), generation.tokens
    assert recomputed(claim, (*tokens, 1)) == ((6, 8, 3, 1, 2, 0, 7, 8), tokens, text, "stop")
    assert recomputed(claim, tokens[:-1]).finish_reason is None


def test_ids_have_no_transcript(tmp_path):
    generation = ft.generate(ft.Session(write_chat_model(tmp_path)), [3, 1], max_tokens=2)
    assert (generation.transcript, generation.end_tokens) == (None, ())
    with pytest.raises(ft.FixtensorError, match="ids have no text"):
        next(generation.pieces())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"prompt": [{"role": "user"}]}, "a message is a dict"),
        ({"prompt": [{"role": "user", "content": 1}]}, "a message is a dict"),
        ({"prompt": [{"role": "user", "content": "\ud800"}]}, "a message is a dict"),
        ({"prompt": [{"role": "narrator", "content": "a"}]}, "no such role: narrator"),
        ({"prompt": "\ud800"}, "cannot read the prompt"),
        ({"prompt": ["a", ""]}, "prompt 1: the prompt has no tokens"),
        ({"prompt": "a", "stop": ["a", ""]}, "stop is a string"),
        ({"prompt": "a", "stop": 5}, "stop is a string"),
    ],
)
def test_bad_words(tmp_path, given, message):
    with pytest.raises(ft.FixtensorError, match=message):
        ft.generate(ft.Session(write_chat_model(tmp_path)), **given)

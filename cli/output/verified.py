"""What `verify` shows of a receipt that it has found right."""

from collections.abc import Iterator, Sequence

from fixtensor.cli.output.terminal import printable
from fixtensor.fixedpoint.errors import counted
from fixtensor.receipts.generated import Ending, Generated
from fixtensor.receipts.receipt import Receipt


def verified_lines(name: str, receipt: Receipt, *, has_key: bool) -> Iterator[str]:
    yield f"{printable(name)}: {_checked(receipt)} verified, root {receipt.root}"
    if receipt.signature and has_key:
        yield f"signed by {receipt.signature.key}"
    elif receipt.signature:
        yield "its signature was not checked; give the signer's public key with --key"
    if receipt.generated:
        yield from _generation(receipt.generated)


def _checked(receipt: Receipt) -> str:
    if generated := receipt.generated:
        done = counted(len(generated.tokens), "token")
        done = f"the text of {done}" if generated.transcript else done
    else:
        done = counted(len(receipt.outputs), "output")
    return done if receipt.nodes is None else f"{done} and {counted(len(receipt.nodes), 'node')}"


def _generation(generated: Generated) -> Iterator[str]:
    """All that its maker was free to choose, so that none of it steers the answer unseen."""
    sampling, transcript = generated.sampling, generated.transcript
    settings = ", ".join(f"{name} {value}" for name, value in vars(sampling).items())
    yield f"sampling: {settings if sampling.temperature else 'the likeliest token'}"
    if transcript and transcript.messages:
        for message in transcript.messages:
            others = (f"{key}={x}" for key, x in message.items() if key not in ("role", "content"))
            speaker = " ".join([message["role"], *others])
            yield from _quoted(f"message from {speaker}", message["content"])
    elif transcript and transcript.prompt is not None:
        yield from _quoted("prompt", transcript.prompt)
    else:
        yield f"prompt's tokens: {_ids(generated.prompt)}"
    if generated.decoder_prompt:
        yield f"decoder's first tokens: {_ids(generated.decoder_prompt)}"
    if transcript:
        yield from _quoted("answer", transcript.text)
    if generated.ending:
        yield _why_it_ended(generated, generated.ending)


def _why_it_ended(generated: Generated, ending: Ending) -> str:
    if ending.finish_reason is None:
        return "it had not ended"
    if ending.finish_reason == "length":
        return f"it was cut short at its limit of {counted(ending.max_tokens, 'token')}"
    if generated.transcript and generated.tokens[-1] not in ending.end_tokens:
        return printable(f"it ended at a stop string, one of {list(generated.transcript.stop)}")
    return f"it ended at the end token {generated.tokens[-1]}"


def _quoted(label: str, text: str) -> Iterator[str]:
    """Set a text off, so that none of its lines can pass for one of ours."""
    yield f"{printable(label)}:"
    yield from (f"  | {printable(line)}".rstrip() for line in text.split("\n"))


def _ids(tokens: Sequence[int]) -> str:
    return " ".join(map(str, tokens))

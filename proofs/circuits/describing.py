"""Says what a circuit's signals mean: in its first comment for people, and in its description."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, astuple, replace

from fixtensor.fixedpoint.shapes import Array
from fixtensor.proofs.circuits.commitments import WORD_BITS
from fixtensor.proofs.circuits.description import Description, Signal
from fixtensor.proofs.circuits.languages.spelling import Language, Port
from fixtensor.proofs.circuits.synthesis import Synthesis
from fixtensor.runtime.formats import Formats
from fixtensor.runtime.hashing.runs import model_hashes
from fixtensor.runtime.sessions import model_of

FEATURE_NAMES = "feature_names"


def notes(synthesis: Synthesis) -> Iterator[str]:
    if model := _model_hash(synthesis):
        yield f"The model has the hash {model}, as in its receipts."
    else:
        low, high = (f"{float(end):.9g}" for end in synthesis.hider.stated_range)
        revealed = ", ".join(map(repr, synthesis.disclosure.reveal))
        yield (
            f"The weights are private inputs from {low} to {high}. This text depends on them in no "
            f"other way{f', but for {revealed}' if revealed else ''}, and so names no model's hash."
        )
    if synthesis.commitments:
        yield (
            "For a commitment, each element less the low end of its range takes the bits of that "
            f"range, in words of {WORD_BITS} bits. The hash starts as the salt, which must be "
            "random and secret, and becomes Poseidon(hash, words) for each 15 words."
        )


def _model_hash(synthesis: Synthesis) -> str | None:
    """It has no salt, so it would confirm a guess of hidden weights."""
    return None if synthesis.disclosure.commit_weights else model_hashes(synthesis.session).model


def described(synthesis: Synthesis, language: Language, source: bytes) -> Description:
    session, formats = synthesis.session, synthesis.session.formats
    inputs = [info.name for info in session.get_inputs()]
    as_floats = tuple(name for name in formats.as_floats if name in inputs)
    metadata = model_of(session).outline.metadata_props
    conversion = {
        "inputs": [list(astuple(info)) for info in session.get_inputs()],
        "formats": Formats(formats.base, inputs=formats.inputs, as_floats=as_floats).to_dict(),
        "arithmetic": asdict(session.arithmetic),
        "metadata": {x.key: x.value for x in metadata if x.key == FEATURE_NAMES},
    }
    return Description(
        language.target,
        language.field.name,
        hashlib.sha256(source).hexdigest(),
        conversion,
        list(_signals(synthesis, language)),
        language.library,
        _model_hash(synthesis),
    )


def _signals(synthesis: Synthesis, language: Language) -> Iterator[Signal]:
    def plain(port: Port) -> Signal:
        fixed = port.fixed.__name__ if port.fixed else None
        return Signal(port.name, port.source, "output", list(port.shape), port.is_public, fixed)

    names = {port.source: port.name for port in language.inputs}
    hashed = {each.output: each for each in synthesis.commitments}
    for port in language.outputs:
        if each := hashed.get(port.source):
            covers = [names[source] for source in (*each.tensors, each.salt)]
            yield replace(plain(port), name=each.name, role="commitment", covers=covers)
        else:
            yield replace(plain(port), labels=synthesis.labels.get(port.source))
    salts = {each.salt: each.name for each in synthesis.commitments}
    for port in language.inputs:
        if port.source in salts:
            yield replace(plain(port), name=salts[port.source], role="salt")
        else:
            low, high = map(_listed, synthesis.box_of(port.source))
            is_hidden = port.source in synthesis.hider.weights
            yield replace(plain(port), role="weights" if is_hidden else "input", low=low, high=high)


def _listed(end: Array) -> list[str]:
    texts = [str(mantissa) for mantissa in end.flat]
    return texts[:1] if len(set(texts)) == 1 else texts

"""The members of a receipt that say which model ran, and in which numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.receipts import name_lists
from fixtensor.runtime.formats import WEIGHT_BITS, Formats
from fixtensor.runtime.hashing.json_values import Json, compact
from fixtensor.runtime.hashing.runs import model_hashes
from fixtensor.runtime.hashing.values import canonical
from fixtensor.runtime.sessions import Session
from fixtensor.vectors.folder import manifest
from fixtensor.vectors.folder.encoding import member

_BITS = {str(bits): bits for bits in WEIGHT_BITS}


class Settings(NamedTuple):
    formats: Formats
    arithmetic: Arithmetic
    patterns: Sequence[str]

    @classmethod
    def of(cls, session: Session) -> Settings:
        return cls(session.formats, session.arithmetic, session.patterns)

    def encode(self) -> dict[str, Json]:
        members = manifest.encode_numbers(self.formats, self.arithmetic)
        for key, named in (formats := members.get("formats", {})).items():
            if key in ("nodes", "weight_bits"):
                formats[key] = name_lists.grouped(named)
            elif key == "as_floats":
                formats[key] = name_lists.shortened(named)
        return {**members, "patterns": sorted(self.patterns)}

    @classmethod
    def decode(cls, document: Json) -> Settings:
        if "formats" in document:
            formats = member(document, "formats", dict)
            document = {**document, "formats": {k: _spelled_out(k, x) for k, x in formats.items()}}
        return cls(
            manifest.decode_formats(document),
            manifest.decode_arithmetic(document),
            manifest.known_patterns(member(document, "patterns", list)),
        )


def _spelled_out(key: str, value: Json) -> Json:
    match key:
        case "nodes":
            return name_lists.ungrouped(value)
        case "weight_bits":
            return {name: _BITS.get(x, x) for name, x in name_lists.ungrouped(value).items()}
        case "as_floats":
            return name_lists.spelled_out(value)
    return value


class SessionMembers(NamedTuple):
    """What all of a session's receipts share: the model's hash, and its settings."""

    settings: Settings
    json: str
    texts: dict[str, str]
    """Each member, in the form that a root hashes."""


_members: WeakKeyDictionary[Session, SessionMembers] = WeakKeyDictionary()


def session_members(session: Session) -> SessionMembers:
    if (found := _members.get(session)) is None:
        settings = Settings.of(session)
        members = {"model": model_hashes(session).model, **settings.encode()}
        texts = {key: canonical(value) for key, value in members.items()}
        found = _members[session] = SessionMembers(settings, compact(members), texts)
    return found

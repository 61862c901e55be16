"""What a forger does to our files: change one member, and renew the checksums."""

import copy
import hashlib
import json
import re
from typing import NamedTuple

from fixtensor.fixedpoint.arithmetic import CHOICES

_ODD_VALUES = None, True, 0, "x", [], {}
# Words that mean something where another of their group stands.
_GROUPS = [
    *CHOICES.values(),
    ("valid", "reject"),
    ("overflow", "domain", "output", "hint"),
    ("observed", "proved"),
    ("FP16x16", "FP32x32", "int64"),
    ("bn254", "goldilocks"),
    ("division", "sign"),
    ("string", "int64"),
]


def renew_checksums(folder):
    sums = {
        path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*")
        if path.is_file() and path.name != "SHA256SUMS"
    }
    (folder / "SHA256SUMS").write_text("".join(f"{sums[name]}  {name}\n" for name in sums))


def forge(folder, name, old, new):
    text = (folder / name).read_text()
    assert old in text
    (folder / name).write_text(text.replace(old, new, 1))
    renew_checksums(folder)


def amend(folder, name, change):
    """`change` alters a JSON file in place, or the list of a JSON Lines file's documents."""
    change(document := read_document(folder / name))
    (folder / name).write_text(document_text(folder / name, document))
    renew_checksums(folder)


def read_document(path):
    text = path.read_text()
    return list(map(json.loads, text.splitlines())) if path.suffix == ".jsonl" else json.loads(text)


def document_text(path, document):
    """In the layout that the file has, so that nothing is refused for its spaces."""
    if path.suffix == ".jsonl":
        return "".join(json.dumps(line) + "\n" for line in document)
    return json.dumps(document, indent=2 if path.read_text().count("\n") > 1 else None) + "\n"


class Change(NamedTuple):
    path: tuple
    how: str
    """removed, repeated (an item), renamed (a key), altered (within its type) or replaced."""
    value: object = None

    def applied(self, document):
        place = document = copy.deepcopy(document)
        *above, key = self.path
        for step in above:
            place = place[step]
        match self.how:
            case "removed":
                del place[key]
            case "repeated":
                place.insert(key, place[key])
            case "renamed":
                items = [(k + "_" * (k == key), v) for k, v in place.items()]
                place.clear()
                place.update(items)
            case _:
                place[key] = self.value
        return document

    def __str__(self):
        value = f" {json.dumps(self.value)}" if self.how in ("altered", "replaced") else ""
        return f"{'/'.join(map(str, self.path))} {self.how}{value}"


def changes_by_member(document, above=()):
    """For each member at any depth, the list of its changes."""
    for key in document if isinstance(document, dict) else range(len(document)):
        path, value = (*above, key), document[key]
        yield [
            Change(path, "removed"),
            Change(path, "renamed" if isinstance(key, str) else "repeated"),
            *(Change(path, "altered", other) for other in _near(value)),
            *(
                Change(path, "replaced", odd)
                for odd in _ODD_VALUES
                if type(odd) is not type(value) or odd not in (value, *_near(value))
            ),
        ]
        if isinstance(value, dict | list):
            yield from changes_by_member(value, path)


def _near(value):
    """Values that could well stand in its place."""
    if isinstance(value, int):
        return [not value] if isinstance(value, bool) else [value - 1, value + 1]
    if not isinstance(value, str):
        return []
    if re.fullmatch("[0-9a-f]{64}", value):
        return [value[:-1] + "01"[value[-1] == "0"]]
    if re.fullmatch("-?[0-9]+", value):
        return [str(int(value) + step) for step in (-1, 1)]
    others = {word for group in _GROUPS if value in group for word in group} - {value}
    return sorted(others) or [value + "1"]

"""Finds where two records of a run part: receipts, vector folders or JSON outputs."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

from fixtensor.fixedpoint.errors import InvalidValueError, located
from fixtensor.fixedpoint.scalar import class_of
from fixtensor.receipts import differences
from fixtensor.receipts.folder_diff import in_folders
from fixtensor.receipts.receipt import Receipt
from fixtensor.receipts.settings import Settings
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.hashing.digest import digest
from fixtensor.vectors.checking.verification import check_folder
from fixtensor.vectors.folder.encoding import decode_named, sha256_member
from fixtensor.vectors.folder.json_lines import read_json
from fixtensor.vectors.folder.reader import VectorFolder
from fixtensor.vectors.releases import with_releases

Source: TypeAlias = Receipt | str | os.PathLike[str]


class _Outputs(NamedTuple):
    """What `fixtensor run` writes as JSON."""

    values: dict[str, Value]
    digest: str


def diff(first: Source, second: Source) -> list[str]:
    """Say in what two runs differ, down to the first node if both have nodes' hashes.

    The list is empty if they agree. Signatures are not compared.

    Args:
        first: A receipt or its file, a vector folder, or the JSON outputs of `fixtensor run`.
        second: Another of the same kind. A receipt may also meet the folder of one of its nodes.

    Example:
        >>> import numpy as np
        >>> from fixtensor import Session, receipts
        >>> feed = {"image": np.load("samples.npy")}
        >>> _, ours = receipts.run(Session("model.onnx", "FP16x16"), feed, nodes=True)
        >>> _, theirs = receipts.run(Session("model.onnx", "FP16x16", "floor"), feed, nodes=True)
        >>> receipts.diff(ours, ours)
        []
        >>> receipts.diff(ours, theirs)
        ['the rounding differs: half_even and floor', "node 'conv' (Conv) is the first to ..."]
    """
    match _opened(first), _opened(second):
        case Receipt() as a, Receipt() as b:
            found = differences.in_receipts(a, b) + differences.advice_on_nodes(a, b)
            return with_releases(found, a.release, b.release)
        case VectorFolder() as a, VectorFolder() as b:
            return with_releases(in_folders(a, b), a.manifest.release, b.manifest.release)
        case (Receipt() as a, VectorFolder() as b) | (VectorFolder() as b, Receipt() as a):
            return with_releases(list(_at_cut(a, b)), a.release, b.manifest.release)
        case _Outputs() as a, _Outputs() as b:
            return differences.first_in("output", a.values, b.values) or list(_in_digests(a, b))
    raise InvalidValueError("compare two receipts, two vector folders or two JSON outputs")


def _opened(source: Source) -> Receipt | VectorFolder | _Outputs:
    if isinstance(source, Receipt):
        return Receipt(source.document)  # which its owner may have changed
    if (path := Path(source)).is_dir():
        return VectorFolder(path)
    document = read_json(path)
    with located(str(path)):
        if isinstance(document, dict) and document.keys() == {"outputs", "digest"}:
            return _Outputs(decode_named(document, "outputs"), sha256_member(document, "digest"))
        return Receipt(document)


def _in_digests(a: _Outputs, b: _Outputs) -> Iterator[str]:
    yield from differences.unequal("digest", a.digest, b.digest)
    for side, outputs in (("first", a), ("second", b)):
        if digest(outputs.values) != outputs.digest:
            yield f"the digest in the {side} is not that of its outputs"


def _at_cut(receipt: Receipt, folder: VectorFolder) -> Iterator[str]:
    if receipt.nodes is None:
        raise InvalidValueError(
            "the receipt has no node hashes; ask its maker for them, who writes them with "
            "`fixtensor verify RECEIPT --model MODEL --fast --save-nodes FILE`"
        )
    stored = folder.manifest
    if stored.node is None or (cut := check_folder(folder)) is None:
        raise InvalidValueError(
            f"{folder.path} holds no single node; cut one out with `fixtensor vectors --node`"
        )
    # All else that the formats say of this node is in its hashes.
    formats = replace(receipt.formats, base=class_of(stored.dtype))
    settings = Settings(formats, stored.arithmetic, receipt.patterns)
    yield from differences.in_settings(receipt, settings)
    binds_types = receipt.version > 1
    cut = cut if binds_types else cut.in_version_1()
    if (node := next((node for node in receipt.nodes if node.name == cut.name), None)) is None:
        yield f"the receipt has no {cut}"
    elif difference := differences.in_hashes_of_node(node, cut, binds_types):
        yield f"in the receipt, {cut} {difference}"

"""The inputs of which a receipt holds the hashes."""

from collections.abc import Sequence
from typing import Any

from fixtensor.cli.readers import TableStyle, read_inputs
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.receipts.receipt import Receipt
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.sessions import Session


def read_receipted_inputs(
    files: Sequence[str], session: Session, style: TableStyle, receipt: Receipt
) -> dict[str, Any] | None:
    if not files:
        return None
    if not receipt.generated:
        return read_inputs(files, session, style)
    if not (declared := Decoder(session).other_inputs):
        raise InvalidValueError("a generation's receipt holds its prompt; leave out the input")
    return read_inputs(files, session, style, declared)

"""Reads the one sample that a circuit takes, from files that may hold many."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import click

from fixtensor.cli.readers import TableStyle, read_inputs
from fixtensor.fixedpoint.errors import InvalidValueError, counted
from fixtensor.proofs.circuits.description import Description, Signal
from fixtensor.proofs.proving.inputs import input_session
from fixtensor.runtime.batching.splitting import Batches

sample_option = click.option(
    "--sample",
    type=click.IntRange(min=0),
    metavar="N",
    help="Which sample to take, counted from 0 as `run` does, if INPUT holds several.",
)


def read_sample(
    files: Sequence[str],
    signals: Sequence[Signal],
    description: Description,
    style: TableStyle,
    sample: int | None,
) -> Mapping[str, Any]:
    session = input_session(description, signals)
    feed = read_inputs(files, session, style)
    samples = Batches(session, feed, next((x.shape[0] for x in signals if x.shape), None))
    if (len(samples) > 1 and sample is None) or (sample or 0) >= len(samples):
        raise InvalidValueError(
            f"the input holds {counted(len(samples), 'sample')}, and the circuit takes one; choose "
            f"it with --sample, from 0 to {len(samples) - 1}"
        )
    return next(islice(samples, sample, None))

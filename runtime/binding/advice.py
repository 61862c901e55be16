"""What to tell a user whose model needs more range or finer fractions than its formats have.

No format is named. One that holds the value at fault may still lose others, and as the `dtype` it
would replace every node's own.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import FixtensorError, replace_remedy
from fixtensor.runtime.formats import AUTO, Formats, named_formats


def format_advice(formats: Formats) -> str:
    if named_formats(AUTO, current_arithmetic()):  # another tool's arithmetic, with one format
        return "`fixtensor inspect --tolerance` finds a format that will do"
    if formats.is_uniform:
        # A recorded function brings its own, so there may be none to leave out.
        return (
            "find a dtype with `fixtensor inspect --tolerance`; or if you gave one, leave the "
            "format out"
        )
    return (
        "fit the formats to these inputs with `fixtensor inspect --save-formats FILE.json`, "
        "and give that file as the dtype"
    )


@contextmanager
def advised_on(formats: Formats) -> Iterator[None]:
    """Give that advice with any overflow raised within."""
    try:
        yield
    except FixtensorError as error:
        replace_remedy(error, format_advice(formats))
        raise

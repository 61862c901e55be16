"""The result of an inspection, and its forms as JSON and as a page."""

import json
import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from fixtensor.fixedpoint.public import public
from fixtensor.runtime.report.measurements import FormatReport, Measurements


@public("fixtensor.results")
@dataclass(frozen=True, repr=False)
class Report(Measurements):
    """What `inspect` returns."""

    def to_json(self) -> str:
        """The whole report as JSON, in which an infinite error is the string "inf".

        >>> import numpy as np, fixtensor as ft
        >>> import json
        >>> report = ft.inspect("model.onnx", {"image": np.load("samples.npy")}, compare=[])
        >>> json.loads(report.to_json())["samples"]
        20
        """
        best = self.recommended
        document = {
            "samples": self.samples,
            "arithmetic": asdict(self.arithmetic),
            "tolerance": self.tolerance,
            "recommended": best and {"dtype": best.dtype, "fuse": best.fuse},
            "fitted": self.fitted and _summarised(self.fitted),
            "sources": self.sources and asdict(self.sources),
            "float_spread": self.float_spread,
            "formats": list(map(_summarised, self.formats)),
        }
        return json.dumps(_finite(document), allow_nan=False)

    def to_html(self, title: str = "model") -> str:
        """The report as one page that needs no other file.

        Args:
            title: What the page calls the model.

        >>> import numpy as np, fixtensor as ft
        >>> report = ft.inspect("model.onnx", {"image": np.load("samples.npy")}, compare=[])
        >>> "digits" in report.to_html("digits")
        True
        """
        from fixtensor.runtime.report.page import page  # imports matplotlib

        return page(self, title)

    def __repr__(self) -> str:
        return f"<Report on {self.samples} samples in {self.main.dtype}>"


def _summarised(run: FormatReport) -> dict[str, Any]:
    return {
        "dtype": run.dtype,
        "error": run.error,
        "top1": run.top1,
        "bits_left": run.bits_left,
        "first_jump": run.first_jump and run.first_jump.name,
        "overflows": list(dict.fromkeys(node.name for node in run.overflows)),
        **asdict(replace(run, formats=None)),
        "formats": run.formats and run.formats.to_dict(),
    }


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return "inf" if value == math.inf else value

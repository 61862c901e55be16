"""A report as one HTML page, with no script and nothing to fetch."""

from importlib.resources import files

from fixtensor.fixedpoint.errors import UnsupportedError
from fixtensor.runtime.report import wording
from fixtensor.runtime.report.measurements import Measurements, all_runs
from fixtensor.runtime.report.trial import JUMP

try:
    import jinja2

    from fixtensor.runtime.report.plots import plots
except ImportError as error:
    raise UnsupportedError(
        "an HTML report needs jinja2 and matplotlib; install fixtensor[report]"
    ) from error


def page(report: Measurements, title: str) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        title=title,
        report=report,
        runs=all_runs(report),
        wording=wording,
        jump=JUMP,
        plots=plots(report),
    )

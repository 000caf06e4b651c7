"""Gathers the page's tables and charts, and fills in the template."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from jaxsep.evaluation.fingerprints import versions
from jaxsep.evaluation.report import charts
from jaxsep.evaluation.report.examples import Example
from jaxsep.evaluation.report.media import RANGE_DB
from jaxsep.evaluation.results import ENOUGH_FILES, Results, count, files_with_scores
from jaxsep.evaluation.settings import Evaluation
from jaxsep.evaluation.statistics import centre, interval
from jaxsep.evaluation.systems import System
from jaxsep.evaluation.tables import breakdowns, show
from jaxsep.evaluation.tasks import Metric
from jaxsep.runtime.storage import replacing


class Cell(NamedTuple):
    value: str
    interval: str = ""
    mark: str = ""
    """Its class in the page: best, better, worse or none."""


def write_report(
    path: Path, results: Results, settings: Evaluation, systems: Sequence[System], examples: list[Example]
) -> None:
    plan, numbers = results.plan, range(len(systems))
    scored = [metric for metric in plan.metrics if not np.isnan(results.select(metric)).all()]
    render(
        Path(__file__).with_name("page.html"),
        path,
        results=results,
        plan=plan,
        settings=settings,
        systems=systems,
        versions=versions(),
        count=count,
        range_db=RANGE_DB,
        most_dots=charts.MOST_DOTS,
        counts=list(results.cells().values()),
        overall=[_column(results, metric, intervals=True) for metric in plan.metrics],
        differences=[[_differences(results, metric, base) for metric in plan.metrics] for base in numbers],
        distributions=[chart for metric in scored if (chart := charts.distribution(results, metric))],
        curves=[charts.curves(results, metric) for metric in scored if len(plan.snrs) > 1],
        breakdowns={
            axis: {
                metric: {title: _column(results, metric, **{axis: level}) for title, level in levels.items()}
                for metric in scored
            }
            for axis, levels in breakdowns(results).items()
        },
        examples=examples,
    )


def render(template: Path, path: Path, /, **values: Any) -> None:
    """Fills in a template, which may import parts.html from this folder."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template(template.name).render(values)
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def _column(results: Results, metric: Metric, intervals: bool = False, **where: Any) -> list[Cell]:
    """A cell for each system, with the best of those other than the input marked."""
    centres = results.centres(metric, **where)
    rivals = [value for value in centres[1:] if not np.isnan(value)]
    best = show(metric, (min if metric.lower_is_better else max)(rivals)) if len(rivals) > 1 else None
    return [
        Cell(
            show(metric, value),
            _range(metric, *interval(values, metric.median)) if intervals else "",
            "best" * (system > 0 and show(metric, value) == best),
        )
        for system, (value, values) in enumerate(zip(centres, results.select(metric, **where), strict=True))
    ]


def _differences(results: Results, metric: Metric, baseline: int) -> list[Cell]:
    """Each system less the baseline, case by case, marked where the interval leaves out zero."""
    if baseline == 0 and not metric.suits_input:
        return [Cell(show(metric, None))] * len(results.systems)
    values, cells = results.select(metric), []
    for differences in values - values[baseline]:
        low, high = interval(differences, metric.median)
        above, below = ("worse", "better") if metric.lower_is_better else ("better", "worse")
        mark = above if low > 0 else below if high < 0 else ""
        scored = files_with_scores(differences)
        value = show(metric, centre(differences, metric.median), sign="+")
        cells.append(Cell(value, _range(metric, low, high), mark if scored >= ENOUGH_FILES else ""))
    return cells


def _range(metric: Metric, low: float, high: float) -> str:
    return "" if np.isnan(low) else f"{show(metric, low)} to {show(metric, high)}"

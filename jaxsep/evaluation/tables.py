"""Results as CSV, JSON, Markdown and LaTeX, and for the terminal."""

import csv
import io
import itertools
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jaxsep.evaluation.fingerprints import versions
from jaxsep.evaluation.folders import EVALUATION_FILES, keep_earlier_results
from jaxsep.evaluation.markup import Cell, TextTable, write_markup
from jaxsep.evaluation.results import Results
from jaxsep.runtime.storage import replacing
from jaxsep.tasks.scores import Metric


def write_tables(results: Results, out: Path) -> None:
    """Writes every table of the `results` into the folder `out`, after setting aside earlier ones that hold more."""
    plan, rows = results.plan, _score_rows(results)
    keep_earlier_results(out / "scores.csv", csv_text(rows), [*EVALUATION_FILES, "summary.md", "summary.tex"])
    ours = [path for path in out.glob("museval/*/test/**/*.json") if b'"jaxsep_version"' in path.read_bytes()]
    for stale in [out / "breakdown.csv", *ours]:  # they would blend with this run's
        stale.unlink(missing_ok=True)
    write_json(out / "summary.json", results.summary())
    write_csv(out / "scores.csv", rows)
    write_markup(out / "summary", summary_tables(results, lambda metric: metric.heading))
    if plan.conditions:
        write_csv(out / "breakdown.csv", _breakdown_rows(results))
    _write_museval(results, out / "museval")


def write_json(path: Path, content: object) -> None:
    """Replaces the file `path` by `content` as JSON, in one step."""
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(content, indent=2) + "\n")


def show(metric: Metric, value: float | None, sign: str = "") -> str:
    """A score as text, with the metric's decimals.

    Args:
        metric: What it measures.
        value: The score. None and NaN are missing.
        sign: "+" to show the sign of a positive value.

    Examples:
        >>> stoi = Metric("stoi", "STOI", "intelligibility", decimals=3)
        >>> show(stoi, 0.05, "+"), show(stoi, None)
        ('+0.050', '–')
    """
    return "–" if value is None or math.isnan(value) else f"{value:{sign}z.{metric.decimals}f}"


def terminal_text(results: Results) -> str:
    """The summary of the `results` as the command prints it."""
    return "\n\n".join(table.text() for table in summary_tables(results, lambda metric: metric.name))


def summary_tables(results: Results, heading: Callable[[Metric], str]) -> list[TextTable]:
    """Every metric by system, then the headline metric by stem and by each condition that has several levels.

    Args:
        results: The scores.
        heading: Gives the heading of a metric's column.
    """
    metrics, headline = results.plan.metrics, results.headline
    columns = [system_cells(results, metric) for metric in metrics]
    rows = [
        [system, *cells, str(counts["files"]), str(counts["missing"])]
        for (system, counts), *cells in zip(results.cells().items(), *columns, strict=True)
    ]
    tables = [TextTable(["", *map(heading, metrics), "files", "missing"], rows)]
    for axis, levels in breakdowns(results).items():
        rows = [[title, *system_cells(results, headline, **{axis: level})] for title, level in levels.items()]
        tables.append(TextTable([f"{heading(headline)} by {axis}", *results.systems], rows))
    return tables


def system_cells(results: Results, metric: Metric, **where: Any) -> list[Cell]:
    """A cell for each system. The best is marked, unless it has no rival but the input.

    Args:
        results: The scores.
        metric: The metric to show.
        **where: One `source`, or one level of any condition, to which to keep.
    """
    centres = results.centres(metric, **where)
    rivals = [value for value in centres[1:] if not math.isnan(value)]
    best = show(metric, (min if metric.lower_is_better else max)(rivals)) if len(rivals) > 1 else None
    texts = (show(metric, value) for value in centres)
    return [Cell(text, mark="best" * (system > 0 and text == best)) for system, text in enumerate(texts)]


def breakdowns(results: Results) -> dict[str, dict[str, Any]]:
    """The axes that have more than one level, with each level under its title."""
    plan = results.plan
    axes: dict[str, dict[str, Any]] = {"source": {x: x for x in plan.sources if not plan.task.permutation_invariant}}
    axes |= {each.name: {each.label(x): x for x in levels} for each, levels in reversed([*plan.conditions.items()])}
    return {axis: levels for axis, levels in axes.items() if len(levels) > 1}


def _score_rows(results: Results) -> list[dict[str, Any]]:
    plan, rows = results.plan, []
    lags = any(score.lag_ms for *_, score in results.rows())
    windowed = any(score.windows or "track_sdr" in score.values for *_, score in results.rows())
    for index, system, source, score in results.rows():
        row: dict[str, Any] = {"file": plan.cases[index].name, "system": system, "source": source}
        row |= {condition.name: level for condition, level in plan.levels(index).items()}
        row |= {metric.name: score.values[metric.name] for metric in plan.metrics}
        if windowed:
            sdr = score.windows.get("sdr", [])
            row |= {"windows": len(sdr), "dropped_windows": sum(map(math.isnan, sdr))}
        if any(metric.by_length for metric in plan.metrics):
            row["seconds"] = score.seconds
        if lags:
            row["lag_ms"] = score.lag_ms
        rows.append(row | {"note": "; ".join(results.notes(score))})
    return rows


def _breakdown_rows(results: Results) -> list[dict[str, Any]]:
    """Every level of each condition, and "all" of each. The columns noise and snr are there for any task."""
    names, rows = [condition.name for condition in results.plan.conditions], []
    for levels in itertools.product(*([None, *levels] for levels in results.plan.conditions.values())):
        where = {name: level for name, level in zip(names, levels, strict=True) if level is not None}
        columns = dict.fromkeys(["noise", "snr", *names], "all") | where
        rows += [{"system": system} | columns | cell for system, cell in results.cells(**where).items()]
    return rows


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    """Replaces the file `path` by the `csv_text` of `rows`, in one step."""
    with replacing(path) as temporary:
        temporary.write_text(csv_text(rows), "utf-8", newline="")


def csv_text(rows: list[dict[str, Any]]) -> str:
    """The `rows`, which share their keys, as CSV with a header.

    Examples:
        >>> csv_text([{"file": "=1+1", "sdr": 1 / 3}]).split()
        ['file,sdr', "'=1+1,0.333333"]
    """

    def cell(value: Any) -> Any:
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
            return f"'{value}"  # or a spreadsheet would run it as a formula
        return round(value, 6) if isinstance(value, float) else value

    writer = csv.writer(text := io.StringIO())
    writer.writerow(rows[0])
    writer.writerows(map(cell, row.values()) for row in rows)
    return text.getvalue().encode(errors="replace").decode()  # a file's name need not be valid text


def _write_museval(results: Results, folder: Path) -> None:
    """SYSTEM/test/TRACK.json, the layout that `museval.EvalStore.add_eval_dir` reads."""
    for case, by_system in zip(results.plan.cases, results.scores, strict=True):
        for system, scores in zip(results.systems, by_system, strict=True):
            targets = [{"name": stem, "frames": _frames(s.windows)} for stem, s in scores.items() if s.windows]
            if targets:
                path = folder / _folder_name(system) / "test" / f"{case.name}.json"
                write_json(path, {"targets": targets, "jaxsep_version": versions()["jaxsep"]})


def _frames(windows: dict[str, list[float]]) -> list[dict[str, Any]]:
    """As museval writes them: five decimals, and NaN for anything that is not finite."""
    return [
        {
            "time": float(second),
            "duration": 1.0,
            "metrics": {
                name.upper(): round(value, 5) if math.isfinite(value) else math.nan
                for name, value in zip(windows, values, strict=True)
            },
        }
        for second, values in enumerate(zip(*windows.values(), strict=True))
    ]


def _folder_name(label: str) -> str:
    """A label may be a path, and must still name exactly one folder of its own."""
    name = quote(label, safe=" =,+", errors="surrogateescape")
    return f"%2E{name[1:]}" if name.startswith(".") else name

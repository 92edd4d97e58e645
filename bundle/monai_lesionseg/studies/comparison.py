"""``compare``: models side by side on the same cases."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.files import PathLike, Paths, as_paths
from monai_lesionseg.io.tables import encode_table, read_table
from monai_lesionseg.measure.significance import anova, holm, paired_p, stars
from monai_lesionseg.reports.plots import sheet
from monai_lesionseg.reports.summary import printable
from monai_lesionseg.studies.outcome import Study, StudyFolder


@dataclass(frozen=True, eq=False)
class Run:
    """One output folder of ``evaluate``, with the rows of its cases by name."""

    folder: Path
    cases: dict[str, dict[str, str]]
    summary: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Run:
        rows = read_table(folder / "cases.csv", ["case", "patient", "status"])
        if failed := [row["case"] for row in rows if row["status"] != "ok"]:
            raise InputError(f"{folder}: the case {failed[0]} failed. Repair or remove it, and evaluate again.")
        with reading(folder / "summary.json", "the summary of an evaluation"):
            return cls(folder, {row["case"]: row for row in rows}, json.loads((folder / "summary.json").read_bytes()))

    def values(self, metric: str, cases: Sequence[str]) -> list[float]:
        with reading(self.folder / "cases.csv", f"a table with numbers under {metric!r}"):
            return [float(self.cases[case][metric.lower()] or "nan") for case in cases]


def compare(runs: Paths, output: PathLike, *, metric: str | None = None) -> Study:
    """Test each model against the first, as ``lesionseg compare`` does.

    Args:
        runs: for each model, an output folder of ``evaluate``, or a folder of several: its repeated runs.
        metric: a column of ``cases.csv``. The default is the Dice of the last region.
    """
    folder, models = StudyFolder(output, "comparison"), _read_models(as_paths(runs))
    first = next(iter(models.values()))[0]
    metric = metric or [name for name in first.summary if name.endswith("_pooled_dice")][-1].replace("_pooled", "")
    cases = _common_cases([run for repeats in models.values() for run in repeats], metric)
    values = {name: np.array([run.values(metric, cases) for run in repeats]) for name, repeats in models.items()}
    rows = [_row(name, repeats, metric, values[name].mean(axis=1).tolist()) for name, repeats in models.items()]

    # A patient's cases are not independent, so each patient counts once.
    owners = np.unique([first.cases[case]["patient"] for case in cases], return_inverse=True)[1]
    reference, *others = (np.bincount(owners, own.mean(axis=0)) / np.bincount(owners) for own in values.values())
    p_values = [p for own in others if (p := paired_p(own, reference)) is not None]
    for row, own, p, corrected in zip(rows[1:], others, p_values, holm(p_values), strict=False):
        row |= {"difference": float(np.mean(own - reference)), "p": p, "p_holm": corrected, "stars": stars(corrected)}

    notes = [
        f"{len(cases)} cases of {len(reference)} patients; paired t-tests over patients against {rows[0]['model']}."
    ]
    further = {}
    if test := anova([own.mean(axis=1) for own in values.values()]):
        further["anova.csv"] = encode_table([{"metric": metric, "F": test[0], "p": test[1]}])
        notes.append("One-way ANOVA over the repeated runs: F = {:.3g}, p = {:.3g}.".format(*test))
    return folder.write(Study(rows, notes), _plot(rows, list(values.values()), metric), further)


def _read_models(folders: Sequence[Path]) -> dict[str, list[Run]]:
    if len({folder.resolve() for folder in folders}) < max(2, len(folders)):
        raise InputError("Give two or more different output folders of evaluate.")
    names = [folder.resolve().name for folder in folders]
    models = {}
    for folder, name in zip(folders, names, strict=True):
        tables = list(folder.glob("cases.csv")) or sorted(folder.glob("*/cases.csv"))
        if not tables:
            raise InputError(f"{folder}: there is no cases.csv in it or in its subfolders. Run evaluate first.")
        models[name if names.count(name) == 1 else str(folder)] = [Run.read(table.parent) for table in tables]
    return models


def _common_cases(runs: Sequence[Run], metric: str) -> list[str]:
    """The cases that have a value in every run. Runs on different cases cannot be paired."""
    cases = list(runs[0].cases)
    for run in runs:
        if odd := set(cases) ^ set(run.cases):
            raise InputError(
                f"{run.folder}: only one of it and {runs[0].folder} has the case {min(odd)}. Use one split."
            )
    values = np.array([run.values(metric, cases) for run in runs])
    if not (known := [case for case, own in zip(cases, values.T, strict=True) if np.isfinite(own).all()]):
        raise InputError(f"{runs[0].folder}: no case has a value for {metric} in every run.")
    return known


def _row(name: str, repeats: Sequence[Run], metric: str, means: Sequence[float]) -> dict[str, Any]:
    row = {"model": name, "runs": len(means), metric: fmean(means), "sd_of_runs": stdev(means) if means[1:] else None}
    for key in repeats[0].summary:
        if key != metric and key.endswith(("_miou", "_recall", "_precision")):
            own = [run.summary.get(key) for run in repeats]
            row[key] = None if None in own else fmean(own)  # type: ignore[arg-type]
    return row | {key: repeats[0].summary.get("cost", {}).get(key) for key in ("parameters", "gmacs")}


def _plot(rows: Sequence[dict[str, Any]], values: Sequence[np.ndarray], metric: str) -> bytes:
    names = [f"{printable(row['model'])} {row.get('stars', '')}".strip() for row in rows]
    with sheet(2, 2, (5.4, 3.6)) as drawing:
        by_case, by_run, by_parameters, by_gmacs = drawing.axes
        for axes, over, title in ((by_case, 0, "Cases, averaged over runs"), (by_run, 1, "Runs, averaged over cases")):
            axes.boxplot([own.mean(axis=over) for own in values], tick_labels=names, orientation="horizontal")
            axes.set(xlabel=metric, title=title, ylim=(len(rows) + 0.5, 0.5))
        for place, own in enumerate(values, start=1):
            by_run.plot(own.mean(axis=1), [place] * len(own), "o", color=f"C{place - 1}", markersize=4)
        for axes, key, unit, title in (
            (by_parameters, "parameters", 1e6, "Million parameters"),
            (by_gmacs, "gmacs", 1, "GMACs"),
        ):
            for index, row in enumerate(rows):
                if row[key]:
                    style = {"fmt": "os"[index // 7 % 2], "color": f"C{index}", "label": names[index]}
                    axes.errorbar(row[key] / unit, row[metric], row["sd_of_runs"], **style)
            axes.set(xlabel=title, ylabel=metric, xlim=(0, None))
        if any(row["gmacs"] for row in rows):
            by_gmacs.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return drawing.png

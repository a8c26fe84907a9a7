"""Describing a model's outputs: their range, and the largest class scores with their names."""

import ast
import io
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hal.base import ArgumentError, Array, DType, is_float
from hal.cli.output import finite
from hal.core import Layout, Shape
from hal.files.reading import reading
from hal.symbolic.integers import as_integer

DEFAULT_TOP = 5

# A bracket alone proves nothing, since a line may be a label such as [PAD] or {.
_BEGINS_A_LIST_OR_OBJECT = r"""\s*(\[\s*["'\[{]|\{\s*(["']|\d+\s*:))"""
_PREAMBLE = r"(\s*(```|//|#).*\n)*(\s*\w+\s*=)?"  # A fence, comments or an assignment.


def _are_scores(shape: Shape, dtype: DType) -> bool:
    """Whether one sample's output is taken for a score of each class: (C,), or (C, 1, 1)."""
    return is_float(dtype) and shape[:1] == (math.prod(shape),)


@dataclass(frozen=True)
class Ranking:
    """What `--top` and `--labels` ask for."""

    count: int
    labels: Sequence[str]
    is_asked_for: bool

    @classmethod
    def of(cls, top: int | None, labels: Path | None) -> "Ranking":
        return cls(
            DEFAULT_TOP if top is None else as_integer(top, "--top", minimum=1),
            _read_labels(labels) if labels else [],
            is_asked_for=top is not None or labels is not None,
        )

    def check(self, samples: Iterable[Array | Layout]) -> None:
        """Raise if what was asked for applies to none of one sample's outputs."""
        classes = [one.shape[0] for one in samples if _are_scores(one.shape, one.dtype)]
        if self.is_asked_for and not classes:
            raise ArgumentError(
                "--top and --labels are for class scores, but no output is a row of floats"
            )
        if self.labels and len(self.labels) not in classes:
            raise ArgumentError(
                f"--labels has {len(self.labels)} names, but the model scores "
                f"{' or '.join(map(str, classes))} classes; it needs a name for each, in order"
            )

    def summaries(self, outputs: Mapping[str, Array], *, batched: bool) -> list[dict[str, Any]]:
        """Each output's range and largest scores. If `batched`, each sample has its own scores."""
        summaries = []
        for name, y in outputs.items():
            summary: dict[str, Any] = {"name": name, "dtype": str(y.dtype), "shape": y.shape}
            if y.size:
                with np.errstate(all="ignore"):
                    figures = {"min": y.min(), "mean": y.mean(dtype=float), "max": y.max()}
                summary |= {key: finite(figure) for key, figure in figures.items()}
            if _are_scores(y.shape[batched:], y.dtype):
                summary["top"] = list(map(self._top, y)) if batched else self._top(y)
            summaries.append(summary)
        return summaries

    def _top(self, scores: Array) -> list[dict[str, Any]]:
        scores = scores.ravel()
        is_labelled = len(self.labels) == len(scores)
        return [
            {"index": int(index), "value": finite(scores[index])}
            | ({"label": self.labels[index]} if is_labelled else {})
            for index in np.argsort(-scores, kind="stable")[: self.count]
        ]


def number_text(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def top_text(top: Iterable[Mapping[str, Any]]) -> str:
    def name(one: Mapping[str, Any]) -> str:
        return f"{one['index']} {one.get('label', '')}".rstrip()

    return ", ".join(f"{name(one)} ({number_text(one['value'])})" for one in top)


def _read_labels(path: Path) -> list[str]:
    """Class names, from a file with a line for each, or from JSON or a Python literal like it."""
    with reading(path) as file, io.TextIOWrapper(file, "utf-8-sig") as decoded:
        try:
            text = decoded.read().rstrip()
        except UnicodeDecodeError as error:
            raise ValueError(f"save it as UTF-8 ({error})") from error
        if not text or not (labels := _labels(text)):
            raise ValueError("it is empty")
        return labels


def _labels(text: str) -> list[str]:
    match _parsed(text):
        case list(entries):
            return list(map(_label, entries))
        case {"id2label": dict(entries)} | dict(entries):
            return list(map(_label, _by_index(entries)))
    return [line.strip() for line in text.split("\n")]


def _parsed(text: str) -> object:
    """The JSON or Python literal in a text, or None for plain lines."""
    if not text.lstrip().startswith(("[", "{")):
        if re.match(_PREAMBLE + _BEGINS_A_LIST_OR_OBJECT, text):
            raise ValueError("it has text around its JSON; leave only the list or the object")
        return None
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        with suppress(SyntaxError, TypeError, ValueError):
            if isinstance(literal := ast.literal_eval(text.lstrip()), list | dict):
                return literal
        if re.match(_BEGINS_A_LIST_OR_OBJECT, text):
            raise ValueError(f"it begins as JSON, but is not valid ({error})") from error
        return None


def _by_index(entries: dict[object, object]) -> list[object]:
    is_by_name = all(isinstance(value, int) for value in entries.values())
    pairs = ((value, key) if is_by_name else (key, value) for key, value in entries.items())
    labels = {str(index): label for index, label in pairs}
    indices = list(map(str, range(len(entries))))
    if missing := [index for index in indices if index not in labels]:
        raise ValueError(
            f"it has no label for class {missing[0]}; a JSON object must pair each index from 0 "
            f'with a name, or hold such an object under "id2label"'
        )
    return [labels[index] for index in indices]


def _label(entry: object) -> str:
    parts = entry if isinstance(entry, list | tuple) else [entry]
    if not all(isinstance(part, str | int | float) for part in parts):
        raise ValueError(f"a label in JSON is a name or a list of names, not {entry!r:.60}")
    return " ".join(map(str, parts))

"""Describing a model's outputs: their range, and the largest of their class scores."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hal.base import ArgumentError, Array, DType, is_float
from hal.cli.labels import read_labels
from hal.cli.output import finite
from hal.core import Layout, Shape
from hal.symbolic.integers import as_integer

DEFAULT_TOP = 5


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
            read_labels(labels) if labels else [],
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

"""Where the results for a folder's images go, each as it comes."""

import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from hal.base import ArgumentError
from hal.batch.folder import Result
from hal.batch.stamps import Resumption
from hal.cli.output import JSON_VERSION
from hal.cli.result_lines import writing_lines
from hal.cli.summaries import Ranking, number_text, top_text
from hal.files.writing import check_destinations, make_folder, with_ending, write_arrays, writing
from hal.terminal.status import working
from hal.terminal.text import plain, say


@contextmanager
def writing_results(
    output: Path | None,
    files: Sequence[str],
    ranking: Ranking,
    resumption: Resumption | None,
    *,
    as_json: bool,
    sources: list[Path | None],
) -> Iterator[Callable[[Result], None]]:
    """A function that writes one result. No earlier result is touched before the first.

    On entry, `resumption` learns which images need none.
    """
    if output is None:
        line = _json_line if as_json else _text_line
        yield lambda result: print(line(result, ranking), flush=True)
    elif output.suffix.lower() == ".jsonl":
        check_destinations([output], sources=sources)
        with writing_lines(output, files, resumption) as write:
            yield lambda result: write(result.file, f"{_json_line(result, ranking)}\n".encode())
    else:
        with writing(output):
            is_file = (output.suffix or output.exists()) and not output.is_dir()
        if is_file:
            raise ArgumentError(
                f"for a folder of images, --output is a .jsonl file or a folder, not {output}"
            )
        if ranking.is_asked_for:
            raise ArgumentError("a folder of results holds whole arrays; --top needs a .jsonl file")
        with working(f"Checking {output}"):
            paths = {file: with_ending(output / file, ".npz") for file in files}
            due = _not_kept(paths, resumption, output) if resumption else paths.values()
            check_destinations(due, sources=sources, parents=True)
        yield lambda result: _save(result, paths[result.file])


def _not_kept(paths: dict[str, Path], resumption: Resumption, folder: Path) -> list[Path]:
    """The .npz files to write again. Each has its stamp as its zip comment."""
    for file, path in paths.items():
        with suppress(OSError, zipfile.BadZipFile):  # The file is incomplete.
            if path.is_file():
                with zipfile.ZipFile(path) as archive:
                    resumption.keeps(file, archive.comment.decode(errors="replace"))
    resumption.check(folder)
    return [path for file, path in paths.items() if file not in resumption.kept]


def _save(result: Result, path: Path) -> None:
    make_folder(path.parent)
    write_arrays(path, result.outputs, comment=result.stamp)
    if path.name != f"{Path(result.file).name}.npz":
        say(f"the result for {result.file} is in {path}, since a name cannot be longer")


def _json_line(result: Result, ranking: Ranking) -> str:
    outputs = ranking.summaries(result.outputs, batched=False)
    for summary, array in zip(outputs, result.outputs.values(), strict=True):
        if not (ranking.is_asked_for and "top" in summary):
            summary["values"] = np.ma.masked_invalid(array).tolist()  # What is masked is None.
    record = {"file": result.file, "device": result.device, "outputs": outputs}
    return json.dumps({"version": JSON_VERSION, **record, "stamp": result.stamp})


def _text_line(result: Result, ranking: Ranking) -> str:
    def text(one: dict[str, Any]) -> str:
        if "top" in one:
            return top_text(one["top"])
        return f"{one['shape']} from {number_text(one.get('min'))} to {number_text(one.get('max'))}"

    summaries = ranking.summaries(result.outputs, batched=False)
    cells = [result.file, *(f"{one['name']}: {text(one)}" for one in summaries)]
    return "\t".join(map(plain, cells))

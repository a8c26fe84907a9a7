"""Downloading a model from the Hugging Face hub, into the cache of the hub's own library."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hal.base import FileError, UnsupportedError, needing
from hal.onnx.file import ModelFile

_ADDRESS = re.compile(r"hf://([^/@]+/[^/@]+)(?:@(refs/pr/\d+|[^/]+))?/(.+)")


def download(address: str) -> Path:
    """The file at an address, with its external weights beside it."""
    if not (parts := _ADDRESS.fullmatch(address)):
        raise FileError(f"{address} is not of the form hf://owner/name[@revision]/path.onnx")
    if (file := PurePosixPath(parts[3])).suffix.lower() == ".hal":
        raise UnsupportedError(f"{address} is machine code, which is never loaded from the hub")
    path = _download(parts[1], parts[2], file)
    commit = path.parents[len(file.parts) - 1].name  # A branch may move between two downloads.
    for location in ModelFile.read(path).external_files():
        _download(parts[1], commit, file.parent / location)
    return path


def _download(repository: str, revision: str | None, file: PurePosixPath) -> Path:
    with needing("hub"):
        from huggingface_hub import hf_hub_download, list_repo_files
    try:
        return Path(hf_hub_download(repository, str(file), revision=revision))
    except Exception as error:  # Those of the library's HTTP client have no built-in base.
        with suppress(Exception):
            names = list_repo_files(repository, revision=revision)
            repository += f", whose ONNX files are {[x for x in names if x.endswith('.onnx')]}"
        raise FileError(f"cannot download {file} from {repository}: {error}") from error

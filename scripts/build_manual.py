"""MkDocs hooks, which add to the site what lies outside docs/.

The manual links to other files of the repository by relative paths, which work on a Git host. For
the site, each linked file or folder becomes a page, and the link is pointed there. The API
reference has a page for each public module, with exactly the names that tests/api.txt lists.
"""

import json
import posixpath
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
DOCS, API = ROOT / "docs", ROOT / "tests/api.txt"
RENAMED = {ROOT / "README.md": "index.md", ROOT / "CHANGELOG.md": "changelog.md"}
MODULES = [
    "hal",
    "hal.array",
    "hal.array.linalg",
    "hal.ops",
    "hal.ort",
    "hal.onnx_backend",
    "hal.backend",
]
# Blocks of code come first, so that nothing inside one is taken for a link.
CODE_OR_LINK = re.compile(r"^(`{3,}).*?^\1$|(?<=\]\()(?P<path>[\w./-]+)(?=[#)])", re.S | re.M)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {f"api/{module}.md": api_page(module) for module in MODULES}
    pending = [*RENAMED, *DOCS.glob("*.md")]
    while pending:
        if (uri := uri_of(path := pending.pop())) not in pages:
            pages[uri], linked = relinked(markdown_of(path), path)
            pending += linked
    for uri, text in pages.items():
        if written := files.get_file_from_path(uri):
            files.remove(written)
        files.append(File.generated(config, uri, content=text))
    return files


def uri_of(path: Path) -> str:
    """Where a file or a folder of the repository lies in the site."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return RENAMED.get(path) or f"repository/{path.relative_to(ROOT).as_posix()}.md"


def markdown_of(path: Path) -> str:
    """A page as it is, a folder as a list of links, and any other file as a block of code."""
    if path.suffix == ".md":
        return path.read_text("utf-8")
    title = f"---\nsearch:\n  exclude: true\n---\n\n# `{path.relative_to(ROOT).as_posix()}`\n\n"
    if path.is_dir():
        names = sorted(one.name for one in path.iterdir() if is_source(one))
        return title + "".join(f"- [`{name}`]({name})\n" for name in names)
    return f"{title}````{path.suffix[1:] or 'text'}\n{path.read_text('utf-8')}````\n"


def is_source(path: Path) -> bool:
    """Whether a folder's page lists this, which leaves out what running or building leaves."""
    if path.is_dir():
        return not re.fullmatch(r"\..*|__pycache__|build|dist", path.name)
    return path.suffix in {".c", ".cu", ".h", ".java", ".py", ".toml"}


def relinked(text: str, path: Path) -> tuple[str, list[Path]]:
    """The page of `path` with the site's links, and what it links to outside docs/."""
    folder, linked = path if path.is_dir() else path.parent, []

    def replace(match: re.Match[str]) -> str:
        if not match["path"] or not (target := (folder / match["path"]).resolve()).exists():
            return match[0]  # MkDocs reports a broken link.
        if not target.is_relative_to(DOCS):
            linked.append(target)
        return posixpath.relpath(uri_of(target), posixpath.dirname(uri_of(path)) or ".")

    return CODE_OR_LINK.sub(replace, text), linked


def public_names() -> dict[str, str]:
    """Each dotted name in tests/api.txt, with its parameters in brackets if it is called."""
    found = re.findall(r"^(hal\.[\w.]+)(\(.*\))?(?: abstract)?$", API.read_text("utf-8"), re.M)
    return {name: parameters for name, parameters in found if name not in MODULES}


def api_page(module: str) -> str:
    """An instruction to mkdocstrings for each public name, with a class's public members."""
    public, members = public_names(), defaultdict(list)
    for path in sorted(public, key=str.lower):
        owner, _, name = path.rpartition(".")
        members[owner].append(name)
    page = f"# {module}\n"
    for path in (f"{module}.{name}" for name in members[module]):
        # A class without listed parameters comes from hal's functions, and is never constructed.
        options = {"members": members[path], "merge_init_into_class": bool(public[path])}
        page += f"\n::: {path}\n    options: {json.dumps(options)}\n"
    return page


class AsListed(griffe.Extension):
    """Corrects what griffe gets wrong by reading the source without running it.

    griffe misses a function or a class that a factory makes, such as `hal.array.sin`, and an
    attribute that is assigned in a tuple. It also takes hal's own cached properties for methods.
    """

    def on_package(self, *, pkg: griffe.Module, **unused: Any) -> None:
        public = public_names()
        classes = {path.rpartition(".")[0] for path in public}
        for path, parameters in public.items():
            *owners, name = path.split(".")[1:]
            owner = pkg[owners] if owners else pkg
            try:
                found = owner[name].final_target if owner[name].is_alias else owner[name]
            except (KeyError, griffe.AliasResolutionError):
                owner.set_member(name, found := griffe.Attribute(name))
            if path in classes and found.is_attribute:
                owner.set_member(name, griffe.Class(name, docstring=found.docstring))
            elif parameters and found.is_attribute and not found.annotation:
                stub = griffe.visit("stub", API, f"def {name}{parameters}: ...")
                owner.set_member(name, stub[name])
            elif not parameters and found.is_function:
                owner.set_member(name, griffe.Attribute(name, docstring=found.docstring))

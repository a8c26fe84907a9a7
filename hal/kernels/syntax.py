"""Finding calls, assignments and functions in C. It knows tokens and brackets, and no types."""

import re
from collections.abc import Container, Iterator

_TOKEN = re.compile(
    r"""((?:\s|\\\n|//.*|/\*[\s\S]*?\*/)*)
    ("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\.?\d(?:[eEpP][+-]|[\w.])*|\w+
    |<<=?|>>=?|\+\+|--|->|&&|\|\||[-+*/%&|^<>=!]=|.|\Z)""",
    re.VERBOSE,
)
_OPENING, _CLOSING = {"(", "[", "{"}, {")", "]", "}", ""}
ASSIGNMENTS = {"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="}
STEPS = {"++", "--"}


class Code:
    """Its tokens are known by their positions. Beyond either end they are empty."""

    def __init__(self, text: str) -> None:
        self.gaps, self.words = map(tuple, zip(*_TOKEN.findall(text), strict=True))
        self.directives: set[int] = set()
        """The tokens in the preprocessor's lines."""
        for k, (gap, word) in enumerate(zip(self.gaps, self.words, strict=True)):
            if word == "#" or (k - 1 in self.directives and not re.search(r"(?<!\\)\n", gap)):
                self.directives.add(k)

    def __getitem__(self, k: int) -> str:
        return self.words[k] if 0 <= k < len(self.words) else ""

    def line(self, k: int) -> int:
        return 1 + sum(gap.count("\n") for gap in self.gaps[: k + 1])

    def calls(self, names: Container[str]) -> Iterator[int]:
        for k, word in enumerate(self.words):
            if word in names and self[k + 1] == "(" and self[k - 1] not in (".", "->"):
                yield k

    def after(self, k: int) -> int:
        """The token that follows this one, or the bracket that this one opens."""
        return (self.find(k + 1, ()) if self[k] in _OPENING else k) + 1

    def find(self, k: int, ends: Container[str]) -> int:
        """The next of `ends` outside inner brackets, or else the bracket that closes around `k`."""
        while self[k] not in ends and self[k] not in _CLOSING:
            k = self.after(k)
        return k

    def arguments(self, call: int) -> list[tuple[str, ...]]:
        found, start = [], call + 2
        while self[start] not in _CLOSING:
            end = self.find(start, {","})
            found.append(self.words[start:end])
            start = end + (self[end] == ",")
        return found

    def expression_end(self, k: int) -> int:
        end = self.find(k, {",", ";", ":", "?"})
        if self[end] == "?":
            end = self.expression_end(self.find(end + 1, {":"}) + 1)
        others = (x for x in range(k, end) if x not in self.directives or self[x] == "#")
        return next(others, end) if k in self.directives else end

    def statement_end(self, k: int) -> int:
        if k in self.directives:
            return self.statement_end(k + 1)
        if self[k] in ("if", "for", "while", "switch"):
            end = self.statement_end(self.after(k + 1))
            return self.statement_end(end + 1) if (self[k], self[end]) == ("if", "else") else end
        last = self.statement_end(k + 1) if self[k] == "do" else k
        return self.after(self.find(last, {";", "{"}))

    def declared(self, span: range) -> Iterator[str]:
        """The variables of the declarations that start in it."""
        for k in span:
            if k in self.directives:
                continue
            is_block = self[k - 1] == "{" and self[k - 2] != "="
            follows = self[k - 1] in (";", "}") or k - 1 in self.directives
            is_first = is_block or follows or self[k - 2] == "for"
            is_type = self[k].isidentifier() and self[k] not in ("else", "do")
            if is_first and is_type and (self[k + 1].isidentifier() or self[k + 1] == "*"):
                end = k - 1
                while end < k or self[end] == ",":
                    yield self[self.find(end + 1, {"=", "[", ",", ";"}) - 1]
                    end = self.find(end + 1, {",", ";"})

    def functions(self) -> Iterator[tuple[int, int]]:
        """For each definition, where it starts and where its name is."""
        k = start = 0
        while self[k]:
            following = self.after(k)
            if k in self.directives or self[k] in (";", "{"):
                start = following
            elif self[k] == "(" and self[following] == "{":
                yield start, k - 1
            k = following


class Edits:
    def __init__(self, code: Code) -> None:
        self._gaps, self.words = code.gaps, list(code.words)
        self.closers = [""] * len(code.words)
        """What goes before a token and its gap, to end the expression before it."""

    def __str__(self) -> str:
        return "".join(map("".join, zip(self.closers, self._gaps, self.words, strict=True)))

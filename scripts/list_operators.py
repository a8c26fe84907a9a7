"""Rewrite the table at the end of docs/operators.md from the registry."""

from collections import defaultdict
from pathlib import Path

import onnx

import hal
from hal.importer.checking import OLDEST_OPSET

PAGE = Path(__file__).parents[1] / "docs/operators.md"
HEADING = "| Operator | From opset | Note |\n|---|---|---|\n"


def table() -> str:
    rules = hal.device("reference").registry.onnx_rules
    notes = {"Constant": "Dense tensors and numbers."}
    notes |= {rule.op_type: rule.lower.__doc__ or "" for rule in rules.values()}
    versions = defaultdict(set)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            versions[schema.name].add(max(schema.since_version, OLDEST_OPSET))
    rows = (f"| `{name}` | {min(versions[name])} | {notes[name]} |\n" for name in sorted(notes))
    return HEADING + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(HEADING)[0] + table(), "utf-8")

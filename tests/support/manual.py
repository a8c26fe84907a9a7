import re
import sys
from importlib.metadata import EntryPoint, distribution
from pathlib import Path
from types import ModuleType

import hal
from hal.plugin import selection
from hal.plugin.loading import Plugins

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def snippets(language):
    """By page, for those that have any."""
    blocks = {page.name: BLOCK.findall(page.read_text()) for page in PAGES}
    chosen = {
        name: [text for kind, text in found if kind == language] for name, found in blocks.items()
    }
    return {name: texts for name, texts in chosen.items() if texts}


def install_tutorial(monkeypatch, addition=""):
    """The device of the tutorial's very text, on a machine with no other stranger's plugin."""
    monkeypatch.setitem(sys.modules, "tutorial", module := ModuleType("tutorial"))
    exec(snippets("py")["plugins.md"][0] + addition, vars(module))
    ours = distribution("compute-hal").entry_points.select(group="hal")
    machine = selection.Machine(Plugins([*ours, EntryPoint("tutorial", "tutorial", "hal")]))
    monkeypatch.setattr(selection, "machine", lambda: machine)
    return hal.device("minimal")

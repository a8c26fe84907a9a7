import re
from pathlib import Path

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

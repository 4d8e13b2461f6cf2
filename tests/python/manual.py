"""Finds the examples in the README and the manual."""

import re
import textwrap
from dataclasses import dataclass

from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_FENCED = r"^```(?P<language>\w*)\n(?P<fenced>(?s:.*?))^```$"
_INDENTED = r"(?<=\n\n)(?P<indented>(?: {4}.*\n)+)"


@dataclass
class Block:
    page: str
    text: str


def blocks(language):
    """An indented block counts as "sh"."""
    for page in PAGES:
        for match in re.finditer(f"{_FENCED}|{_INDENTED}", page.read_text(), re.MULTILINE):
            found = "sh" if match["indented"] else match["language"]
            if found == language:
                yield Block(page.name, match["fenced"] or textwrap.dedent(match["indented"]))

"""The generated sections of the docs. Each section's marker comment names the command that prints its results."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
SECTION_PATTERN = re.compile(r"<!-- (?P<name>[\w-]+): (?P<command>.*?) -->\n(?P<results>.*?)<!-- end -->", re.DOTALL)


@dataclass(frozen=True)
class Section:
    page: Path
    name: str
    command: str
    results: str

    def write_results(self, results: str) -> None:
        """Replace the text between this section's markers with `results`."""
        text = self.page.read_text(encoding="utf-8")
        match = next(match for match in SECTION_PATTERN.finditer(text) if match["name"] == self.name)
        start, end = match.span("results")
        self.page.write_text(f"{text[:start]}{results}\n{text[end:]}", encoding="utf-8")


def read_sections() -> Iterator[Section]:
    for page in (DOCS_DIRECTORY / "benchmarks.md", DOCS_DIRECTORY / "survey.md"):
        for match in SECTION_PATTERN.finditer(page.read_text(encoding="utf-8")):
            yield Section(page, **match.groupdict())

"""Print what pyproject.toml requires, one package a line: for an extra, or else to build."""

import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

CONFIGURATION = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
PROJECT = CONFIGURATION["project"]


def of_extra(extra: str) -> Iterator[str]:
    for requirement in PROJECT["optional-dependencies"][extra]:
        if nested := re.fullmatch(r"narrowcast\[(.*)\]", requirement):
            for name in nested[1].split(","):
                yield from of_extra(name)
        else:
            yield requirement


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(*PROJECT["dependencies"], *of_extra(sys.argv[1]), sep="\n")
    else:
        print(*CONFIGURATION["build-system"]["requires"], "cmake>=3.25", "ninja", sep="\n")

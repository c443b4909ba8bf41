"""Run clang-tidy on every C++ source, or on those in the given folders, as the build compiles them.

The sources of a unity unit are checked together, so that their headers are parsed once. They are
joined into one file rather than included, as several checks look only at the main file.
"""

import argparse
import bisect
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
GCC_ONLY = re.compile(r"-fvect-cost-model|-fsched|-fpch|-Wno-(restrict|maybe-uninit)|-Winvalid-pch")


@dataclass(frozen=True)
class Unit:
    sources: list[Path]
    flags: list[str]


def includes_of(path: Path) -> list[str]:
    return re.findall(r'^#include ["<](.*)[">]', path.read_text(), re.MULTILINE)


def clang_flags(command: str) -> Iterator[str]:
    words = iter(shlex.split(command)[1:])
    for word in words:
        if word in ("-o", "-c"):
            next(words)
        elif (
            word == "-include"
        ):  # clang cannot read GCC's precompiled header, so it gets its parts.
            yield from (f"-include{name}" for name in includes_of(Path(next(words))))
        elif not GCC_ONLY.match(word):
            yield word


def units() -> list[Unit]:
    listed = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.cc"]
    ours = {ROOT / name for name in subprocess.check_output(listed, cwd=ROOT, text=True).split()}
    ours = set(filter(Path.exists, ours))
    found = []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        names = includes_of(file) if file.parent.name == "Unity" else [str(file)]
        sources = [path for name in names if (path := (ROOT / name).resolve()) in ours]
        if sources:
            found.append(Unit(sources, list(clang_flags(entry["command"]))))
    if unbuilt := ours.difference(*(unit.sources for unit in found)):
        sys.exit(f"The build lacks {min(unbuilt)}. Run scripts/setup test first.")
    return found


def findings(unit: Unit, toolchain: list[str]) -> str:
    texts = [source.read_text() for source in unit.sources]
    joined = BUILD / "tidy" / unit.sources[0].relative_to(ROOT)
    joined.parent.mkdir(parents=True, exist_ok=True)
    joined.write_text("".join(texts))
    command = [f"{BUILD}/clang/bin/clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy"]
    flags = [*unit.flags, *toolchain, f"-iquote{unit.sources[0].parent}"]
    result = subprocess.run(
        [*command, str(joined), "--", *flags], capture_output=True, text=True, cwd=BUILD
    )
    starts = list(itertools.accumulate((text.count("\n") for text in texts), initial=0))

    def in_source(place: re.Match[str]) -> str:
        index = min(bisect.bisect_left(starts, int(place[1])), len(texts)) - 1
        return f"{unit.sources[index]}:{int(place[1]) - starts[index]}"

    report = re.sub(rf"{re.escape(str(joined))}:(\d+)", in_source, result.stdout + result.stderr)
    return (report or f"clang-tidy failed on {joined}\n") if result.returncode else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT])
    paths = [path.resolve() for path in parser.parse_args().paths]
    chosen = [u for u in units() if any(s.is_relative_to(p) for s in u.sources for p in paths)]
    if not chosen:
        parser.error("there is no C++ source there")
    chosen.sort(key=lambda unit: -sum(source.stat().st_size for source in unit.sources))

    # The build is GCC's, so clang gets its headers. One instruction set stands for all.
    libgcc = Path(subprocess.check_output(["g++", "-print-libgcc-file-name"], text=True))
    toolchain = [f"--gcc-install-dir={libgcc.parent}", "--sysroot=/"]
    toolchain += ["-Wno-deprecated-declarations", "-DHWY_COMPILE_ONLY_STATIC"]
    failed = False
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for report in filter(None, pool.map(lambda unit: findings(unit, toolchain), chosen)):
            print(report, end="", flush=True)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

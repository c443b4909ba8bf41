"""What drafts and the screened head each add to a converted language model's plain step."""

import argparse
import statistics
import time
from pathlib import Path

import narrowcast

ROOT = Path(__file__).parent.parent
SETTINGS = {
    "plain": {"drafts": False, "screen": False},
    "screen": {"drafts": False, "screen": True},
    "screen and drafts": {"drafts": True, "screen": True},
}
PASSAGE = " ".join((ROOT / "examples/sentences.txt").read_text().splitlines()[:12])
CODE = (ROOT / "scripts/requirements.py").read_text()
TASKS = {
    "free writing": "Write a story about a lighthouse keeper.",
    "correcting a text": f"Copy this text, and correct any spelling mistakes:\n\n{PASSAGE}",
    "editing code": f"Rename of_extra to for_extra in this file:\n\n```python\n{CODE}```",
}


def speed(generator: narrowcast.Generator, prompt: str, tokens: int) -> tuple[float, float]:
    """Tokens a second after the first, and tokens a step."""
    text = generator.chat(prompt, max_tokens=tokens)
    next(text)
    start, before = time.perf_counter(), text.counts["tokens"]
    for _ in text:
        pass
    counts = text.counts
    rate = (counts["tokens"] - before) / (time.perf_counter() - start)
    return rate, counts["tokens"] / counts["steps"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a converted model that has a chat template")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--tokens", type=int, default=128)
    options = parser.parse_args()
    print("| Task | Threads |", " | ".join(SETTINGS), "| Tokens a step |")
    for threads in options.threads:
        generators = [
            narrowcast.Generator(options.folder, threads=threads, **settings)
            for settings in SETTINGS.values()
        ]
        for task, prompt in TASKS.items():
            rounds = [[speed(g, prompt, options.tokens) for g in generators] for _ in range(5)]
            rates = (statistics.median(r for r, _ in runs) for runs in zip(*rounds, strict=True))
            cells = " | ".join(f"{rate:.0f}" for rate in rates)
            print(f"| {task} | {threads} | {cells} | {rounds[0][-1][1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()

"""docs/operators.md is generated, and must not fall behind."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_page_is_current():
    page = subprocess.check_output([sys.executable, ROOT / "scripts/operators_page.py"], text=True)
    advice = "run: python scripts/operators_page.py > docs/operators.md"
    assert (ROOT / "docs/operators.md").read_text() == page, advice

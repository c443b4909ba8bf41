"""Install conda-forge packages into a folder, with their licences under licenses/."""

import argparse
import asyncio
import json
import os
import shutil
from pathlib import Path

from rattler import (
    BuildString,
    GenericVirtualPackage,
    PackageName,
    Platform,
    Version,
    install,
    solve,
)


async def fetch(folder: Path, specs: list[str], platform: Platform) -> None:
    # Debian 12's C library, which is the oldest that narrowcast supports.
    system = {"__glibc": "2.36", "__linux": "6.1", "__unix": "0"}
    provided = [
        GenericVirtualPackage(PackageName(n), Version(v), BuildString("0"))
        for n, v in system.items()
    ]
    platforms = [platform, Platform("noarch")]
    records = await solve(["conda-forge"], specs, platforms=platforms, virtual_packages=provided)
    await install(records, target_prefix=folder, platform=platform, show_progress=False)
    for path in folder.glob("conda-meta/*.json"):
        record = json.loads(path.read_bytes())
        licences = Path(record["extracted_package_dir"], "info", "licenses")
        if licences.is_dir():
            shutil.copytree(licences, folder / "licenses" / record["name"], dirs_exist_ok=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--platform", type=Platform, default=Platform.current())
    args = parser.parse_args()
    asyncio.run(fetch(args.folder, args.specs, args.platform))
    # rattler's worker threads can abort an interpreter that is shutting down around them.
    os._exit(0)

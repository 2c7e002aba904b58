"""A script that installs Python from conda-forge: `conda_python.py VERSION FOLDER` fills FOLDER/prefix.

It is a process of its own because rattler's threads can be neither interrupted nor unloaded.
"""

import asyncio
import shutil
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(version: str, folder: Path) -> None:
    downloads = folder / "downloads"
    # Not the free-threaded build, which is slower on one thread.
    specs = [f"python {version}.* *_cp{version.replace('.', '')}", "pip"]
    gateway = Gateway(cache_dir=downloads / "index")
    records = await solve(["conda-forge"], specs, gateway=gateway, virtual_packages=VirtualPackage.detect())
    await install(records, folder / "prefix", cache_dir=downloads / "packages", show_progress=False)
    shutil.rmtree(downloads)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], Path(sys.argv[2])))

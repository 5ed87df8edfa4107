"""Runs each tutorial's code as written, in an empty folder. `--figures` renews its pictures."""

import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TUTORIALS = Path(__file__).parent.parent / "docs" / "tutorials"


def run(page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)
        for picture in re.findall(r"!\[.*?\]\((.*?)\)", text):
            shutil.copy(
                Path(folder, picture),
                TUTORIALS if "--figures" in sys.argv else Path(folder, "seen"),
            )


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, sorted(TUTORIALS.glob("*.md"))))

"""For MkDocs: adds the README, the changelog and the examples, and lists every public name."""

import inspect
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

import lvfit

ROOT = Path(__file__).parent.parent


def on_files(files: Any, config: Any) -> None:
    outside = [ROOT / "CHANGELOG.md", *ROOT.glob("examples/*.*")]
    pages = {str(path.relative_to(ROOT)): path for path in outside} | {
        "index.md": ROOT / "README.md"
    }
    for name, path in pages.items():
        files.append(File.generated(config, name, abs_src_path=str(path)))


def _entries(module: Any) -> str:
    found = {name: getattr(module, name) for name in sorted(module.__all__, key=str.casefold)}
    if bare := [name for name, one in found.items() if callable(one) and not one.__doc__]:
        raise ValueError(f"these public names have no docstring: {', '.join(bare)}")
    inner = [_entries(one) for one in found.values() if inspect.ismodule(one)]
    lines = [f"::: {module.__name__}.{n}" for n, one in found.items() if not inspect.ismodule(one)]
    return "\n\n".join([f"## `{module.__name__}`", *lines, *inner])


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri == "api.md":
        return markdown.replace("<!-- entries -->", _entries(lvfit))
    if page.file.src_uri == "index.md":
        return markdown.replace("](docs/", "](")
    return markdown if "/" in page.file.src_uri else markdown.replace("](../", "](")

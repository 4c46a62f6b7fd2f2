"""Imports run one way, in the order of the table in docs/architecture.md."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MANUAL = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
TABLE = MANUAL.partition("## Layers")[2].partition("\n## ")[0]
RANK = {
    name: rank
    for rank, modules in enumerate(re.findall(r"^\| (`.*?) \|", TABLE, re.MULTILINE))
    for name in re.findall(r"`(\w+)", modules)
}
MODULES = [p for p in (ROOT / "bregcore").iterdir() if re.match(r"_?[a-z]+(\.py)?$", p.name)]


@pytest.mark.parametrize("module", MODULES, ids=lambda path: path.name)
def test_a_module_imports_only_from_those_above_it(module):
    files = module.rglob("*.p[yx]*") if module.is_dir() else [module]
    source = "\n".join(file.read_text(encoding="utf-8") for file in files if file.suffix != ".pyc")
    imported = set(re.findall(r"^ *(?:from|import) bregcore\.(\w+)", source, re.MULTILINE))
    assert {name for name in imported - {module.stem} if RANK[name] >= RANK[module.stem]} == set()

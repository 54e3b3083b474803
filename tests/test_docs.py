import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL)
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
PAGES |= {
    path.name: [
        "".join(cell["source"]) for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"
    ]
    for path in ROOT.glob("notebooks/*.ipynb")
}


@pytest.mark.parametrize("page", sorted(name for name, blocks in PAGES.items() if blocks))
def test_a_pages_code_runs_and_its_assertions_hold(page, shapes, tmp_path, monkeypatch):
    (tmp_path / "data" / "ModelNet10").mkdir(parents=True)
    for name in ("chair", "table"):
        (tmp_path / "data" / "ModelNet10" / name).symlink_to(shapes / name)
    monkeypatch.chdir(tmp_path)
    code = "\n".join(PAGES[page])
    assert "assert" in code
    exec(compile(code, page, "exec"), {"__name__": "__main__"})


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"

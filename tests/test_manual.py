import re

import numpy as np
import pytest

import jobs

PAGES = sorted([*jobs.ROOT.glob("*.md"), *jobs.ROOT.glob("docs/*.md")])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.slow
def test_the_readmes_script_gives_numpys_value(tmp_path):
    (code,) = re.findall(r"(?s)```python\n(.*?)```", (jobs.ROOT / "README.md").read_text())
    (tmp_path / "script.py").write_text(
        code + "from common import report; report(mean=float(u.mean()))"
    )
    u = np.zeros((2048, 2048), np.float32)
    for _ in range(500):
        u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] + 1) / 4
    for report in jobs.job([tmp_path / "script.py"]).succeeded(2):
        assert report["mean"] == pytest.approx(u.mean(dtype=float), rel=1e-5)

"""Runs the examples in the README and the manual."""

import importlib.util
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support import run_script
from trtmend.engine import backends
from trtmend_models.cases import REAL_MODELS, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- needs: (\w+) -->\n)?```(console|python|yaml)\n(.*?)```", re.DOTALL)


def examples():
    for page in PAGES:
        for number, (needs, language, text) in enumerate(BLOCK.findall(page.read_text(encoding="utf-8"))):
            is_model = (ROOT / "models" / "real" / f"{needs}.json").exists()
            absent = needs and not (
                (REAL_MODELS / f"{needs}.onnx").exists() if is_model else importlib.util.find_spec(needs)
            )
            marks = [pytest.mark.skipif(bool(absent), reason=f"needs {needs}"), *[pytest.mark.real_models] * is_model]
            yield pytest.param(language, text, id=f"{page.stem}-{number}", marks=marks)


@pytest.mark.parametrize(("language", "text"), list(examples()))
def test_example_runs(language, text, cli):
    for folder in ("models", "build"):
        Path(folder).symlink_to(ROOT / folder)
    if language == "python":
        run = subprocess.run([sys.executable, "-c", text], capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
    elif language == "yaml":
        Path("reports").mkdir()
        words = re.search(r"trtmend (compare.*?)\n +- ", text, re.DOTALL)[1].split()
        assert cli(*words).code == (4 if backends.why_cannot_run(backends.choose("auto")) else 0)
        assert Path("reports/summary.md").exists()
    else:
        commands = re.findall(r"^\$ trtmend (.*?)(?:# exit (\d))?$", text.replace("\\\n", ""), re.MULTILINE)
        assert commands
        for command, code in commands:
            outcome = cli(*shlex.split(command))
            assert outcome.code == int(code or 0), outcome


def test_the_rule_tables_are_current():
    done = run_script("rule_table", "--check")
    assert done.returncode == 0, done.stderr


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
            headings = re.findall(
                r"^#+ (.*)", (page.parent / file if file else page).read_text(encoding="utf-8"), re.MULTILINE
            )
            assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings], (page, anchor)

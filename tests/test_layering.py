"""A package imports only from those below it, and no module lies on a cycle. Late and typing-only imports count."""

import ast
import graphlib
import re
import sys
from pathlib import Path

import trtmend
import trtmend_models
import trtmend_plugins
from trtmend_models.cases import ROOT

LAYERS = [
    "__main__ cli testing polygraphy __init__ api",
    "report",
    "pipeline",
    "verify",
    "engine",
    "rules",
    "rewriting",  # not `rewrite`, which would hide the verb
    "legality",
    "targets",
    "analysis",
    "model",
    "options results errors version",
]
DEPTH = {f"trtmend.{name}": depth for depth, names in enumerate(LAYERS) for name in names.split()}
LOADERS = {"runpy", "spec_from_file_location", "SourceFileLoader"}


def imports_in(package):
    return imports_under(Path(package.__file__).parent)


def imports_under(root):
    paths = {".".join(path.relative_to(root.parent).with_suffix("").parts): path for path in root.rglob("*.py")}

    def module_of(*names):
        return next((found for name in names for found in (name, f"{name}.__init__") if found in paths), names[-1])

    def imported(path):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (module_of(alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from (module_of(f"{node.module}.{alias.name}", node.module) for alias in node.names)

    return {name: set(imported(path)) for name, path in paths.items()}


def depth_of(module):
    return DEPTH[".".join(module.split(".")[:2])]


def test_packages_import_only_downwards():
    edges = [(a, b) for a, others in imports_in(trtmend).items() for b in others if b.startswith("trtmend.")]
    assert len(edges) > 100
    assert [(a, b) for a, b in edges if depth_of(b) < depth_of(a)] == []


def test_no_module_lies_on_a_cycle():
    modules = imports_in(trtmend) | imports_in(trtmend_plugins) | imports_in(trtmend_models)
    assert set(graphlib.TopologicalSorter(modules).static_order()) >= modules.keys()


def test_the_plugins_import_nothing_of_the_converter():
    assert not [name for names in imports_in(trtmend_plugins).values() for name in names if name.startswith("trtmend.")]


def test_the_wheel_imports_nothing_of_the_test_models():
    modules = imports_in(trtmend) | imports_in(trtmend_plugins)
    assert not [name for names in modules.values() for name in names if name.startswith("trtmend_models")]


def test_no_test_imports_a_script():
    barred = {"scripts", *(path.stem for path in (ROOT / "scripts").iterdir())}
    assert "gpu_report" in barred
    modules = imports_under(ROOT / "tests") | imports_in(trtmend_models)
    assert [(a, b) for a, others in modules.items() for b in others if b.partition(".")[0] in barred] == []


def test_no_test_loads_a_script_by_its_path():
    """Only `support.run_script` knows the folder, and it starts a process."""
    assert ROOT / "scripts" not in [Path(entry).resolve() for entry in sys.path]
    sources = {path: path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("*.py")}
    del sources[Path(__file__).resolve()]
    assert [path.name for path, text in sources.items() if re.search(r"""["'/]scripts/?["']""", text)] == ["support.py"]
    assert [path.name for path, text in sources.items() if any(loader in text for loader in LOADERS)] == []


def test_only_targets_and_drivers_ask_which_product_it_is():
    root = Path(trtmend.__file__).parent
    asking = re.compile(
        r"""\b(RTX|TENSORRT|PRODUCTS|\w*(Standard|Rtx)Driver)\b(?![-" ])|(==|!=|\bin) [(\[]?["'](rtx|tensorrt)"""
        r"|(backend|target)\.(name|product|title|label)\b *([<>]|==|!=|in\b|is\b|\.startswith)"
    )
    places = [
        f"{path.relative_to(root)}: {found[0]}"
        for path in root.rglob("*.py")
        if path.parent.name not in ("targets", "drivers")
        for statement in [ast.unparse(_without_prose(ast.parse(path.read_text(encoding="utf-8"))))]
        for found in asking.finditer(statement)
    ]
    assert places == [], "\n".join(places)


def _without_prose(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value:
            node.value = ""
    return tree

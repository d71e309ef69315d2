"""The README and the pages in docs/: their examples run, their links resolve, and the API's list is complete."""

import ast
import functools
import importlib
import importlib.util
import itertools
import re
from pathlib import Path
from urllib.parse import unquote

import pytest
import torch
from docs_context import given_names, write_data

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
PEERS = {"accelerate", "albumentations", "fastreid", "lightning", "pytorch_metric_learning"}
TRAINERS = {"ultralytics", "yolov5"}


def name_of(page):
    return page.name


def examples(page):
    """Their line numbers are the page's, so a traceback points into it."""
    text = page.read_text("utf-8")
    blocks = (block for block in FENCE.finditer(text) if block[1] == "python")
    return [ast.increment_lineno(ast.parse(block[2]), text.count("\n", 0, block.start(2))) for block in blocks]


def nodes(tree, *kinds):
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


def obstacle(tree):
    modules = [alias.name for node in nodes(tree, ast.Import) for alias in node.names]
    packages = {name.partition(".")[0] for name in modules + [node.module for node in nodes(tree, ast.ImportFrom)]}
    if packages & TRAINERS:
        return "it would download weights or train for hours; `make trainers` runs a short form"
    if absent := [name for name in packages & PEERS if not importlib.util.find_spec(name)]:
        return f"needs {absent[0]}"
    if re.search(r"cuda|nccl", ast.unparse(tree)) and not torch.cuda.is_available():
        return "needs a GPU"
    return None


def with_short_loops(tree):
    """Some loaders are endless."""
    for loop in nodes(tree, ast.For):
        loop.iter = ast.Call(ast.Name("_islice", ast.Load()), [loop.iter, ast.Constant(2)], [])
    return ast.fix_missing_locations(tree)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("docs"))


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=name_of)
def test_examples_run(page, data, monkeypatch, subtests):
    """A page's examples run in order, and share their names."""
    monkeypatch.chdir(data)
    names, withheld = given_names() | {"_islice": itertools.islice}, {}
    for tree in examples(page):
        with subtests.test(line=tree.body[0].lineno):
            used = {node.id for node in nodes(tree, ast.Name)}
            if reason := obstacle(tree) or next((withheld[name] for name in used & withheld.keys()), None):
                imported = {alias.asname or alias.name for alias in nodes(tree, ast.alias)}
                withheld |= dict.fromkeys(imported - names.keys(), reason)
                pytest.skip(reason)
            exec(compile(with_short_loops(tree), page, "exec"), names)


@functools.cache
def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text("utf-8")), re.M)
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{slug}-{count}" if (count := slugs[:i].count(slug)) else slug for i, slug in enumerate(slugs)}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_resolve(page):
    def resolves(link):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", page.read_text("utf-8")))
    links = re.findall(r'(?:\]\(|\b(?:src|href)=")([^)"\s]+)', prose)
    assert not [link for link in links if ":" not in link and not resolves(link)]


def public_modules():
    files = (file for file in sorted(ROOT.glob("fastdl/**/*.py")) if "\n__all__ = " in file.read_text("utf-8"))
    return [".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for file in files]


@pytest.mark.parametrize("module", public_modules())
def test_the_api_page_lists_every_public_name(module):
    sections = dict(
        re.findall(r"^#+ `([\w.]+)`$(.*?)(?=^#|\Z)", (ROOT / "docs/api.md").read_text("utf-8"), re.M | re.S)
    )
    public = set(importlib.import_module(module).__all__)
    assert not public - set(re.findall(r"`(\w+)", sections[module]))
    first_cells = " ".join(re.findall(r"^\| ([^|]*)", sections[module], re.M))
    assert not set(re.findall(r"`(\w+)", first_cells)) - public

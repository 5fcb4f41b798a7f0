import doctest
import importlib
import re
import runpy
import sys
import types
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("jaxtd/**/*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    text, module = page.read_text(encoding="utf-8"), types.ModuleType("page")
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "A block is indented or not closed."
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module)
    for block in blocks:
        # Blank lines in front make a traceback point at the page's own line.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, page, "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:)([\w./-]+)[#)]", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstring_examples_give_what_they_show(name):
    names = {"eqx": eqx, "jax": jax, "jnp": jnp, "np": np, "jaxtd": jaxtd}
    names |= {public: getattr(jaxtd, public) for public in jaxtd.__all__}
    module = importlib.import_module(name)
    failed, attempted = doctest.testmod(module, globs=names | vars(module), verbose=False)
    assert attempted
    assert not failed


def test_the_api_reference_is_current_and_every_public_name_has_a_docstring():
    script = runpy.run_path(str(ROOT / "docs/make_api.py"))
    assert [name for name, thing in script["public"]().items() if not thing.__doc__] == []
    current = script["PAGE"].read_text(encoding="utf-8") == script["page"]()
    assert current, "Run python docs/make_api.py."

"""Write api.md from the docstrings of the public names: `python docs/make_api.py`."""

import enum
import inspect
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxtd

PAGE = Path(__file__).with_name("api.md")
HEAD = "# API reference\n\nMade from the docstrings by `python docs/make_api.py`."
SECTIONS = {
    "processes": "Processes",
    "readers": "Reading files",
    "values": "Value functions",
    "dynamics": "Dynamics",
    "transforms": "Transformations",
    "simulation": "Simulation",
    "solvers": "Solvers",
    "sampling": "Sampled TD",
    "analysis": "Analysis",
    "theorems": "Theorems",
    "experiments": "Experiments",
    "problems": "Classic problems",
    "plots": "Plots",
}


def page() -> str:
    """The whole reference, as Markdown."""
    sections: dict[str, dict[str, Any]] = {title: {} for title in SECTIONS.values()}
    for name, thing in sorted(public().items()):
        sections[SECTIONS[thing.__module__.split(".")[1]]][name] = thing
    index, parts = ["| Topic | Names |", "|---|---|"], []
    for title, things in sections.items():
        links = (f"[`{name}`](#jaxtd{name.lower().replace('.', '')})" for name in things)
        index.append(f"| {title} | {', '.join(links)} |")
        parts.append(f"## {title}")
        for name, thing in things.items():
            parts += [f"### jaxtd.{name}", *_entry(name, thing)]
    return "\n\n".join([HEAD, "\n".join(index), *filter(None, parts)]) + "\n"


def public() -> dict[str, Any]:
    """Each public function and class, by its name under `jaxtd`."""
    things = {name: getattr(jaxtd, name) for name in dir(jaxtd)}
    things |= {f"plots.{name}": getattr(jaxtd.plots, name) for name in dir(jaxtd.plots)}
    things |= {f"problems.{name}": getattr(jaxtd.problems, name) for name in jaxtd.problems.__all__}
    return {name: thing for name, thing in things.items() if not inspect.ismodule(thing)}


def _entry(name: str, thing: Any) -> Iterator[str]:
    if isinstance(thing, enum.EnumType):
        yield ", ".join(f"`{member}`" for member in thing.__members__)
    elif not (inspect.isclass(thing) and issubclass(thing, Warning)):
        yield f"`{name}{_signature(thing)}`"
    yield _markdown(thing.__doc__)
    members: dict[str, Any] = {}
    for base in reversed(getattr(thing, "__mro__", ())):
        if base.__module__.startswith("jaxtd."):
            members |= {key: getattr(base, key) for key in vars(base) if _documented(base, key)}
    for key, member in members.items():
        call = "" if isinstance(member, property) else _signature(member)
        yield f"**`{name}.{key}{call}`**: {_markdown(member.__doc__)}"


def _documented(owner: type, key: str) -> bool:
    member = getattr(owner, key, None)
    function = member.fget if isinstance(member, property) else member
    kind = inspect.isfunction(function) or inspect.ismethod(function)
    own = kind and str(function.__module__).startswith("jaxtd.")
    return (key[0] != "_" or key == "__call__") and own and bool(member.__doc__)


def _signature(thing: Any) -> str:
    """Without annotations, whose text depends on the versions of the libraries."""
    built = inspect.isclass(thing) and not issubclass(thing, tuple)
    parameters = inspect.signature(thing.__init__ if built else thing).parameters.values()
    kept = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(kept))


def _markdown(docstring: str | None) -> str:
    """Sections such as `Args:` become lists, and examples become code."""
    parts = []
    for block in inspect.cleandoc(docstring or "").split("\n\n"):
        head, _, body = block.partition("\n")
        if ">>>" in block:
            lines = itertools.dropwhile(lambda line: ">>>" not in line, block.splitlines())
            block = "```pycon\n" + inspect.cleandoc("\n" + "\n".join(lines)) + "\n```"
        elif re.fullmatch(r"[A-Z]\w+:", head):
            items = re.sub(r"(?m)^ {4}(\w[\w, ]*):", r"- `\1`:", body)
            block = f"{head}\n\n" + re.sub(r"(?m)^ +", "  ", items)
        parts.append(block)
    return "\n\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

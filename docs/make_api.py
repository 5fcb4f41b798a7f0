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
    "rules": "Learning rules",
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
# The other members of these classes and their subclasses are hooks for simulation and sampling.
MEMBERS = {
    jaxtd.Flow: "field auxiliary_field flow weights value_error bellman_error "
    "projected_bellman_error with_h gradient skew energy residual remainder leading_remainder "
    "why_no_remainder checked_transform",
    jaxtd.Pointwise: "td_error gradient",
    jaxtd.Direction: "",
}
# These also show what a subclass gives or uses, or what only they do.
OWN_MEMBERS = {
    jaxtd.Flow: "__call__ parameter_count initial_auxiliary smoothness",
    jaxtd.Rule: "mean_signal sampled_update td_errors predecessors expected",
    jaxtd.TD: "require_accuracy",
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
    shown = _shown(thing)
    if shown is not None:
        members = {key: members[key] for key in shown if key in members}
    if shown is not None and thing is not jaxtd.Rule and issubclass(thing, jaxtd.Rule):
        members = members if thing is jaxtd.TD else {}
        yield "See [`Rule`](#jaxtdrule) for the members that every rule has."
    for key, member in members.items():
        call = "" if isinstance(member, property) else _signature(member)
        yield f"**`{name}.{key}{call}`**: {_markdown(member.__doc__)}"


def _shown(thing: object) -> list[str] | None:
    """The members to list, or None for all that have a docstring."""
    for base, names in MEMBERS.items():
        if isinstance(thing, type) and issubclass(thing, base):
            return f"{OWN_MEMBERS.get(thing, '')} {names}".split()
    return None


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

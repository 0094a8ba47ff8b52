"""Print docs/api.md, from the docstrings of the public names."""

import inspect
import re

import entrench

SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
INTRODUCTION = """# Python API

Made from the docstrings by `make docs`. Every name is reached as `entrench.NAME`. Bad input raises `InputError`.
[Parameters](parameters.md) lists the keys of a scenario."""


def public():
    """Return the public functions and classes, and the classes' own methods, by dotted name."""
    found = {}
    for name in sorted(entrench.__all__, key=str.lower):
        found[name] = thing = getattr(entrench, name)
        for part in vars(thing) if inspect.isclass(thing) else ():
            if not part.startswith("_") and inspect.isroutine(method := getattr(thing, part, None)):
                found[f"{name}.{part}"] = method
    return found


def parameters(thing):
    """Return what a caller passes. A class of data lists attributes instead, and an exception has only a message."""
    if (inspect.isclass(thing) and "__init__" not in vars(thing)) or hasattr(thing, "__dataclass_fields__"):
        return None
    return [each for each in inspect.signature(thing).parameters.values() if each.name != "self"]


def sections(thing):
    """Return a numpy-style docstring's opening text, and each section's (heading, description) items."""
    opening, *parts = SECTION.split(inspect.getdoc(thing) or "")
    items = {
        title: [
            (heading, " ".join(text.split())) for heading, text in re.findall(r"^(\S.*)((?:\n(?: .*|$))*)", body, re.M)
        ]
        for title, body in zip(parts[::2], parts[1::2], strict=True)
    }
    return opening.strip(), items


class Written(str):
    __repr__ = str.__str__


def call(name, given):
    """Return a signature without its types, and with no default that depends on where the package lies."""

    def plain(each):
        usual = isinstance(each.default, bool | int | float | str | tuple | None) or each.default is each.empty
        return each.replace(annotation=each.empty, default=each.default if usual else Written("..."))

    return f"{name}{inspect.Signature(list(map(plain, given)))}"


def entry(name, thing):
    opening, items = sections(thing)
    lines = [f"{'###' if '.' in name else '##'} {name}"]
    if (given := parameters(thing)) is not None:
        lines.append(f"`{call(name, given)}`")
    lines.append(opening)
    for title, listed in items.items():
        bullets = [f"- `{heading}`: {text}" if text else heading for heading, text in listed]
        lines += [f"**{title}**", "\n".join(bullets)]
    return "\n\n".join(filter(None, lines))


def page():
    things = public()
    names = [name for name in things if "." not in name]
    anchors = [name.lower() + "-1" * (name.lower() in map(str.lower, names[:at])) for at, name in enumerate(names)]
    contents = ", ".join(f"[{name}](#{anchor})" for name, anchor in zip(names, anchors, strict=True))
    return "\n\n".join([INTRODUCTION, contents, *(entry(name, thing) for name, thing in things.items())])


if __name__ == "__main__":
    print(page())

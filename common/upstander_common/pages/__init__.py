"""What every generated page shares. A page is one file that loads nothing, and can be printed."""

import jinja2


def templates(package: str) -> jinja2.Environment:
    """Those in `package`, which extend `base.html`. Every value that they are given stays text."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(p, ".") for p in (package, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": "{:,.0f}".format, "percent": "{:.1%}".format}
    environment.filters["counted"] = counted
    return environment


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"

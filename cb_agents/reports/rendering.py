"""Rendering of the Jinja2 templates. Autoescaping keeps users' text as text."""

import functools
import math

import jinja2

from cb_agents.reports import charts

SIGNIFICANT_DIGITS = 3


def format_number(value: float, sign: str = "") -> str:
    """Return `value` with three significant digits, in positional notation where that is short."""
    if not math.isfinite(value):
        return "unknown"
    if value == 0:
        return "0"
    exponent = math.floor(math.log10(abs(value)))
    if not -7 < exponent < 15:
        return f"{value:{sign}.{SIGNIFICANT_DIGITS}g}"
    decimals = max(SIGNIFICANT_DIGITS - 1 - exponent, 0)
    return f"{value:{sign},.{decimals}f}".replace("-", "−")


def format_signed(value: float) -> str:
    return format_number(value, "+")


def format_percent(share: float) -> str:
    needs_decimal = 0 < abs(share) < 0.095 or 0.995 < share < 1
    return f"{share:,.{int(needs_decimal)}%}".replace("-", "−")


@functools.cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cb_agents.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": format_number,
        "signed": format_signed,
        "percent": format_percent,
        "count": "{:,.0f}".format,
    }
    environment.globals["create_axis"] = charts.create_axis
    return environment


def render_page(template_name: str, **values: object) -> str:
    """Return the HTML of a template in `cb_agents/reports/templates`."""
    return _create_environment().get_template(template_name).render(values)

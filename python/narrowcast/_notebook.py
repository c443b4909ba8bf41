"""Results as HTML, for a notebook. Text from a model stays text."""

import html
from collections.abc import Iterable, Sequence


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def headline(error: float, budget: float, within_budget: bool) -> str:
    colour, verdict = ("#1a7f37", "within") if within_budget else ("#cf222e", "over")
    return (
        f"<p>The error is <b>{percent(error)}</b>,"
        f' <b style="color:{colour}">{verdict}</b> the budget of {percent(budget)}.</p>'
    )


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Nothing if there are no rows. Long ones scroll."""

    def line(tag: str, cells: Sequence[object]) -> str:
        # A notebook would read what lies between two dollar signs as a formula.
        texts = (html.escape(str(cell)).replace("$", "<span>$</span>") for cell in cells)
        return (
            "<tr>" + "".join(f'<{tag} style="text-align:left">{t}</{tag}>' for t in texts) + "</tr>"
        )

    body = "".join(line("td", row) for row in rows)
    frame = '<div style="max-height:24em;overflow:auto"><table>{}{}</table></div>'
    return body and frame.format(line("th", columns), body)

"""Escaping users' text for LaTeX and spreadsheets. Jinja escapes it for HTML."""

import re

import pandas as pd

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row these two would become arguments of the \\ before it.
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
    "–": "--",
    "“": "``",
    "”": "''",
    "±": r"$\pm$",
    "×": r"$\times$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "†": r"$\dagger$",
    "→": r"$\to$",
    "⊥": r"$\perp$",
    "Σ": r"$\Sigma$",
    "²": "$^2$",
}
_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega"
)
_LATEX |= {
    letter: f"$\\{name}$"
    for letter, name in zip("αβγδεζηθικλμνξπρστυφχψω", _GREEK.split(), strict=True)
}
_LATEX |= {digit: f"$_{number}$" for number, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")}


def latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)


def spreadsheet_csv(frame: pd.DataFrame) -> bytes:
    """Return the frame as CSV, with an apostrophe before any text that looks like a formula."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell

    text = {c: frame[c].map(inert) for c in frame if not pd.api.types.is_numeric_dtype(frame[c])}
    safe = frame.assign(**{str(name): column for name, column in text.items()})
    return safe.to_csv(index=False, lineterminator="\n").encode()

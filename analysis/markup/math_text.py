"""Mathematics in labels: a safe subset of TeX, and its conversion to HTML and plain text.

`mark_math` encloses each `$…$` formula of a label in two private-use characters. A marked label can then be
joined with any other text, whose dollar signs stay literal, and each renderer converts only the formulas.
"""

import html
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

_START, _END = "\ue000", "\ue001"
_MARKED_FORMULA = re.compile(f"({_START}[^{_START}{_END}]*{_END})")
_DELIMITED_FORMULA = re.compile(r"\\\$|\$((?:[^$\\]|\\.)*)\$|\$", re.DOTALL)
_TOKEN = re.compile(r"\\[a-zA-Z]+|\\.|.", re.DOTALL)
MAX_FORMULA_LENGTH = 200

GREEK_LETTERS = dict(
    zip(
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon "  # noqa: SIM905
        "phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega".split(),
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ",
        strict=True,
    )
)
_RELATIONS = {"=": "=", "<": "<", ">": ">", r"\le": "≤", r"\leq": "≤", r"\ge": "≥", r"\geq": "≥"}
_RELATIONS |= {r"\ne": "≠", r"\neq": "≠", r"\approx": "≈", r"\sim": "∼", r"\propto": "∝", r"\in": "∈"}
_RELATIONS |= {r"\to": "→", r"\rightarrow": "→", r"\leftarrow": "←", r"\ll": "≪", r"\gg": "≫"}
_SYMBOLS = {
    **{character: character for character in "0123456789+/()[].,:;!?|"},
    **{f"\\{name}": letter for name, letter in GREEK_LETTERS.items()},
    **{f"\\{name}": name for name in ("log", "ln", "exp", "max", "min", "arg", "cos", "sin")},
    **{f"\\{character}": character for character in "%{}_&#$ "},
    **{"-": "−", "*": "∗", "'": "′", r"\,": " ", r"\;": " ", r"\!": "", r"\|": "‖", r"\ell": "ℓ"},
    **{r"\varepsilon": "ε", r"\varphi": "φ", r"\vartheta": "ϑ", r"\infty": "∞", r"\partial": "∂"},
    **{r"\times": "×", r"\cdot": "·", r"\pm": "±", r"\circ": "∘", r"\star": "⋆", r"\dagger": "†"},
    **{r"\sum": "∑", r"\prod": "∏", r"\nabla": "∇", r"\top": "⊤", r"\dots": "…", r"\ldots": "…"},
    **{r"\uparrow": "↑", r"\downarrow": "↓", r"\cup": "∪", r"\cap": "∩", r"\emptyset": "∅"},
    **{r"\langle": "⟨", r"\rangle": "⟩", r"\mid": "|", r"\prime": "′"},
}
_ACCENTS = {r"\hat": "\u0302", r"\tilde": "\u0303", r"\bar": "\u0304", r"\dot": "\u0307", r"\vec": "\u20d7"}
_TEXT_COMMANDS = (r"\text", r"\textrm")
_FONT_COMMANDS = (r"\mathrm", r"\mathit", r"\mathbf", r"\mathcal")
# Equivalent TeX that Markdown does not read as a tag, link or table cell. A prime is itself a superscript.
_TEX_SUBSTITUTES = {"<": "< ", "]": "] ", "|": r"\vert ", r"\|": r"\Vert ", "*": r"\ast ", "'": "{}'{}"}
_SCRIPT_TAGS = {"_": "sub", "^": "sup"}


class MathError(ValueError):
    """A formula is malformed, or uses TeX outside the supported subset."""


@dataclass(frozen=True)
class _Formula:
    """Equivalent forms of a formula. `html` uses only tags that Plotly also renders."""

    tex: str = ""
    html: str = ""
    plain: str = ""

    def __add__(self, other: "_Formula") -> "_Formula":
        return _Formula(self.tex + other.tex, self.html + other.html, self.plain + other.plain)

    @property
    def operand(self) -> str:
        """`plain`, in parentheses unless it is one word or number."""
        return self.plain if re.fullmatch(r"[\w.]+|.", self.plain) else f"({self.plain})"


def mark_math(label: str) -> str:
    """Return `label` with its `$…$` formulas marked and `\\$` as a dollar sign, or raise MathError."""

    def mark_formula(match: re.Match[str]) -> str:
        if match[0] == r"\$":
            return "$"
        if match[1] is None:
            raise MathError(r"a $ is not closed; write \$ for a dollar sign")
        # Without spaces, a formula survives line wrapping. `~` is not in the subset, so it can stand in.
        source = " ".join(match[1].split())
        if "~" in source:
            raise MathError("~ is not supported in mathematics")
        _parse_formula(source)
        return _START + source.replace(" ", "~") + _END

    return _DELIMITED_FORMULA.sub(mark_formula, label)


def convert_to_plain(text: str) -> str:
    """Return `text` with its marked formulas in Unicode, such as `λ_u = 2`."""
    return _convert_text(text, str, lambda formula: formula.plain)


def convert_to_html(text: str, escape: Callable[[str], str] = html.escape) -> str:
    """Return `text` as HTML: marked formulas with italics and scripts, and the rest through `escape`."""
    return _convert_text(text, escape, lambda formula: formula.html)


def convert_to_tex(text: str, escape: Callable[[str], str]) -> str:
    """Return `text` with its marked formulas as `$…$`, and the rest through `escape`."""
    return _convert_text(text, escape, lambda formula: f"${formula.tex.strip()}$")


def _convert_text(text: str, escape: Callable[[str], str], select_form: Callable[[_Formula], str]) -> str:
    def convert_segment(index: int, segment: str) -> str:
        try:
            return (
                select_form(_parse_formula(segment[1:-1].replace("~", " "))) if index % 2 else escape(segment)
            )
        except MathError:  # the markers came from other text, such as a class name
            return escape(segment)

    return "".join(convert_segment(*item) for item in enumerate(_MARKED_FORMULA.split(text)))


@cache
def _parse_formula(source: str) -> _Formula:
    """Parse `source`. The TeX form is rebuilt from supported tokens, so nothing else can reach LaTeX."""
    if not source.strip() or len(source) > MAX_FORMULA_LENGTH:
        raise MathError(
            f"a formula must have 1 to {MAX_FORMULA_LENGTH} characters; got {len(source.strip())}"
        )
    tokens = _TOKEN.findall(source)[::-1]
    formula = _parse_sequence(tokens, is_italic=True)
    if tokens:
        raise MathError("a } has no {")
    return formula


def _parse_sequence(tokens: list[str], is_italic: bool) -> _Formula:
    """Consume `tokens`, a stack, up to a closing brace."""
    formula, scripts = _Formula(), set()
    while tokens and tokens[-1] != "}":
        if (token := tokens[-1]) == " ":
            tokens.pop()
        elif token in _SCRIPT_TAGS:
            if tokens.pop() in scripts:
                raise MathError(f"a second {token} needs braces")
            scripts.add(token)
            tag, script = _SCRIPT_TAGS[token], _parse_argument(tokens, is_italic)
            formula += _Formula(
                f"{token}{{{script.tex}}}", f"<{tag}>{script.html}</{tag}>", token + script.operand
            )
        else:
            scripts.clear()
            formula += _parse_atom(tokens, is_italic)
    return formula


def _parse_atom(tokens: list[str], is_italic: bool) -> _Formula:
    """Consume one symbol, braced group, or command with its arguments."""
    while tokens and tokens[-1] == " ":
        tokens.pop()
    if not tokens or tokens[-1] in ("}", *_SCRIPT_TAGS):
        raise MathError("a command, _ or ^ lacks its argument")
    token = tokens.pop()
    token = next((f"\\{name}" for name, letter in GREEK_LETTERS.items() if letter == token), token)
    if token == "{":
        group = _parse_sequence(tokens, is_italic)
        _consume_closing_brace(tokens)
        return replace(group, tex=f"{{{group.tex}}}")
    if token.isascii() and token.isalpha():
        return _Formula(token, f"<i>{token}</i>" if is_italic else token, token)
    if token in _SYMBOLS or token in _RELATIONS:
        plain = _SYMBOLS[token] if token in _SYMBOLS else f" {_RELATIONS[token]} "
        tex = _TEX_SUBSTITUTES.get(token, token + " " * token[-1].isalpha())
        return _Formula(tex, html.escape(plain).replace("%", "&#37;"), plain)
    if token in _TEXT_COMMANDS:
        return _parse_text(tokens, token)
    if token not in (*_FONT_COMMANDS, *_ACCENTS, r"\sqrt", r"\frac"):
        raise MathError(f"{token} is not supported in mathematics")
    return _parse_command(tokens, token, is_italic)


def _parse_argument(tokens: list[str], is_italic: bool) -> _Formula:
    """Consume one atom, and drop the braces of a group, which the caller adds."""
    is_group = next((token for token in reversed(tokens) if token != " "), "") == "{"
    atom = _parse_atom(tokens, is_italic)
    return replace(atom, tex=atom.tex[1:-1]) if is_group else atom


def _parse_command(tokens: list[str], command: str, is_italic: bool) -> _Formula:
    argument = _parse_argument(tokens, command == r"\mathit" if command in _FONT_COMMANDS else is_italic)
    tex = f"{command}{{{argument.tex}}}"
    if command in _ACCENTS:
        plain = unicodedata.normalize("NFC", argument.plain + _ACCENTS[command])
        return _Formula(tex, html.escape(plain).replace("%", "&#37;"), plain)
    if command == r"\sqrt":
        return _Formula(tex, f"√{_parenthesize_html(argument)}", f"√{argument.operand}")
    if command == r"\frac":
        divisor = _parse_argument(tokens, is_italic)
        return _Formula(
            f"{tex}{{{divisor.tex}}}",
            f"{_parenthesize_html(argument)}/{_parenthesize_html(divisor)}",
            f"{argument.operand}/{divisor.operand}",
        )
    tag = {r"\mathbf": "b", r"\mathcal": "i"}.get(command)
    return _Formula(tex, f"<{tag}>{argument.html}</{tag}>" if tag else argument.html, argument.plain)


def _parse_text(tokens: list[str], command: str) -> _Formula:
    if not tokens or tokens.pop() != "{":
        raise MathError(f"{command} needs its text in braces")
    text = ""
    while tokens and re.fullmatch(r"[a-zA-Z0-9 .,:+/()=-]", tokens[-1]):
        text += tokens.pop()
    if tokens and tokens[-1] != "}":
        raise MathError(f"{tokens[-1]} is not supported in {command}")
    _consume_closing_brace(tokens)
    return _Formula(rf"\textrm{{{text}}}", text, text)  # \text would need amsmath


def _consume_closing_brace(tokens: list[str]) -> None:
    if not tokens:
        raise MathError("a { is not closed")
    tokens.pop()


def _parenthesize_html(formula: _Formula) -> str:
    return formula.html if formula.operand == formula.plain else f"({formula.html})"

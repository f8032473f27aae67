import pytest

from analysis.markup.math_text import MathError, convert_to_html, convert_to_plain, convert_to_tex, mark_math


@pytest.mark.parametrize(
    ("label", "plain", "html", "tex"),
    [
        (r"$\lambda_u = 2$", "λ_u = 2", "λ<sub><i>u</i></sub> = 2", r"$\lambda _{u}=2$"),
        (r"<$10^{-3}$>", "<10^(−3)>", "&lt;10<sup>−3</sup>&gt;", "<$10^{-3}$>"),
        (r"$τ_\text{a b}<1$", "τ_(a b) < 1", "τ<sub>a b</sub> &lt; 1", r"$\tau _{\textrm{a b}}< 1$"),
        (r"$\frac{\mathrm{n}+1}2$", "(n+1)/2", "(n+1)/2", r"$\frac{\mathrm{n}+1}{2}$"),
        (r"\$5 and \$6", "$5 and $6", "$5 and $6", "$5 and $6"),
    ],
)
def test_marked_label_converts_to_each_format(label, plain, html, tex):
    marked = mark_math(label)
    assert (convert_to_plain(marked), convert_to_html(marked), convert_to_tex(marked, str)) == (
        plain,
        html,
        tex,
    )


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (r"$\input{notes}$", r"\\input is not supported"),
        (r"$\write18{ls}$", r"\\write is not supported"),
        (r"$\def\x{}$", r"\\def is not supported"),
        (r"$\text{\input{notes}}$", r"\\input is not supported"),
        ("$^^5cinput$", "lacks its argument"),
        ("$a%b$", "% is not supported"),
        (r"$a\\b$", "is not supported"),
        ("$a}$", "} has no {"),
        ("${a$", "{ is not closed"),
        ("$a_1_2$", "needs braces"),
        ("$$a$$", "1 to 200 characters"),
        ("costs $5", "is not closed"),
    ],
)
def test_mark_math_rejects_unsafe_or_malformed_tex(label, message):
    with pytest.raises(MathError, match=message):
        mark_math(label)


def test_markers_in_other_text_cannot_inject_tex():
    start, end = mark_math("$x$").split("x")
    assert convert_to_tex(rf"{start}\input{{notes}}{end}", lambda text: "E" * bool(text)) == "E"

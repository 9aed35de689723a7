"""What a formula may say.

formulaic hands terms to `eval`, so every term is checked here first. It may use columns,
numbers, operators and the functions below, each of which works row by row or remembers what it
learned from the training data. A formula can therefore neither run other code nor mean something
else when it predicts.
"""

import ast
import functools
import re
from typing import Any, NamedTuple

import numpy as np
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize

from jaxocc.errors import InputError

MAX_LENGTH = 10_000
MAX_COLUMNS = 1000
MAX_CROSSINGS = 12
LEARNING = re.compile(r"\b(bs|cc|cr|poly|center|scale|standardize)\s*\(|\bC\s*\((?!\s*\w+\s*[,)])")
RANDOM = re.compile(r"([~+])\s*\(\s*1\s*\|\s*(`[^`]+`|\w+)\s*\)(?=\s*(?:[+-]|$))")

_ARITHMETIC = """abs arctan2 ceil clip cos exp expm1 floor hypot log log10 log1p log2 maximum minimum
    power round sign sin sqrt square tan tanh where"""
ARITHMETIC: dict[str, Any] = {name: getattr(np, name) for name in _ARITHMETIC.split()}
TRANSFORMS = {"C", "I", "bs", "cc", "center", "cr", "offset", "poly", "scale", "standardize"}
CONTRASTS = {"Treatment", "Sum", "Helmert", "Diff", "Poly"}
ATTRIBUTES = {f"np.{name}" for name in [*ARITHMETIC, "pi"]} | {
    f"contr.{name}" for name in ("treatment", "sum", "helmert", "diff", "poly")
}
FUNCTIONS = {*ARITHMETIC, *TRANSFORMS, *CONTRASTS}
ADVICE = {
    "factor": "C(x)",
    "as.factor": "C(x)",
    "ns": "cr(x, df=4, constraints='center')",
    "mean": "center(x) or scale(x)",
    "std": "scale(x)",
}
_PLAIN = (
    ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Constant, ast.List, ast.Tuple,
    ast.keyword, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd,
    ast.BitOr, ast.UAdd, ast.USub, ast.Invert, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE,
    ast.Load,
)  # fmt: skip


class Parsed(NamedTuple):
    formula: Any  # formulaic's
    fixed: tuple[str, ...]  # the columns that it uses
    labels: frozenset[str]  # columns used only as levels, in C(...) or a comparison with text
    bare: frozenset[str]  # columns used as they are, so that their type decides
    groups: tuple[str, ...]  # columns whose levels have random intercepts, from (1 | column)
    has_memory: bool  # whether it learns more from the data than the levels of whole columns

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.fixed + self.groups))


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Parsed:
    """Check a formula and find the columns that it uses."""
    try:
        return _parse(text)
    except (FormulaicError, SyntaxError, InputError, RecursionError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"Cannot use the formula {text[:200]!r}: {reason}") from None


def _parse(text: str) -> Parsed:
    if len(text) > MAX_LENGTH:
        raise InputError(f"it is longer than {MAX_LENGTH:,} characters.")
    if not text.lstrip().startswith("~") or not text.strip("~ \t\n"):
        raise InputError("write ~ and then the terms, such as '~ 1' or '~ elevation'.")
    groups = tuple(dict.fromkeys(name.strip("`") for _, name in RANDOM.findall(text)))
    text = RANDOM.sub(lambda term: "~ 1" if term[1] == "~" else "", text)
    _check_operators([token.token for token in tokenize(text)])
    formula = Formula(text)
    if not isinstance(formula, SimpleFormula):
        raise InputError(
            "it must have one part; | may only give a random intercept, as in (1 | observer)."
        )
    uses: list[tuple[str, str]] = []
    for term in formula:
        for factor in term.factors:
            if factor.eval_method.value == "lookup":
                uses.append((factor.expr, "bare"))
            elif factor.eval_method.value == "python":
                uses += _uses(factor.expr)
                whole = len(term.factors) == 1 and _is_offset(factor.expr)
                if len(re.findall(r"\boffset\(", factor.expr)) > whole:
                    raise InputError("offset(...) must be a term of its own.")
    if not len(formula):
        raise InputError("it has no terms.")
    columns = tuple(dict.fromkeys(name for name, _ in uses))
    labels = set(columns) - {name for name, use in uses if use != "label"}
    bare = set(columns) - labels - {name for name, use in uses if use == "number"}
    return Parsed(
        formula, columns, frozenset(labels), frozenset(bare), groups, bool(LEARNING.search(text))
    )


def _is_offset(expression: str) -> bool:
    call = _tree(expression)[0].body
    return isinstance(call, ast.Call) and ast.unparse(call.func) == "offset"


def _check_operators(tokens: list[str]) -> None:
    """In a formula x**2 means x crossed with itself, which is x: never what was meant."""
    opened: list[int] = []
    group: list[str] = []
    for place, token in enumerate(tokens):
        if token == "(":
            opened.append(place)
        elif token == ")" and opened:
            group = tokens[opened.pop() : place]
        elif token in ("^", "**") and not (tokens[place - 1] == ")" and "+" in group):
            raise InputError(f"{token} crosses terms there. For a square, write I(x**2).")
        elif token in ("^", "**") and "".join(tokens[place + 1 : place + 2]) not in ("1", "2", "3"):
            raise InputError("terms can be crossed to a degree of 3 at most.")
        elif token == ".":
            raise InputError("name the columns instead of using a dot.")
    if tokens.count("*") > MAX_CROSSINGS:
        raise InputError(f"it crosses terms with * more than {MAX_CROSSINGS} times.")


def _tree(expression: str) -> tuple[ast.Expression, dict[str, str]]:
    """The syntax tree, with stand-ins for names in backticks."""
    quoted: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        if match[1] is None:  # a string, whose backticks are only text
            return match[0]
        quoted[name := f"quoted_{len(quoted)}_"] = match[1]
        return name

    source = re.sub(r"""'[^']*'|"[^"]*"|`([^`]*)`""", stand_in, expression)
    return ast.parse(source.strip(), mode="eval"), quoted


def _uses(expression: str) -> list[tuple[str, str]]:
    """The columns in a Python term, each as a "number" or a "label"."""
    if "\\" in expression:
        raise InputError("a term cannot hold a backslash.")
    tree, quoted = _tree(expression)

    def visit(node: ast.AST, use: str = "number") -> list[tuple[str, str]]:
        if isinstance(node, ast.Name):
            return [] if node.id in CONTRASTS else [(quoted.get(node.id, node.id), use)]
        if isinstance(node, ast.Attribute) and ast.unparse(node) in ATTRIBUTES:
            return []
        if isinstance(node, ast.Call):
            name = ast.unparse(node.func)
            if name not in FUNCTIONS | ATTRIBUTES:
                advice = ADVICE.get(name.rpartition(".")[2], "a new column")
                raise InputError(f"{name}() is not available in formulas; use {advice} instead.")
            if name in ("bs", "cc", "cr", "poly"):
                _check_sizes(node)
            first = [visit(part, "label" if name == "C" else "number") for part in node.args[:1]]
            found = first + [visit(part) for part in [*node.args[1:], *node.keywords]]
            return [column for part in found for column in part]
        if isinstance(node, ast.BitXor):
            raise InputError("write powers with **, as in I(x**2).")
        if not isinstance(node, _PLAIN):
            raise InputError(f"{ast.unparse(node) or expression} is not available in formulas.")
        children = list(ast.iter_child_nodes(node))
        texts = [child for child in children if isinstance(getattr(child, "value", 0), str | bytes)]
        use = "label" if isinstance(node, ast.Compare) and texts else "number"
        columns = [column for child in children for column in visit(child, use)]
        if isinstance(node, ast.BinOp):
            _check_arithmetic(node, columns)
        return columns

    return visit(tree)


def _check_sizes(call: ast.Call) -> None:
    """Splines and polynomials take their number of columns from the formula."""
    sizes = [
        *call.args[1:],
        *(word.value for word in call.keywords if word.arg in ("df", "degree")),
    ]
    for size in sizes:
        if not isinstance(size, ast.Constant | ast.List) or getattr(size, "value", 0) not in range(
            101
        ):
            raise InputError("degrees of freedom must be plain numbers, 100 at most.")


def _check_arithmetic(node: ast.BinOp, columns: list[tuple[str, str]]) -> None:
    """Python would repeat a list or a text, or raise whole numbers, without any limit."""
    for side in (node.left, node.right):
        if isinstance(side, ast.List | ast.Tuple) or isinstance(
            getattr(side, "value", 0), str | bytes
        ):
            raise InputError("arithmetic needs numbers.")
    if isinstance(node.op, ast.Pow) and not columns:
        plain = r"[\d.]+ \*\* \(?-?\d{1,2}(\.\d+)?\)?"
        if not re.fullmatch(plain, ast.unparse(node)):
            raise InputError("write that power of constants as one number.")


def terms_of(text: str) -> dict[str, frozenset[str]]:
    """Each term of a formula but the intercept and offsets, as it would be typed, with its factors."""
    terms = {}
    for term in parse(text).formula:
        factors = [_typed(factor) for factor in term.factors]
        if factors != ["1"] and not factors[0].startswith("offset("):
            terms[":".join(factors)] = frozenset(factors)
    return terms


def _typed(factor: Any) -> str:
    if factor.eval_method.value == "lookup":
        return factor.expr if factor.expr.isidentifier() else f"`{factor.expr}`"
    is_call = factor.eval_method.value == "literal" or isinstance(
        _tree(factor.expr)[0].body, ast.Call
    )
    return factor.expr if is_call else f"{{{factor.expr}}}"


def droppable_terms(text: str) -> list[str]:
    """The terms that no other needs: x is needed by x:z, and by I(x**2)."""
    terms = terms_of(text)
    return [
        name
        for name, factors in terms.items()
        if not any(factors < other for other in terms.values()) and f"I({name} ** 2)" not in terms
    ]


def without_term(text: str, dropped: str) -> str:
    kept = [":".join(map(_typed, term.factors)) for term in parse(text).formula]
    kept = [term for term in kept if term != dropped] + [
        f"(1 | `{name}`)" for name in parse(text).groups
    ]
    if "1" not in kept:
        return "~ " + " + ".join(["0", *kept]) if kept else "~ 1"
    return "~ " + " + ".join([term for term in kept if term != "1"] or ["1"])

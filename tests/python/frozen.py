"""Lists what a release must keep, one fact a line. Run as a program, it writes tests/frozen/.

An addition makes new lines and changes none, so the tests ask only that every recorded line holds.
"""

import argparse
import dataclasses
import hashlib
import inspect
import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import torch
from clang import cindex

import samedice as sd
import samedice.torch as st
from samedice._command.main import _parser

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "tests" / "frozen"
Kind = cindex.CursorKind
SCOPES = (Kind.NAMESPACE, Kind.STRUCT_DECL, Kind.CLASS_DECL, Kind.CLASS_TEMPLATE, Kind.ENUM_DECL)
KEEP_GOING = 0x200


def _source(cursor):
    """Its text, without comments, bodies, or any white space that formatting could move."""
    bodies = [
        each.extent.start for each in cursor.get_children() if each.kind == Kind.COMPOUND_STMT
    ]
    start, end = cursor.extent.start, bodies[0] if bodies else cursor.extent.end
    text = Path(start.file.name).read_bytes()[start.offset : end.offset].decode()
    text = re.sub(r"//.*|/\*[\s\S]*?\*/|\\\n|SAMEDICE_\w*(API|SYMBOL\(\w+\))", " ", text)
    if cursor.kind == Kind.TYPEDEF_DECL:
        text = re.sub(r"\{[\s\S]*\}", " ", text)
    return re.sub(r"(?<=[(<{]) | (?=[)>}])", "", " ".join(text.split()))


def _declarations(parent, scope):
    fields = 0
    for cursor in parent.get_children():
        file = cursor.location.file
        hidden = cursor.access_specifier in (
            cindex.AccessSpecifier.PRIVATE,
            cindex.AccessSpecifier.PROTECTED,
        )
        if not file or not file.name.startswith(str(ROOT)) or hidden or cursor.spelling == "detail":
            continue
        place = f"{Path(file.name).relative_to(ROOT)}: {scope}"
        if cursor.kind in SCOPES:
            name = re.sub(r".*unnamed.*", "", cursor.spelling)
            yield place + name
            yield from _declarations(cursor, f"{scope}{name}::")
        elif cursor.kind in (Kind.LINKAGE_SPEC, Kind.UNEXPOSED_DECL):
            yield from _declarations(cursor, scope)
        elif cursor.kind == Kind.FIELD_DECL:
            yield f"{place}field {fields}: {_source(cursor)}"
            fields += 1
        elif cursor.kind == Kind.ENUM_CONSTANT_DECL:
            yield f"{place}{cursor.spelling} = {cursor.enum_value}"
        elif cursor.kind == Kind.MACRO_DEFINITION:
            if not cursor.spelling.startswith("SAMEDICE_"):
                yield f"{place}#define {_source(cursor)}"
            elif not cursor.spelling.endswith(("_API", "_DEFAULT", "_ENUM", "_INT", "_SYMBOL")):
                yield f"{place}#define {cursor.spelling}"
        elif cursor.kind.is_declaration() and cursor.kind != Kind.CXX_ACCESS_SPEC_DECL:
            yield f"{place} {_source(cursor)}".replace("  ", " ")


def headers():
    """Also returns the headers that need another library's, which this machine lacks."""
    groups = [[ROOT / "include"]]
    groups += [sorted(layer.glob("**/include")) for layer in sorted((ROOT / "compat").iterdir())]
    builtin = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
    lines, unreadable = [], set()
    for folders in filter(None, groups):
        flags = ["-std=c++20", *(f"-I{each}" for each in folders), f"-idirafter{builtin}"]
        text = "".join(
            f'#include "{each}"\n' for folder in folders for each in sorted(folder.rglob("*.h"))
        )
        unit = cindex.TranslationUnit.from_source(
            "/all.cc",
            [*flags, "-idirafter/usr/local/cuda/include"],
            [("/all.cc", text)],
            KEEP_GOING
            | cindex.TranslationUnit.PARSE_SKIP_FUNCTION_BODIES
            | cindex.TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD,
        )
        lines += _declarations(unit.cursor, "")
        for problem in unit.diagnostics:
            if "file not found" in problem.spelling:
                unreadable.add(Path(problem.location.file.name).name)
    return lines, unreadable


def _signature(name, function):
    parameters = list(inspect.signature(function).parameters.values())
    for place, each in enumerate(parameters):
        where = "keyword" if each.kind >= each.KEYWORD_ONLY else place
        yield f"{name}({where}: {each.replace(annotation=each.empty)})"
    optional = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in optional]
    yield f"{name} requires ({', '.join(required)})"


def _class(name, value):
    ours = [each for each in value.__mro__ if each.__module__.startswith("samedice")]
    for base in value.__mro__[1:-1]:
        if base not in ours:
            yield f"{name} is a {base.__name__}"
    fields = (
        [each.name for each in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    )
    for place, field in enumerate(getattr(value, "_fields", fields)):
        yield f"{name} field {place}: {field}"
    for key in sorted(getattr(value, "__required_keys__", ())):
        yield f"{name}[{key!r}]"
    for member in sorted({member for each in ours for member in vars(each)}):
        if member.startswith("_") and member not in ("__init__", "__call__", "__enter__"):
            continue
        yield f"{name}.{member}"
        if inspect.isfunction(getattr(value, member)):
            yield from _signature(f"{name}.{member}", getattr(value, member))


def python():
    for prefix, package in (("sd", sd), ("st", st)):
        for name in package.__all__:
            value = getattr(package, name)
            yield from (_class if inspect.isclass(value) else _signature)(f"{prefix}.{name}", value)
    commands = next(a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in {"": _parser(), **commands.choices}.items():
        command = f"samedice {name}".strip()
        yield f"{command} requires ({', '.join(a.dest for a in parser._actions if a.required)})"
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                yield f"{command} {flag}: {type(action).__name__}, default {action.default}"
                yield from (f"{command} {flag} {choice}" for choice in action.choices or ())
    for name in re.findall(r"option\((\w+)", (ROOT / "CMakeLists.txt").read_text()):
        yield f"cmake -D{name}"


FLOATS = (np.float32, np.float16, ml_dtypes.bfloat16, np.float64)
attend = st.scaled_dot_product_attention
SEED, OFFSET = 0x0123_4567_89AB_CDEF, (1 << 34) + 8


def _draws(profile):
    """Each operator's results, on a small tensor and on a block far into a large one."""
    for shape, shard in (
        ((8, 33), None),
        ((7, 33), None),
        ((6, 33), None),
        ((2, 128), sd.Shard((9000, 1024), (8765, 256))),
    ):
        place = {"seed": SEED, "offset": OFFSET, "profile": profile, "shard": shard}
        ramp = np.linspace(0, 1, shape[0] * shape[1]).reshape(shape)
        for dtype in FLOATS:
            x = (1 + ramp).astype(np.float32).astype(dtype)
            for layout in (x, np.asfortranarray(x), np.repeat(x, 2, 1)[:, ::2]):
                out, mask = sd.dropout(layout, 0.3, **place)
                grad = sd.dropout_backward(x, mask, 0.3, profile=profile)
                yield "dropout", (out, mask, grad)
                yield "dropout_inplace", sd.dropout(layout, 0.3, bernoulli_noise=True, **place)
            yield "dropout_shared", sd.dropout(x, 0.3, shared_axes=0, **place)
            yield "dropout_add", sd.dropout_add(x, 0.3, bias=x[0], residual=x, **place)
            typed = {"dtype": dtype, **place}
            yield "rand", (sd.rand(shape, **typed), sd.rand(shape, low=-2, high=3, **typed))
            yield "randn", (sd.randn(shape, **typed), sd.randn(shape, mean=1, std=3, **typed))
            yield "bernoulli", (sd.bernoulli(0.3, shape, **typed),)
            yield "bernoulli_array", (sd.bernoulli(ramp.astype(np.float32).astype(dtype), **typed),)
        for high, dtype in ((100, "i4"), (100, "i8"), (1 << 30, "i8"), (1 << 50, "i8")):
            yield "randint", (sd.randint(-3, high, shape, dtype=dtype, **place),)
    for operation in ("dropout", "dropout_inplace", "rand", "randn", "randint", "bernoulli"):
        dtypes = ["i8"] if operation == "randint" else FLOATS
        steps = [sd.offset_increment(operation, 9 << 20, profile=profile, dtype=t) for t in dtypes]
        yield "offset_increment", (np.array(steps),)


def _samples(profile):
    place = {"seed": SEED, "offset": OFFSET, "profile": profile}
    for dtype in FLOATS:
        weights = (np.arange(9 * 400) % 7).reshape(9, 400).astype(np.float32).astype(dtype)
        yield "exponential", (sd.exponential((8, 33), 1.5, dtype=dtype, **place),)
        for count, replacement in ((1, False), (5, False), (5, True)):
            yield "multinomial", (sd.multinomial(weights, count, replacement, **place),)
    even, eye = torch.zeros(2, 2, 64, 8), torch.eye(64).expand(2, 2, -1, -1)
    yield "attention", [attend(even, even, eye, None, 0.1, **place).numpy() != 0]
    if profile in ("portable", "h100@2.16"):
        yield "attention", [attend(*[eye.half()] * 3, None, 0.1, **place).numpy() != 0]
    yield "randperm", [sd.randperm(n, **place) for n in (5, 300, 40000)]


def _replayed(profile):
    """The portable streams that only a replay draws from."""
    ramp = torch.arange(1, 41, dtype=torch.float64).view(4, 10) ** 2 / 16
    with st.replay(profile, SEED, offset=OFFSET) as dice:
        found = {
            "gamma": torch.distributions.Gamma(ramp, 1).sample(),
            "dirichlet": torch.distributions.Dirichlet(ramp).sample(),
            "poisson": torch.poisson(ramp),
            "binomial": torch.binomial(ramp * 16, ramp / 101),
            "geometric": ramp.clone().geometric_(0.2),
            "cauchy": ramp.clone().cauchy_(1, 2),
            "log_normal": ramp.clone().log_normal_(1, 2),
            "rrelu": torch.rrelu(-ramp, training=True),
            "generator": torch.rand(9, generator=dice.generator(SEED)),
        }
        with dice.samples([3, 1 << 40, -1, 0], step=41000):
            draws = torch.dropout(ramp, 0.3, True), torch.rand(4, 2, 3), torch.rand([])
            found["samples"] = torch.cat([each.flatten() for each in draws])
    return [(name, (values.numpy(),)) for name, values in found.items()]


def answers():
    for name in sd.Profile.names():
        for era in ("", "@2.6", "@1.4", "@2.16") if sd.Profile(name).family == "cuda" else ("",):
            digests = {}
            results = [*_draws(name + era)]
            if name in ("portable", "portable-7", "h100", "t4") and era != "@1.4":
                results += _samples(name + era)
            if name.startswith("portable"):
                results += _replayed(name)
            for operator, arrays in results:
                for array in arrays:
                    digests.setdefault(operator, hashlib.sha256()).update(array.tobytes())
            for operator, digest in digests.items():
                yield f"{name}{era} {operator} {digest.hexdigest()[:16]}"


if __name__ == "__main__":
    declarations, missing = headers()
    assert not missing, f"{missing} include headers that are not installed"
    for title, facts in (("headers", declarations), ("python", python()), ("answers", answers())):
        (FOLDER / f"{title}.txt").write_text("".join(f"{each}\n" for each in dict.fromkeys(facts)))

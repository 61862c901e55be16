"""Cairo: Orion tensors as Serde felts, as `cairo1-run` arguments, and as node tests."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from fixtensor.fixedpoint.errors import RangeError, UnsupportedError
from fixtensor.fixedpoint.formats import BUILT_IN
from fixtensor.ops.variants.orion_calls import CALLS
from fixtensor.proofs.signals import HINT, Signal
from fixtensor.vectors.targets.tools import Assignment, Files, Setting, Target, json_line

_TENSOR, _NN = "orion::operators::tensor", "orion::operators::nn"

# Orion's `==` allows 0.9%, and for FP64x64 looks at no value at all.
_ASSERT_EXACT = """\
fn assert_exact_{name}(mut y: Tensor<{type}>, mut z: Tensor<{type}>) {{
    assert(y.shape == z.shape, 'shapes differ');
    assert(y.data.len() == z.data.len(), 'sizes differ');
    loop {{
        if y.data.is_empty() {{
            break;
        }}
        let a = *y.data.pop_front().unwrap();
        let b = *z.data.pop_front().unwrap();
        assert({equal}, 'values differ');
    }};
}}
"""


@dataclass(frozen=True)
class _Type:
    """An element type of Orion's tensors."""

    name: str
    values: range | None = None

    @classmethod
    def of(cls, signal: Signal) -> "_Type":
        dtype = signal.dtype
        if dtype in BUILT_IN or dtype == "bool":
            return cls(dtype)
        if dtype == HINT:
            return cls("felt252")
        if dtype == "int8":
            return cls("i8", range(-(2**7), 2**7))
        if dtype.startswith("int"):
            return cls("i32", range(-(2**31), 2**31))
        if dtype.startswith("uint"):
            return cls("u32", range(2**32))
        raise UnsupportedError(f"Orion has no format {dtype}; choose one of {', '.join(BUILT_IN)}")

    @property
    def is_fixed(self) -> bool:
        return self.name in BUILT_IN

    @property
    def is_wide(self) -> bool:
        """Orion has tensors of these, but no NNTrait, and exports them by full paths only."""
        return self.name.endswith("W")

    @property
    def module(self) -> str:
        return self.name.lower().replace("w", "wide")

    def literal(self, value: int) -> str:
        if self.is_fixed:
            return f"{self.name} {{ mag: {abs(value)}, sign: {str(value < 0).lower()} }}"
        return str(bool(value)).lower() if self.name == "bool" else str(value)

    def imports(self, operation: str = "") -> list[str]:
        """The type itself, and its implementation of TensorTrait or of an operator such as Add."""
        if self.name == "felt252":
            return []
        implementation = f"{self.name[0].upper()}{self.name[1:]}Tensor{operation}"
        in_full = f"{_TENSOR}::implementations::tensor_{self.module}::{implementation}"
        if self.is_wide:
            core = f"orion::numbers::fixed_point::implementations::{self.module}::core"
            return [f"{core}::{self.name}", in_full]
        path = in_full if self.name == "FP64x64" else f"{_TENSOR}::{implementation}"
        return [f"orion::numbers::{self.name}", path] if self.is_fixed else [path]


def _files(cases: Iterable[Assignment], setting: Setting, has_wide_nn: bool = False) -> Files:
    """The first release took the W formats to have an NNTrait."""
    modules = []
    for case in cases:
        sides = {"input": list(case.inputs.values()), "output": list(case.outputs.values())}
        spans = {side: _spans(signals, setting) for side, signals in sides.items()}
        arguments = (f"[{' '.join(map(str, felts))}]" for _, felts in spans["input"])
        yield f"{case.name}/args.txt", " ".join(arguments) + "\n"

        test = f"{(setting.operator or 'model').lower()}_{case.name}"
        modules.append(f"mod {test};\n")
        yield f"tests/nodes/{test}.cairo", _test(test, case, setting, has_wide_nn)
        for side, signals in sides.items():
            serde = [hex(felt) for length, felts in spans[side] for felt in (length, *felts)]
            yield f"{case.name}/{side}s.serde.json", json_line(serde)
            for position, signal in enumerate(signals):
                name = f"{side}_{position}"
                yield f"tests/nodes/{test}/{name}.cairo", _data(name, signal)
    yield "tests/nodes.cairo", "".join(modules)


def _spans(signals: Iterable[Signal], setting: Setting) -> list[tuple[int, list[int]]]:
    """Each tensor's shape and then its data, as a length and felts."""
    spans = []
    for signal in signals:
        kind, values = _Type.of(signal), signal.values
        if kind.values and not all(value in kind.values for value in values.flat):
            raise RangeError(f"{signal.source!r} does not fit Orion's {kind.name}; leave it out")
        if kind.is_fixed:
            felts = [part for value in values.flat for part in (abs(value), int(value < 0))]
        else:
            felts = setting.residues(signal)
        spans += [(values.ndim, list(values.shape)), (values.size, felts)]
    return spans


def _uses(paths: Iterable[str]) -> list[str]:
    common = ["core::array::{ArrayTrait, SpanTrait}", f"{_TENSOR}::{{TensorTrait, Tensor}}"]
    return [f"use {path};" for path in dict.fromkeys([*common, *paths])]


def _data(name: str, signal: Signal) -> str:
    kind = _Type.of(signal)
    body = [
        "let mut shape = ArrayTrait::<usize>::new();",
        *(f"shape.append({size});" for size in signal.values.shape),
        "let mut data = ArrayTrait::new();",
        *(f"data.append({kind.literal(value)});" for value in signal.values.flat),
        "Tensor { shape: shape.span(), data: data.span() }"
        if kind.name == "felt252"
        else "TensorTrait::new(shape.span(), data.span())",
    ]
    function = _function(f"{name}() -> Tensor<{kind.name}>", body)
    return "\n".join([*_uses(kind.imports()), "", function])


def _test(name: str, case: Assignment, setting: Setting, has_wide_nn: bool) -> str:
    inputs = {f"input_{i}": _Type.of(signal) for i, signal in enumerate(case.inputs.values())}
    outputs = {f"output_{i}": _Type.of(signal) for i, signal in enumerate(case.outputs.values())}
    paths = [path for kind in (*inputs.values(), *outputs.values()) for path in kind.imports()]
    call, needs = _call(setting.operator or "", inputs, has_wide_nn)
    results = ", ".join(f"y_{i}" for i in range(len(outputs))) or "_y"
    body = [
        *(f"let {module} = {module}::{module}();" for module in inputs),
        *(f"let z_{i} = {module}::{module}();" for i, module in enumerate(outputs)),
        f"let {f'({results})' if len(outputs) > 1 else results} = {call};",
        *(f"assert_exact_{k.module}(y_{i}, z_{i});" for i, k in enumerate(outputs.values())),
    ]
    lines = [
        *(f"mod {module};" for module in (*inputs, *outputs)),
        "",
        "",
        *_uses([*paths, *needs]),
        "",
        *map(_assert_exact, dict.fromkeys(outputs.values())),
        "#[test]",
        *(["#[should_panic]"] if case.verdict == "reject" else []),
        "#[available_gas(2000000000)]",
        _function(f"test_{name}()", body),
    ]
    return "\n".join(lines)


def _call(operator: str, inputs: dict[str, _Type], has_wide_nn: bool) -> tuple[str, list[str]]:
    """The expression under test, and the imports that it needs."""
    call, kind = CALLS.get(("", operator)), next(iter(inputs.values()), None)
    if call and call.inputs == len(inputs) and kind and kind.is_fixed:
        if not call.text.startswith("NNTrait"):
            return call.text, kind.imports(call.trait) if call.trait else []
        if has_wide_nn or not kind.is_wide:
            implementation = f"{_NN}::implementations::nn_{kind.module}::{kind.name}NN"
            return call.text, [f"{_NN}::NNTrait", implementation]
    return f"run({', '.join(inputs)})", ["super::super::model::run"]


def _assert_exact(kind: _Type) -> str:
    # Orion's results can be -0, which counts as 0.
    equal = "a.mag == b.mag && (a.sign == b.sign || a.mag == 0)" if kind.is_fixed else "a == b"
    return _ASSERT_EXACT.format(name=kind.module, type=kind.name, equal=equal)


def _function(signature: str, body: Iterable[str]) -> str:
    return "\n    ".join([f"fn {signature} {{", *body]) + "\n}\n"


TARGET = Target(
    _files,
    "stark252",
    "orion",
    has_typed_values=True,
    has_one_format=True,
    earlier_files=(partial(_files, has_wide_nn=True),),
)

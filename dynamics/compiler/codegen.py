"""From a CasADi function to LLVM IR that evaluates one sample in each lane of a vector."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from armloop.common.errors import InputError

_PART_LENGTH = 7000  # operations: the Jacobian of a seven-joint arm stays in one piece
ARGUMENTS = "ptr %varied, ptr %shared, ptr %out"
ATTRIBUTES = "nounwind alignstack(64)"  # or, by the luck of each process, spilled vectors straddle cache lines
_ARITHMETIC = {ca.OP_ADD: "fadd", ca.OP_SUB: "fsub", ca.OP_MUL: "fmul", ca.OP_DIV: "fdiv"}
_COMPARISONS = {ca.OP_LT: "olt", ca.OP_LE: "ole", ca.OP_EQ: "oeq", ca.OP_NE: "une"}
_INTRINSICS = {getattr(ca, f"OP_{name.upper()}"): name for name in ["sqrt", "fabs", "floor", "ceil", "copysign"]}
_LIBM_NAMES = "exp expm1 log log1p pow tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf fmod"
_LIBM = {getattr(ca, f"OP_{name.upper()}"): name for name in [*_LIBM_NAMES.split(), "remainder", "hypot"]}
_LIBM[ca.OP_CONSTPOW] = "pow"

# π in three parts, the first two short enough that their multiples are exact.
_PI_PARTS = {64: (3.1415926218032837, 3.1786509424591713e-08, 1.2246467991473532e-16),
             32: (3.140625, 9.67502593994140625e-4, 1.509957990978376432e-7)}  # fmt: skip


class Writer:
    """Collects the instructions of a function. Values are IR names or constants."""

    def __init__(self, dtype: np.dtype, lanes: int) -> None:
        self.dtype, self.lanes, self.bits = dtype, lanes, dtype.itemsize * 8
        self.scalar = "double" if self.bits == 64 else "float"
        self.vector = f"<{lanes} x {self.scalar}>"
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self._sincos: dict[str, tuple[str, str]] = {}
        self._constants: dict[str, str] = {}

    def emit(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def taken(self) -> list[str]:
        """Return the instructions so far, and begin another function."""
        lines, self.lines, self._sincos, self._constants = self.lines, [], {}, {}
        return lines

    def begin(self, label: str) -> None:
        """Begin a block that uses no value of an earlier one."""
        self.lines.append(f"{label}:")
        self._sincos, self._constants = {}, {}

    def constant(self, value: float) -> str:
        with np.errstate(over="ignore"):
            bits = f"{int(np.float64(self.dtype.type(value)).view(np.uint64)):016X}"
        splat = f"splat ({self.scalar} 0x{bits})"
        if self.lanes * self.bits != 256:
            return splat
        if bits not in self._constants:  # AVX2 spends an instruction on each use of a splat, and none on a whole vector
            self.declarations.add(f"@c{bits} = private constant {self.vector} {splat}, align 32")
            self._constants[bits] = self.emit(f"load {self.vector}, ptr @c{bits}, align 32, !invariant.load !0")
        return self._constants[bits]

    def load(self, source: str, place: int | str, shared: bool = False) -> str:
        """Load the vector that begins at this number of `source`; if `shared`, that one number into all lanes."""
        kind = self.scalar if shared else self.vector
        pointer = self.emit(f"getelementptr {self.scalar}, ptr {source}, i32 {place}")
        value = self.emit(f"load {kind}, ptr {pointer}, align {self.dtype.itemsize}")
        if not shared:
            return value
        first = self.emit(f"insertelement {self.vector} poison, {kind} {value}, i32 0")
        mask = f"<{self.lanes} x i32> zeroinitializer"
        return self.emit(f"shufflevector {self.vector} {first}, {self.vector} poison, {mask}")

    def store(self, target: str, place: int | str, value: str) -> None:
        pointer = self.emit(f"getelementptr {self.scalar}, ptr {target}, i32 {place}")
        self.lines.append(f"store {self.vector} {value}, ptr {pointer}, align {self.dtype.itemsize}")

    def binary(self, name: str, a: str, b: str) -> str:
        return self.emit(f"{name} contract nsz {self.vector} {a}, {b}")

    def where(self, relation: str, a: str, b: str, then: str, otherwise: str) -> str:
        holds = self.emit(f"fcmp {relation} {self.vector} {a}, {b}")
        return self.emit(f"select <{self.lanes} x i1> {holds}, {self.vector} {then}, {self.vector} {otherwise}")

    def call(self, kind: str, name: str, arguments: list[str]) -> str:
        self.declarations.add(f"declare {kind} @{name}({', '.join([kind] * len(arguments))})")
        return self.emit(f"call {kind} @{name}({', '.join(f'{kind} {value}' for value in arguments)})")

    def lane_by_lane(self, name: str, arguments: list[str]) -> str:
        result = "poison"
        for lane in range(self.lanes):
            scalars = [self.emit(f"extractelement {self.vector} {value}, i32 {lane}") for value in arguments]
            value = self.call(self.scalar, name + "f" * (self.bits == 32), scalars)
            result = self.emit(f"insertelement {self.vector} {result}, {self.scalar} {value}, i32 {lane}")
        return result

    def sine_and_cosine(self, angle: str) -> tuple[str, str]:
        """Taylor series on [-π/2, π/2], to the precision of the type; libm would take a call for each lane."""
        if angle not in self._sincos:
            integers = f"<{self.lanes} x i{self.bits}>"
            # Adding this number rounds to a whole count of half turns, and leaves its parity in the last bit.
            rounder = self.constant(1.5 * 2.0 ** np.finfo(self.dtype).nmant)
            shifted = self.binary("fadd", self.binary("fmul", angle, self.constant(1 / math.pi)), rounder)
            half_turns = self.binary("fsub", shifted, rounder)
            parity = self.emit(f"bitcast {self.vector} {shifted} to {integers}")
            flip = self.emit(f"shl {integers} {parity}, splat (i{self.bits} {self.bits - 1})")
            rest = angle
            for part in _PI_PARTS[self.bits]:
                rest = self.binary("fsub", rest, self.binary("fmul", half_turns, self.constant(part)))
            square, series = self.binary("fmul", rest, rest), []
            for odd in (1, 0):
                terms = range((11 if self.bits == 64 else 7) - odd)
                value, *coefficients = [self.constant((-1) ** k / math.factorial(2 * k + odd)) for k in terms][::-1]
                for coefficient in coefficients:
                    value = self.binary("fadd", self.binary("fmul", value, square), coefficient)
                value = self.binary("fmul", value, rest) if odd else value
                bits = self.emit(f"bitcast {self.vector} {value} to {integers}")
                flipped = self.emit(f"xor {integers} {bits}, {flip}")
                series.append(self.emit(f"bitcast {integers} {flipped} to {self.vector}"))
            self._sincos[angle] = series[0], series[1]
        return self._sincos[angle]

    def operation(self, code: int, arguments: list[str]) -> str:
        a, b = arguments[0], arguments[-1]
        if code in _ARITHMETIC:
            return self.binary(_ARITHMETIC[code], a, b)
        if code in _INTRINSICS:
            return self.call(self.vector, f"llvm.{_INTRINSICS[code]}.v{self.lanes}f{self.bits}", arguments)
        if code in _LIBM:
            return self.lane_by_lane(_LIBM[code], arguments)
        zero, one = "zeroinitializer", self.constant(1)
        if code in _COMPARISONS:
            return self.where(_COMPARISONS[code], a, b, one, zero)
        match code:
            case ca.OP_ASSIGN:
                return a
            case ca.OP_NEG:
                return self.emit(f"fneg nsz {self.vector} {a}")
            case ca.OP_SQ:
                return self.binary("fmul", a, a)
            case ca.OP_TWICE:
                return self.binary("fadd", a, a)
            case ca.OP_INV:
                return self.binary("fdiv", one, a)
            case ca.OP_SIN | ca.OP_COS:
                return self.sine_and_cosine(a)[code == ca.OP_COS]
            case ca.OP_FMIN | ca.OP_FMAX:  # NaN in the first argument comes through, so clipping cannot hide it
                return self.where("ogt" if code == ca.OP_FMIN else "olt", a, b, b, a)
            case ca.OP_IF_ELSE_ZERO:
                return self.where("une", a, zero, b, zero)
            case ca.OP_NOT:
                return self.where("oeq", a, zero, one, zero)
            case ca.OP_AND:
                return self.where("une", a, zero, self.where("une", b, zero, one, zero), zero)
            case ca.OP_OR:
                return self.where("une", a, zero, one, self.where("une", b, zero, one, zero))
            case ca.OP_SIGN:
                return self.where("ogt", a, zero, one, self.where("olt", a, zero, self.constant(-1), a))
        name = next(name for name in dir(ca) if name.startswith("OP_") and getattr(ca, name) == code)
        raise InputError(f"The compiler has no {name[3:].lower()} operation. Write it with elementary functions.")


class Instruction(NamedTuple):
    """One of CasADi's instructions. A value is known by the index of the step that makes it."""

    code: int
    sources: Sequence[int] = ()
    detail: Any = None  # a constant's value, an output's element, or whether an input is shared and its element


def read_steps(function: Any) -> list[Instruction]:
    """Return the instructions of a function of two vectors to one."""
    steps, makers = list[Instruction](), dict[int, int]()
    for k in range(function.n_instructions()):
        code = function.instruction_id(k)
        sources, targets = function.instruction_input(k), function.instruction_output(k)
        if code == ca.OP_OUTPUT:
            steps.append(Instruction(code, [makers[sources[0]]], targets[1]))
            continue
        if code == ca.OP_INPUT:
            steps.append(Instruction(code, (), (sources[0] == 1, sources[1])))
        elif code == ca.OP_CONST:
            steps.append(Instruction(code, (), function.instruction_constant(k)))
            if math.isnan(steps[-1].detail):
                raise InputError("A function holds NaN. Python's `math` turns symbols into it: use casadi's.")
        else:
            steps.append(Instruction(code, [makers[source] for source in sources]))
        makers[targets[0]] = k
    return steps


class _Parts:
    """Writes a long function as several short ones, which hand values on through slots in one array.

    LLVM's time grows faster than a function's length.
    """

    def __init__(self, steps: list[Instruction]) -> None:
        self._steps, self._slots, self._free, self.slot_count = steps, dict[int, int](), list[int](), 0
        self._last_use = {source: k for k, step in enumerate(steps) for source in step.sources}
        self._inputs = {step.detail: k for k, step in enumerate(steps) if step.code == ca.OP_INPUT}

    def write(self, writer: Writer, part: range) -> None:
        """Write the steps `part`. They follow those of the last call."""
        values, outputs, slots = dict[int, str](), [], self._slots

        def value(k: int) -> str:
            if k not in values:
                code, _, detail = self._steps[k]
                if k in slots:
                    values[k] = writer.load("%slots", slots[k] * writer.lanes)
                elif code == ca.OP_CONST:
                    values[k] = writer.constant(detail)
                elif detail[0]:
                    values[k] = writer.load("%shared", detail[1], shared=True)
                else:
                    values[k] = writer.load("%varied", detail[1] * writer.lanes)
            return values[k]

        kept = []
        for k in part:
            code, sources, detail = self._steps[k]
            if code == ca.OP_OUTPUT:
                outputs.append((detail, value(sources[0])))
                kept.append(self._inputs.get((False, detail), -1))  # the store may overwrite this input
            elif sources:
                values[k] = writer.operation(code, [value(source) for source in sources])
                kept.append(k)
        saved = {k: value(k) for k in kept if self._last_use.get(k, -1) >= part.stop}
        self._free += [slots.pop(k) for k in list(slots) if self._last_use[k] < part.stop]
        for k, name in saved.items():
            slots[k] = self._free.pop() if self._free else self.slot_count
            self.slot_count = max(self.slot_count, slots[k] + 1)
            writer.store("%slots", slots[k] * writer.lanes, name)
        for element, name in outputs:
            writer.store("%out", element * writer.lanes, name)


def write_ir(function: Any, dtype: np.dtype, lanes: int) -> str:
    """Return IR for `void kernel(varied, shared, out)`, from a function of two vectors to one.

    `varied` and `out` are laid out (element, lane); `shared` has one value an element, for all lanes.
    `out` may be `varied`.
    """
    steps, writer = read_steps(function), Writer(dtype, lanes)
    parts, count, text, calls = _Parts(steps), max(1, round(len(steps) / _PART_LENGTH)), [], []
    for index in range(count):
        parts.write(writer, range(index * len(steps) // count, (index + 1) * len(steps) // count))
        if count > 1:
            calls.append(f"call void @part{index}({ARGUMENTS}, ptr %slots)")
            head = f"define internal void @part{index}({ARGUMENTS}, ptr noalias %slots) {ATTRIBUTES} {{"
            text += [head, *writer.taken(), "ret void", "}"]
    body = [f"%slots = alloca {writer.vector}, i64 {parts.slot_count}", *calls] if calls else writer.taken()
    text += [f"define void @kernel({ARGUMENTS}) {ATTRIBUTES} {{", *body, "ret void", "}", "!0 = !{}"]
    return "\n".join([*sorted(writer.declarations), *text])

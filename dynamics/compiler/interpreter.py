"""A kernel that is too long to be worth compiling, as a table of operations and a small loop that runs them.

LLVM takes 100 µs to compile an operation, and the table a tenth of that to write. Its rows are sorted so that the loop
seldom branches, and all sums and products are one kind of row: `a * b + c * d`.
"""

from collections import Counter
from typing import Any

import casadi as ca
import numpy as np

from armloop.dynamics.compiler.codegen import ARGUMENTS, ATTRIBUTES, Instruction, Writer, read_steps

_PRODUCTS, _SHARED, _END = -1, -2, -3  # kinds of row, beside CasADi's codes
_ROW = 6  # integers: the kind, where the result goes, and four operands


def _as_products(steps: list[Instruction]) -> dict[int, Instruction]:
    """Return the steps by index, with sums and products as `_PRODUCTS`. A sum takes in products that only it uses."""
    uses = Counter(source for step in steps for source in step.sources)
    zero, one, minus_one = numbers = -1, -2, -3
    rows = {k: Instruction(ca.OP_CONST, (), value) for k, value in zip(numbers, (0.0, 1.0, -1.0), strict=True)}

    def factors(k: int) -> Any:
        return rows.pop(k).sources[:2] if uses[k] == 1 and steps[k].code in (ca.OP_MUL, ca.OP_SQ) else (k, one)

    for k, step in enumerate(steps):
        a, b = (step.sources[0], step.sources[-1]) if step.sources else (zero, zero)
        match step.code:
            case ca.OP_MUL | ca.OP_SQ:
                step = Instruction(_PRODUCTS, (a, b, zero, zero))
            case ca.OP_ADD | ca.OP_SUB:
                step = Instruction(
                    _PRODUCTS, (*factors(a), *(factors(b) if step.code == ca.OP_ADD else (b, minus_one)))
                )
            case ca.OP_TWICE:
                step = Instruction(_PRODUCTS, (a, one, a, one))
            case ca.OP_NEG:
                step = Instruction(_PRODUCTS, (a, minus_one, zero, zero))
        rows[k] = step
    return rows


def _in_order(rows: dict[int, Instruction]) -> list[int]:
    """Return the rows' indices in long runs of one kind. Inputs come first and outputs last, as they may overlap."""
    rounds, depths = dict[int, int](), dict[int, int]()
    for k, (code, sources, _) in rows.items():
        latest = max([rounds[source] for source in sources], default=-1)
        # Products have the odd rounds, and may use each other. By depth, neighbours do not wait for each other.
        rounds[k] = latest | 1 if code == _PRODUCTS else len(rows) * 2 if code == ca.OP_OUTPUT else (latest | 1) + 1
        depths[k] = 1 + max([depths[source] for source in sources], default=0)
    return sorted(rows, key=lambda k: (rounds[k], rows[k].code, depths[k]))


def _tabulate(rows: dict[int, Instruction], lanes: int) -> tuple[list[list[int]], list[float], int]:
    """Return the table, its constants, and how many slots it takes. Places count in numbers, not in vectors."""
    order = _in_order(rows)
    last_use = {source: k for k in order for source in rows[k].sources}
    table, constants, slots, free, count = [], list[float](), dict[int, int](), list[int](), 0
    for k in order:
        code, sources, detail = rows[k]
        operands = [slots[source] for source in sources]
        free += [slots.pop(source) for source in dict.fromkeys(sources) if last_use[source] == k]
        if code == ca.OP_OUTPUT:
            target = detail * lanes
        else:
            target = slots[k] = free.pop() if free else count * lanes
            count += target == count * lanes
        if code == ca.OP_CONST:
            operands = [len(constants)]
            constants.append(detail)
        elif code == ca.OP_INPUT:
            code, operands = (_SHARED, [detail[1]]) if detail[0] else (code, [detail[1] * lanes])
        table.append([code, target, *operands, 0, 0, 0, 0][:_ROW])
    return [*table, [_END] * _ROW], constants, count


def _write_run(writer: Writer, code: int, arity: int, name: str) -> None:
    """Write the loop `name`, which runs rows for as long as they are of this kind."""
    writer.begin(name)
    row = writer.emit(f"phi ptr [%row, %dispatch], [%after{name}, %{name}]")

    def place(column: int) -> str:
        return writer.emit(f"load i32, ptr {writer.emit(f'getelementptr i32, ptr {row}, i64 {column}')}")

    source = {ca.OP_CONST: "@constants", ca.OP_INPUT: "%varied", _SHARED: "%shared"}.get(code, "%slots")
    values = [writer.load(source, place(2 + i), code in (ca.OP_CONST, _SHARED)) for i in range(arity or 1)]
    if code == _PRODUCTS:
        result = writer.binary("fadd", writer.binary("fmul", *values[:2]), writer.binary("fmul", *values[2:]))
    else:
        result = writer.operation(code, values) if arity and code != ca.OP_OUTPUT else values[0]
    writer.store("%out" if code == ca.OP_OUTPUT else "%slots", place(1), result)
    writer.lines.append(f"%after{name} = getelementptr i32, ptr {row}, i64 {_ROW}")
    again = writer.emit(f"icmp eq i32 {writer.emit(f'load i32, ptr %after{name}')}, {code}")
    writer.lines.append(f"br i1 {again}, label %{name}, label %dispatch")


def _data(name: str, values: Any) -> str:
    escaped = "\\" + values.tobytes().hex("\\")
    return f'@{name} = private constant [{values.nbytes} x i8] c"{escaped}", align 8'


def write_interpreter(function: Any, dtype: np.dtype, lanes: int) -> str:
    """As `write_ir`."""
    rows, writer = _as_products(read_steps(function)), Writer(dtype, lanes)
    table, constants, slots = _tabulate(rows, lanes)
    arities = {_SHARED: 0} | {step.code: len(step.sources) for step in rows.values()}
    names = {code: f"run{index}" for index, code in enumerate(arities)}
    for code, name in names.items():
        _write_run(writer, code, arities[code], name)
    with np.errstate(over="ignore"):
        data = _data("table", np.array(table, np.int32)), _data("constants", np.array(constants, dtype))
    head = [
        f"define void @kernel({ARGUMENTS}) {ATTRIBUTES} {{",
        f"entry: %slots = alloca {writer.vector}, i64 {slots}",
        "br label %dispatch",
        "dispatch: %row = phi ptr [@table, %entry]" + "".join(f", [%after{name}, %{name}]" for name in names.values()),
        "%kind = load i32, ptr %row",
        f"switch i32 %kind, label %end [{' '.join(f'i32 {code}, label %{name}' for code, name in names.items())}]",
        "end: ret void",
    ]
    return "\n".join([*data, *sorted(writer.declarations), *head, *writer.taken(), "}", "!0 = !{}"])

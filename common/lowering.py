"""Makes Numba write less LLVM code for the same loop, since every later stage takes time in proportion to it."""

from collections import Counter
from typing import Any

from llvmlite import ir
from numba.core import cgutils, lowering, types
from numba.core.compiler_machinery import register_pass
from numba.core.ir import Assign
from numba.core.typed_passes import BaseNativeLowering


class _Lower(lowering.Lower):
    def _is_counted(self, name: str) -> bool:
        """Return whether a variable holds a reference that must be given back."""
        return self.context.enable_nrt and self.context.data_model_manager[self.typeof(name)].contains_nrt_meminfo()

    def _find_singly_assigned_variable(self) -> None:
        """What is set once, at the function's entry, needs no place on the stack. Most arrays are such."""
        super()._find_singly_assigned_variable()
        assigned = {
            label: [each.target.name for each in block.find_insts(Assign)] for label, block in self.blocks.items()
        }
        counts = Counter(name for names in assigned.values() for name in names)
        at_entry = assigned[min(assigned)]
        self._singly_assigned_vars |= {name for name in at_entry if counts[name] == 1 and not self._is_counted(name)}

    def delvar(self, name: str) -> None:
        if self._is_counted(name):
            super().delvar(name)

    def _element(self, array: Any, index: Any) -> Any:
        """Return the pointer to `array[index]` if that is one element, and otherwise None."""
        kind, index_kind, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        kinds = index_kind.types if isinstance(index_kind, types.BaseTuple) else [index_kind]
        if type(kind) is not types.Array or len(kinds) != kind.ndim or self.context.enable_boundscheck:
            return None
        if not all(isinstance(each, types.Integer) and each.bitwidth == 64 for each in kinds):
            return None
        value, given, model = self.loadvar(array.name), self.loadvar(index.name), self.context.data_model_manager[kind]

        def field(name: str, *axis: int) -> Any:
            return builder.extract_value(value, [model.get_field_position(name), *axis])

        shape = [field("shape", axis) for axis in range(kind.ndim)]
        strides = [field("strides", axis) for axis in range(kind.ndim) if kind.layout == "A"]
        indices = [given] if kinds[0] is index_kind else cgutils.unpack_tuple(builder, given, kind.ndim)
        for axis, (each, place) in enumerate(zip(kinds, indices, strict=True)):
            if each.signed:
                from_end = builder.icmp_signed("<", place, ir.Constant(place.type, 0))
                indices[axis] = builder.select(from_end, builder.add(place, shape[axis]), place)
        return cgutils.get_item_pointer2(self.context, builder, field("data"), shape, strides, kind.layout, indices)

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        if (pointer := self._element(value, index)) is None:
            return super().lower_getitem(resty, expr, value, index, signature)
        kind = self.typeof(value.name)
        item = self.context.unpack_value(self.builder, kind.dtype, pointer, align=None if kind.aligned else 1)
        return self.context.cast(self.builder, item, kind.dtype, resty)

    def lower_setitem(self, target_var: Any, index_var: Any, value_var: Any, signature: Any) -> Any:
        if (pointer := self._element(target_var, index_var)) is None:
            return super().lower_setitem(target_var, index_var, value_var, signature)
        kind = self.typeof(target_var.name)
        item = self.context.cast(self.builder, self.loadvar(value_var.name), self.typeof(value_var.name), kind.dtype)
        return self.context.pack_value(self.builder, kind.dtype, item, pointer, align=None if kind.aligned else 1)


@register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(BaseNativeLowering):
    """Takes the place of Numba's `NativeLowering`."""

    _name = "armloop_lowering"
    lowering_class = _Lower

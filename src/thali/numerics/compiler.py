"""Numba's compiler, less the work that kernels do not need. It cuts the wait on first use by a third.

- A function that only borrows its arrays counts no references to them. Much of Numba's code is such counting.
- An inlined function is optimised and turned into machine code only as part of the kernels that call it.
- The wrapper that unpacks a kernel's Python arguments is not optimised.
"""

from contextlib import suppress
from typing import Any

from numba import _dynfunc, types
from numba.core import ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.errors import NumbaError
from numba.core.typed_passes import NativeLowering

_BORROWING = {"getattr", "build_tuple", "exhaust_iter", "getiter", "iternext", "pair_first", "cast", "null"}
_BASIC_INDEX = types.Integer | types.SliceType | types.EllipsisType | types.NoneType


def only_borrows(state: Any) -> bool:
    """Tell whether every array in a typed function is an argument or a view of one, and none is returned."""

    def is_counted(kind: Any) -> bool:
        return bool(state.targetctx.data_model_manager[kind].contains_nrt_meminfo())

    def is_view(value: Any) -> bool:
        if isinstance(state.typemap[value.value.name], types.BaseTuple):
            return True
        index = state.calltypes[value].args[1] if state.calltypes.get(value) else None
        return all(isinstance(part, _BASIC_INDEX) for part in getattr(index, "types", [index]))

    def borrows(statement: Any) -> bool:
        if isinstance(statement, ir.SetItem | ir.StaticSetItem):  # a slice is copied first if the two overlap
            return not is_counted(state.typemap[statement.value.name])
        if not isinstance(statement, ir.Assign) or not isinstance(value := statement.value, ir.Expr):
            return True
        if value.op == "call":
            called = getattr(state.typemap[value.func.name], "typing_key", None)
            if called in (enumerate, zip):
                return True
        if not is_counted(state.typemap[statement.target.name]):
            return True
        return is_view(value) if value.op in ("getitem", "static_getitem") else value.op in _BORROWING

    statements = (statement for block in state.func_ir.blocks.values() for statement in block.body)
    return not is_counted(state.return_type) and all(map(borrows, statements))


class _Library(JITCodeLibrary):  # type: ignore[misc]
    counts_references = True

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.name.startswith("_ZN7cpython") and not function.is_declaration:
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """Only the pruning of reference counts needs this first pass. The whole module is optimised later."""
        module.data_layout = self._codegen._data_layout
        if self.counts_references and module.name != "wrapper":
            super()._optimize_functions(module)


class _InlineLibrary(_Library):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _KernelLowering(NativeLowering):  # type: ignore[misc]
    _name, _library = "thali_kernel_lowering", _Library

    def run_pass(self, state: Any) -> Any:
        context = state.targetctx
        if only_borrows(state):
            with suppress(NumbaError):  # something in it allocates after all
                return self._lower(state, context.subtarget(enable_nrt=False))
        return self._lower(state, context)

    def _lower(self, state: Any, context: Any) -> Any:
        state.targetctx, state.library = context, self._library(context.codegen(), state.func_id.func_qualname)
        state.library.counts_references = context.enable_nrt
        state.library.enable_object_caching()
        return super().run_pass(state)


@register_pass(mutates_CFG=True, analysis_only=False)
class _InlineLowering(_KernelLowering):
    _name, _library = "thali_inline_lowering", _InlineLibrary

    def run_pass(self, state: Any) -> Any:
        state.flags.no_compile = True
        super().run_pass(state)
        lowered = state.cr
        # Numba knows a compiled function by its Python entry point. This one is never called.
        entry = _dynfunc.make_function(lowered.fndesc.lookup_module(), state.func_id.func_name, "", 0, lowered.env, ())
        state.targetctx.insert_user_function(entry, lowered.fndesc, [state.library])
        state.cr = lowered._replace(cfunc=entry)
        return True


class KernelCompiler(CompilerBase):  # type: ignore[misc]
    _lowering: type = _KernelLowering

    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [(self._lowering if step is NativeLowering else step, name) for step, name in pipeline.passes]
        pipeline.finalize()
        return [pipeline]


class InlineCompiler(KernelCompiler):
    _lowering = _InlineLowering

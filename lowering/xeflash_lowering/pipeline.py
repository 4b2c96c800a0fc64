"""The whole compiler, as a list of passes. Each stage is computed when it is first asked for.

    compilation = Compilation(function, find_target("xe2"))
    compilation.linalg, .online, .tiled      programs, with one operation for each kernel
    compilation.vector, .lowered             kernels, before and after the target's layouts
    compilation.llvm, .opencl, .artifact

Up to `vector`, a stage shows each launch's first variant. The launches that repack arrays
appear from `llvm` on. From there, equal kernels appear once, and kernels that sum the same terms
crosswise may share them.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from llvmlite import ir

from xeflash_runtime.artifact import Artifact, Manifest, Source

from .codegen.llvm.backend import assemble, module_text
from .codegen.llvm.emit import Signature, emit
from .codegen.manifest import manifest
from .codegen.memory import Memory
from .errors import CompileError
from .ir.expr import Tensor
from .ir.kernel import Kernel, Module
from .ir.program import Compute, Constant, Function
from .passes.fusion import fuse
from .passes.masks.simplify import simplify_masks
from .passes.masks.survey import survey_mask
from .passes.program.decompose_softmax import decompose_softmax
from .passes.program.doubles import without_f64
from .passes.program.fold_views import fold_views
from .passes.program.hoist_factors import hoist_factors
from .passes.program.operand_widths import match_operand_widths
from .passes.program.outputs import own_outputs, protect_buffers
from .passes.program.precision import settle_precision
from .passes.program.raise_loops import raise_loops
from .passes.softmax.match import first_softmax
from .passes.softmax.split_keys import split_keys
from .passes.tiling.chained_sums import separate_sums
from .passes.tiling.join_rows import as_scheduled
from .passes.tiling.peel_rows import peel_rows
from .passes.tiling.reorder import read_in_order
from .passes.tiling.share_axes import share_axes
from .passes.tiling.split_axes import split_axes
from .passes.tiling.split_sums import split_sum, unnest_sums
from .repeats import Repeat
from .schedule.nest import Nest, describe
from .schedule.operands import Operands
from .schedule.tiles import Schedule
from .targets.base import Target
from .targets.tuning import Settings
from .variants import Repacker, Variant, share_terms

PROGRAM_PASSES = (
    raise_loops,
    decompose_softmax,
    fold_views,
    without_f64,
    own_outputs,
    fuse,
    protect_buffers,
)
KERNEL_PASSES = (split_axes, settle_precision, share_axes, simplify_masks, hoist_factors)
_FEW_ROWS = 8
_LEAST_KEYS_IN_A_PART = 512
_LEAST_TERMS_IN_A_PART = 8192


def to_kernels(function: Function, avoid_f64: bool = False) -> Function:
    """The `linalg` stage. Only `avoid_f64`, for devices without f64, depends on the target."""
    for on_program in () if function.fused else PROGRAM_PASSES:
        if avoid_f64 or on_program is not without_f64:
            function = on_program(function)
    for on_kernel in KERNEL_PASSES:
        function = with_kernels(function, map(on_kernel, kernels_of(function)))
    return function


def kernels_of(function: Function) -> list[Compute]:
    return [operation for operation in function.body if isinstance(operation, Compute)]


def with_kernels(function: Function, kernels: Iterable[Compute]) -> Function:
    constants = (operation for operation in function.body if isinstance(operation, Constant))
    return replace(function, body=(*constants, *kernels))


def _parts(nest: Nest, schedule: Schedule) -> list[Compute]:
    """The kernels that a schedule would rather have, each with a schedule of its own."""
    if schedule.separates:
        return separate_sums(nest.compute)
    if schedule.peels_rows and nest.rows and first_softmax(nest.compute):
        return peel_rows(nest.compute, nest.rows, schedule.peels_rows)
    return [nest.compute]


@dataclass(frozen=True)
class Compilation:
    read: Function
    target: Target
    tuned: Mapping[str, Settings] = field(default_factory=dict)
    meanwhile: Callable[[], object] = lambda: None  # runs while LLVM's back end does

    @cached_property
    def linalg(self) -> Function:
        return to_kernels(self.read, avoid_f64=bool(self.target.f64_extensions))

    @cached_property
    def _planned(self) -> Function:
        """The kernels that this target launches."""
        kernels: list[Compute] = []
        waiting = [part for each in kernels_of(self.linalg) for part in unnest_sums(each)]
        while waiting:
            kernel = match_operand_widths(waiting.pop(0), self.target.units)
            nest = describe(kernel)
            if nest.size(nest.rows) <= _FEW_ROWS:  # with more, a transposing copy repays its cost
                kernel = read_in_order(kernel, self._memory)
                nest = describe(kernel)
            schedule = self.target.schedule(nest, Operands(nest, self._memory))
            if len(parts := _parts(nest, schedule)) > 1:
                waiting[:0] = parts
                continue
            if schedule.surveys:
                *surveys, kernel = survey_mask(kernel, nest.rows, schedule.rows)
                kernels += surveys
            busy = as_scheduled(nest, schedule).tiles(schedule)
            wanted = self.target.tiles_wanted(schedule) // busy if busy else 1
            length = nest.size(nest.long_axis)
            if first_softmax(kernel):
                kernels += split_keys(kernel, min(wanted, length // _LEAST_KEYS_IN_A_PART))
            else:
                kernels += split_sum(kernel, min(wanted, length // _LEAST_TERMS_IN_A_PART))
        return with_kernels(self.linalg, kernels)

    @cached_property
    def _memory(self) -> Memory:
        return Memory(self.linalg)

    @cached_property
    def _variants(self) -> list[Variant]:
        return [
            Variant(f"kernel{number}", describe(kernel), self.target, self._memory, self.tuned)
            for number, kernel in enumerate(kernels_of(self._planned))
        ]

    @property
    def schedules(self) -> list[tuple[Nest, Schedule]]:
        return [(variant.nest, variant.schedule) for variant in self._variants]

    def _program(self, stage: Callable[[Variant], Compute]) -> Function:
        return with_kernels(self._planned, map(stage, self._variants))

    @cached_property
    def online(self) -> Function:
        return self._program(lambda variant: variant.online)

    @cached_property
    def tiled(self) -> Function:
        return self._program(lambda variant: variant.tiled)

    @cached_property
    def vector(self) -> Module:
        return Module(self._planned, tuple((variant.vector,) for variant in self._variants))

    @cached_property
    def lowered(self) -> Module:
        launches = (tuple(each.lowered for each in first.launch) for first in self._variants)
        return Module(self._planned, tuple(launches))

    @property
    def repacked(self) -> list[list[Tensor]]:
        """For each launch of `lowered`, the arrays that a call copies first if they do not suit."""
        return [[*first.launch[0].operands.repacked] for first in self._variants]

    @cached_property
    def _launches(self) -> list[tuple[Compute, tuple[Kernel | Repeat, ...]]]:
        """With those that repack, and with the temporaries placed."""
        repacker = Repacker(self.target, self._memory)
        for choices in share_terms(self._variants):
            repacker.add(*choices)
        self._memory.allocate(
            [
                [(x.original, x.tensors) if isinstance(x, Repeat) else (x, {}) for x in variants]
                for _, variants in repacker.launches
            ]
        )
        return repacker.launches

    @cached_property
    def _emitted(self) -> tuple[ir.Module, dict[Kernel, Signature]]:
        module = ir.Module("xeflash")
        kernels = [x for _, variants in self._launches for x in variants if isinstance(x, Kernel)]
        signatures = {k: emit(k, self._memory, self.target.machine(module)) for k in kernels}
        return module, signatures

    @cached_property
    def _manifest(self) -> Manifest:
        signatures = dict(self._emitted[1])

        def launched(variant: Kernel | Repeat) -> Kernel:
            if isinstance(variant, Kernel):
                return variant
            kernel, signature = variant.launched(signatures[variant.original], self._memory)
            signatures[kernel] = signature
            return kernel

        function = with_kernels(self._planned, (compute for compute, _ in self._launches))
        launches = tuple(tuple(map(launched, variants)) for _, variants in self._launches)
        try:
            return manifest(Module(function, launches), signatures, self._memory, self.target)
        except CompileError as error:  # a size that no formula can express
            raise CompileError(error.message, self.read.location, error.note) from None

    @cached_property
    def llvm(self) -> str:
        return module_text(self._emitted[0])

    @cached_property
    def _source(self) -> Source | None:
        if "spirv" not in self.target.backend.triple:
            return None
        from .codegen.opencl import print_source  # most compilations never need it

        return print_source(*self._emitted, self._memory, self.target)

    @property
    def opencl(self) -> str:
        assert self._source is not None, f"{self.target.name} has no OpenCL C"
        return self._source.text

    @property
    def artifact_with_source(self) -> Artifact:
        return replace(self.artifact, manifest=replace(self.artifact.manifest, source=self._source))

    @cached_property
    def artifact(self) -> Artifact:
        def meanwhile() -> object:
            return self._manifest, self.meanwhile()

        binary = assemble(lambda: self.llvm, self.target.backend, meanwhile)
        return Artifact(self._manifest, binary)

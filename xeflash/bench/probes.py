"""Loops in LLVM IR that do nothing but multiply, or nothing but read."""

from dataclasses import dataclass

_LINE = 64


@dataclass(frozen=True)
class Instruction:
    """`intrinsic` takes a running value and two operands, so no product can leave the loop."""

    feature: str
    dtypes: tuple[str, ...]
    intrinsic: str
    operand: str
    total: str
    flops: int

    @property
    def flops_per_step(self) -> int:
        return self.flops * self.chains

    @property
    def chains(self) -> int:
        """Well over the latency times the units, as far as the registers allow."""
        return 12 if self.feature in ("sse2", "avx", "avxvnni") else 24

    def loop(self) -> str:
        operand, total = self.operand, self.total
        phis, calls, stores, loads = [], [], [], []
        for n in range(self.chains):
            arguments = f"{total} %sum{n}, {operand} %a, {operand} %b"
            loads.append(f"%start{n} = load volatile {total}, ptr %data, align 1")
            phis.append(f"%sum{n} = phi {total} [%start{n}, %entry], [%next{n}, %loop]")
            calls.append(f"%next{n} = call {total} @{self.intrinsic}({arguments})")
            stores.append(f"store volatile {total} %next{n}, ptr %sink")
        loads += (f"%{name} = load volatile {operand}, ptr %data, align 1" for name in "ab")
        return _function([f"%sink = alloca {total}", *loads], phis, calls, stores)


@dataclass(frozen=True)
class TileInstruction(Instruction):
    """AMX: four sums of 16 by 16, from two tiles of each operand."""

    @property
    def flops_per_step(self) -> int:
        return self.flops * 4

    def loop(self) -> str:
        palette, widths, heights = [1] + [0] * 15, [_LINE, 0] * 8 + [0] * 16, [16] * 8 + [0] * 8
        configuration = ", ".join(f"i8 {byte}" for byte in palette + widths + heights)
        before = ["%shapes = alloca <64 x i8>", f"store <64 x i8> <{configuration}>, ptr %shapes"]
        before.append("call void @llvm.x86.ldtilecfg(ptr %shapes)")
        products = [
            f"call void @{self.intrinsic}(i8 {n}, i8 {4 + n // 2}, i8 {6 + n % 2})"
            for n in range(4)
        ]
        return _function(before, [], products, ["call void @llvm.x86.tilerelease()"])


def _fma(feature: str, lanes: int, element: str = "float") -> Instruction:
    vector = f"<{lanes} x {element}>"
    dtypes, bits = (("f32", "bf16", "f16"), 32) if element == "float" else (("f16",), 16)
    return Instruction(feature, dtypes, f"llvm.fmuladd.v{lanes}f{bits}", vector, vector, 2 * lanes)


INSTRUCTIONS = (
    _fma("sse2", 4),
    _fma("avx", 8),
    _fma("avx512f", 16),
    _fma("avx512fp16", 32, "half"),
    _fma("neon", 4),
    _fma("fullfp16", 8, "half"),
    Instruction(
        "avx512bf16",
        ("bf16",),
        "llvm.x86.avx512bf16.dpbf16ps.512",
        "<32 x bfloat>",
        "<16 x float>",
        64,
    ),
    Instruction("bf16", ("bf16",), "llvm.aarch64.neon.bfmmla", "<8 x bfloat>", "<4 x float>", 32),
    Instruction(
        "avx512vnni", ("i8",), "llvm.x86.avx512.vpdpbusd.512", "<64 x i8>", "<16 x i32>", 128
    ),
    Instruction("avxvnni", ("i8",), "llvm.x86.avx512.vpdpbusd.256", "<32 x i8>", "<8 x i32>", 64),
    TileInstruction("amx-int8", ("i8",), "llvm.x86.tdpbssd", "", "", 2 * 16 * 16 * 64),
    TileInstruction("amx-bf16", ("bf16",), "llvm.x86.tdpbf16ps", "", "", 2 * 16 * 16 * 32),
    TileInstruction("amx-fp16", ("f16",), "llvm.x86.tdpfp16ps", "", "", 2 * 16 * 16 * 32),
)


@dataclass(frozen=True)
class Reader:
    """Reads `streams` equal parts of a buffer side by side, a cache line of each in a step."""

    streams: int
    prefetch_bytes: int

    @property
    def bytes_per_step(self) -> int:
        return self.streams * _LINE

    def loop(self) -> str:
        body: list[str] = []
        for n in range(self.streams):
            body += (
                f"%first{n} = mul i64 %steps, {n}",
                f"%line{n} = add i64 %first{n}, %step",
                f"%at{n} = getelementptr [{_LINE} x i8], ptr %data, i64 %line{n}",
                f"%read{n} = load volatile <8 x i64>, ptr %at{n}, align {_LINE}",
            )
            if self.prefetch_bytes:
                body += (
                    f"%ahead{n} = getelementptr i8, ptr %at{n}, i64 {self.prefetch_bytes}",
                    f"call void @llvm.prefetch.p0(ptr %ahead{n}, i32 0, i32 2, i32 1)",
                )
        return _function([], [], body, [])


READERS = tuple(Reader(streams, ahead) for streams in (1, 2, 4, 8, 16) for ahead in (0, 1024, 4096))


def _function(before: list[str], phis: list[str], body: list[str], after: list[str]) -> str:
    return "\n".join(
        [
            'define void @probe(ptr %data, i64 %steps) "min-legal-vector-width"="512" {',
            "entry:",
            *before,
            "br label %loop",
            "loop:",
            "%step = phi i64 [0, %entry], [%following, %loop]",
            *phis,
            *body,
            "%following = add i64 %step, 1",
            "%more = icmp slt i64 %following, %steps",
            "br i1 %more, label %loop, label %exit",
            "exit:",
            *after,
            "ret void",
            "}",
        ]
    )

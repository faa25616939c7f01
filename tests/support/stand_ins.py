"""Plain OpenCL C for vendors' instructions, written from their specifications.

With these, any driver runs the kernels around the instructions, and so checks their indices, signs
and layouts. Of the instructions themselves, `make gpu-compilers` compiles NVIDIA's,
Intel's and AMD's.
"""

import re

from gpuacc.devices.vendors import quirks_of
from gpuacc.module.kernels import program_source
from tests.support.matrix_stand_ins import stand_ins_for

# Functions that take local memory are not static: PoCL would then share it between its threads.
_PRELUDE = """
#define SEAT (get_local_id(1) * get_local_size(0) + get_local_id(0))

static int four_products(int4 a, int4 b) { const int4 p = a * b; return p.x + p.y + p.z + p.w; }
#define UNSIGNED(a) convert_int4(as_uchar4(a))
#define SIGNED(a) convert_int4(as_char4(a))
#define arm_dot(a, b) four_products(convert_int4(a), convert_int4(b))
#define qcom_dot8_acc(a, b, sum) (sum + four_products(SIGNED(a), UNSIGNED(b)))
#define dp4a_u32_s32(a, b, sum) (sum + four_products(UNSIGNED(a), SIGNED(b)))

static float half_of(uint pair, int i) {
    const uint bits = pair >> 16 * i;
    return as_float((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112f;
}

// PTX ISA, "Matrix Fragments for mma.m16n8k16 with floating point type", and the same for
// m16n8k32. Both have eight words along the sum, and a lane has six words.
#define LEFT(k) warp[6 * (row % 8 * 4 + k % 4) + row / 8 + 2 * (k / 4)]
#define RIGHT(k) warp[6 * (column * 4 + k % 4) + 4 + k / 4]
#define HALVES(a, b) (half_of(a, 0) * half_of(b, 0) + half_of(a, 1) * half_of(b, 1))
#define BYTES(a, b) four_products(UNSIGNED(a), SIGNED(b))
#define LEVELS(a, b) four_products(SIGNED(a), UNSIGNED(b))
#define MMA(NAME, T, PRODUCT) \\
T NAME##_sum(__local const uint *warp, int lane, int i) { \\
    const int row = lane / 4 + 8 * (i / 2), column = lane % 4 * 2 + i % 2; \\
    T sum = 0; \\
    for (int k = 0; k < 8; ++k) sum += PRODUCT(LEFT(k), RIGHT(k)); \\
    return sum; \\
} \\
T##4 NAME(uint4 a, uint2 b, T##4 sums, __local uint *scratch) { \\
    __local uint *warp = scratch + SEAT / 32 * 32 * 6; \\
    const int lane = SEAT % 32; \\
    barrier(CLK_LOCAL_MEM_FENCE); \\
    vstore4(a, 0, warp + 6 * lane); \\
    vstore2(b, 0, warp + 6 * lane + 4); \\
    barrier(CLK_LOCAL_MEM_FENCE); \\
    return sums + (T##4)(NAME##_sum(warp, lane, 0), NAME##_sum(warp, lane, 1), \\
                         NAME##_sum(warp, lane, 2), NAME##_sum(warp, lane, 3)); \\
}
MMA(mma_product, float, HALVES) MMA(mma_dots, int, BYTES) MMA(mma_level_dots, int, LEVELS)
"""

_KHRONOS_DOT = """
#define dot_acc_sat_4x8packed_us_int(a, b, sum) add_sat(sum, four_products(UNSIGNED(a), SIGNED(b)))
#define dot_acc_sat_4x8packed_ss_int(a, b, sum) add_sat(sum, four_products(SIGNED(a), SIGNED(b)))
"""

# Sub-groups of 16, which all the work-group's items enter together.
_SUB_GROUPS = """
#define get_sub_group_id() (SEAT / 16)
#define get_sub_group_local_id() (SEAT % 16)
#define get_num_sub_groups() (get_local_size(0) * get_local_size(1) / 16)
#define sub_group_broadcast(x, lane) summed(x, lane, 1, scratch)
#define sub_group_reduce_add(x) summed(x, 0, 16, scratch)
#define SUMMED(T) \\
__attribute__((overloadable)) T summed(T x, int first, int count, __local uint *scratch) { \\
    barrier(CLK_LOCAL_MEM_FENCE); \\
    scratch[SEAT] = as_uint(x); \\
    barrier(CLK_LOCAL_MEM_FENCE); \\
    T sum = 0; \\
    for (int i = first; i < first + count; ++i) sum += as_##T(scratch[SEAT / 16 * 16 + i]); \\
    return sum; \\
}
SUMMED(float) SUMMED(int) SUMMED(uint)
"""


def source_with_stand_ins(profile):
    """Replaces `program_source`. What a device with this profile really has is left to it."""

    def source(kernels):
        prelude = _PRELUDE + _KHRONOS_DOT * ("cl_khr_integer_dot_product" not in profile.extensions)
        text = program_source(kernels)
        prelude += stand_ins_for(text, profile)
        if "cl_intel_subgroups" not in profile.extensions:
            prelude += _SUB_GROUPS
            text = re.sub(r"__attribute__\(\(intel_reqd_sub_group_size.*", "", text)
        if not quirks_of(profile).inline_ptx:
            text = re.sub(
                r'__asm__\("dp4a.u32.s32 .*', "sum = dp4a_u32_s32(quants, weights, sum);", text
            )
            text = re.sub(r"(?s)static \w+ warp_(product|dots|level_dots).*?\n}", "", text)
            for name in ("product", "dots", "level_dots"):
                prelude += f"#define warp_{name}(a, b, sums) mma_{name}(a, b, sums, scratch)\n"
        return prelude + re.sub(r"(?m)^{$", "{ __local uint scratch[256 * 6];", text)

    return source

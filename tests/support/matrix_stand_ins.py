"""Plain OpenCL C for Intel's and AMD's instructions, as `stand_ins.py` has it for others'.

A sub-group or a wave is one row of a work-group. Each lane's operands pass through `scratch`.
"""

_SHARED = """
#define LANE get_local_id(0)
#define LANES get_local_size(0)
#define WAVE(words) (scratch + get_local_id(1) * LANES * (words))
#define TWO_HALVES(a, b) (half_of(a, 0) * half_of(b, 0) + half_of(a, 1) * half_of(b, 1))
#define BYTES_AS(is_signed, word) ((is_signed) ? SIGNED(word) : UNSIGNED(word))
"""

# cl_intel_subgroups and cl_intel_subgroups_short: component i is p[lane + i * lanes].
_BLOCK_READS = """
#define STRIDED(p, i) (p)[LANE + (i) * LANES]
#define FOUR(p, i) STRIDED(p, i), STRIDED(p, i + 1), STRIDED(p, i + 2), STRIDED(p, i + 3)
#define intel_sub_group_block_read4(p) (uint4)(FOUR(p, 0))
#define intel_sub_group_block_read8(p) (uint8)(FOUR(p, 0), FOUR(p, 4))
#define intel_sub_group_block_read_us4(p) (ushort4)(FOUR(p, 0))
#define intel_sub_group_block_read_us8(p) (ushort8)(FOUR(p, 0), FOUR(p, 4))
"""

# cl_intel_subgroup_matrix_multiply_accumulate: component m of `a` is the lane's part of row m,
# with the lanes in order along it. `b` and the sums are the lane's column.
_DPAS = """
#define DPAS(NAME, A, B, T, PRODUCT) \\
__attribute__((overloadable)) T##8 NAME(A##8 a, B##8 b, T##8 sums, __local uint *rows) { \\
    A parts[8]; B column[8]; T results[8]; \\
    vstore8(a, 0, parts); vstore8(b, 0, column); vstore8(sums, 0, results); \\
    barrier(CLK_LOCAL_MEM_FENCE); \\
    for (int m = 0; m < 8; ++m) ((__local A *)rows)[m * LANES + LANE] = parts[m]; \\
    barrier(CLK_LOCAL_MEM_FENCE); \\
    for (int i = 0; i < 64; ++i) results[i / 8] += PRODUCT(rows[i], (uint)column[i % 8]); \\
    return vload8(0, results); \\
}
#define I8_U8(a, b) four_products(SIGNED(a), UNSIGNED(b))
DPAS(dpas_f16, short, int, float, TWO_HALVES) DPAS(dpas_f16, int, int, float, TWO_HALVES)
DPAS(dpas_i8_u8, short, uint, int, I8_U8) DPAS(dpas_i8_u8, int, uint, int, I8_U8)
#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, sums) dpas_f16(a, b, sums, WAVE(8))
#define intel_sub_group_i8_u8_matrix_mad_k32(a, b, sums) dpas_i8_u8(a, b, sums, WAVE(8))
"""

# RDNA 3 in waves of 32, as AMD's matrix instruction calculator has it: lanes n and n + 16 both
# hold row n of `a` and column n of `b`, and component i of the sums is in row 2 * i + lane / 16.
# Each half of the wave reads the other's copy of `a`, so that copies that differ show.
_WMMA = """
#define WMMA(NAME, V, WORDS, T, PRODUCT) \\
T##8 NAME(bool is_a, V##WORDS a, bool is_b, V##WORDS b, T##8 sums, __local uint *rows) { \\
    V column[WORDS]; T results[8]; \\
    vstore##WORDS(b, 0, column); vstore8(sums, 0, results); \\
    barrier(CLK_LOCAL_MEM_FENCE); \\
    vstore##WORDS(as_uint##WORDS(a), LANE ^ 16, rows); \\
    barrier(CLK_LOCAL_MEM_FENCE); \\
    for (int i = 0; i < 8 * WORDS; ++i) { \\
        const int row = LANE / 16 * 16 + i / WORDS * 2 + LANE / 16; \\
        results[i / WORDS] += PRODUCT(rows[row * WORDS + i % WORDS], (uint)column[i % WORDS]); \\
    } \\
    return vload8(0, results); \\
}
#define IU8(a, b) four_products(BYTES_AS(is_a, a), BYTES_AS(is_b, b))
WMMA(wmma_f16, uint, 8, float, TWO_HALVES) WMMA(wmma_iu8, int, 4, int, IU8)
#undef as_half16
#define as_half16 as_uint8
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, sums) wmma_f16(0, a, 0, b, sums, WAVE(8))
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(is_a, a, is_b, b, sums, clamps) \\
    wmma_iu8(is_a, a, is_b, b, sums, WAVE(4))
"""

_AMD_DOTS = """
#define __builtin_amdgcn_sudot4(is_a, a, is_b, b, sum, clamps) \\
    (sum + four_products(BYTES_AS(is_a, a), BYTES_AS(is_b, b)))
#define __builtin_amdgcn_sdot4(a, b, sum, clamps) (sum + four_products(SIGNED(a), SIGNED(b)))
"""


def stand_ins_for(text, profile):
    """Returns the definitions that a program needs and a device with this profile lacks."""
    lacks_dpas = "cl_intel_subgroup_matrix_multiply_accumulate" not in profile.extensions
    is_amd = "cl_amd_media_ops" in profile.extensions
    parts = (
        _BLOCK_READS * ("cl_intel_subgroups" not in profile.extensions),
        _DPAS * ("matrix_mad" in text and lacks_dpas),
        _WMMA * ("amdgcn_wmma" in text and not is_amd),
        _AMD_DOTS * (not is_amd),
    )
    return _SHARED + "".join(parts)

"""Listings are read rightly. Those here are made up in each compiler's form."""

import pytest

from tools.gpu_compilers import listings

_MALI = """block0 {
   FMA.f32 %1, %2, %3
}
   MOV.i32 r0, 0x0
   FMA.f32 r1, r2, r3, r1
   IMUL.i32 r4, r5, r6
   FMA.f32 r7, r2, r3, r7
   BRANCHZ.eq.reconverge r0, offset:-4
   FMA.f32 r1, r2, r3, r1
   BRANCHZ.eq.reconverge 0x0, offset:-7
shader: 7 instrs, 1 threads, 2 loops, 3:5 spills:fills
"""
_ADRENO = """Native code for the first build
mad.f32 r0.x, r1.x, r2.x, r0.x
; 16 max_waves
Native code for the second
l1:
(sy)(rpt3)mad.f32 r0.x, r1.x, (r)r2.x, (r)r0.x
(nop2) add.u r3.x, r3.x, 16
br p0.x, #l1
stp.u32 p[r4.x], r0.x, 4
; 8 max_waves
"""
_APPLE = """shader: MESA_SHADER_COMPUTE
   0: 3a00   ffma     r0, r1, r2, r0
   8: 0e00   iadd     r3, r3, 1
  10: 00c0   jmp_any  -16
   0: 0501   load     r0, du0
CS shader: 32 scratch, 512 threads, 1 loops, 2:2 spills:fills
"""
_AMD = """ BB0:
BB1:
\tv_mul_lo_u32 v3, v4, v5 ; d2850003
\tv_fma_f32 v0, v1, v2, v0 ; d1cb0000
\ts_cbranch_scc0 BB1 ; bf84fffb
Spilled SGPRs: 1
Spilled VGPRs: 2
Max Waves: 5
"""
_INTEL = """simd_size: 16
spill_size: 64
L0:
L16:
        mad (16|M0)  r1.0<1>:f  r1.0<8;1>:f  r2.0<0;0>:f  r3.0<1>:f
        mad (16|M0)  r4.0<1>:d  r4.0<8;1>:d  r5.0<0;0>:d  28:w
(W&f0.0) jmpi  L16
"""


@pytest.mark.parametrize(
    ("read", "arguments", "expected"),
    [
        (listings.mali, (_MALI, 16), (3, 16, 2)),
        (listings.adreno, (_ADRENO, 16), (1, 16, 2)),
        (listings.apple, (_APPLE, 0), (2, 32, 3)),
        (listings.amd_mesa, (_AMD, 8), (3, 8, 3)),
        (listings.intel, (_INTEL,), (2, 64, 3)),
    ],
    ids=["mali", "adreno", "apple", "amd", "intel"],
)
def test_counts(read, arguments, expected):
    counts = read(*arguments)
    assert (counts.spills, counts.scratch_bytes, counts.slots_per_multiply) == expected
    assert counts.occupancy == 0.5


def test_a_listing_of_another_form_is_not_taken_for_one_without_spills():
    with pytest.raises(ValueError, match="spills"):
        listings.mali(_MALI.replace("spills:fills", "stores"), 0)

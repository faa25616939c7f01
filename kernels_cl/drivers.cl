// What starts every program. A paragraph with a name that ends in N is made for each vector width.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif
#ifdef cl_khr_subgroups
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif
#ifdef cl_arm_integer_dot_product_int8
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#endif
#ifdef cl_qcom_dot_product8
#pragma OPENCL EXTENSION cl_qcom_dot_product8 : enable
#endif

// PoCL's own functions move 8-bit and 16-bit lanes one by one.
#if POCL_DEVICE_ADDRESS_BITS && (defined(__x86_64__) || defined(__aarch64__))

#undef vloadN
#undef vstoreN
#define vloadN(offset, base) ({ \
    typedef __typeof__((0, *(base))) Lanes __attribute__((ext_vector_type(LANES))); \
    Lanes loaded; \
    __builtin_memcpy(&loaded, (base) + (offset) * LANES, sizeof loaded); \
    loaded; })
#define vstoreN(value, offset, base) ({ \
    const __typeof__((0, value)) stored = (value); \
    __builtin_memcpy((base) + (offset) * LANES, &stored, sizeof stored); })

#endif

// On Arm, so do its conversions.
#if POCL_DEVICE_ADDRESS_BITS && defined(__aarch64__)

#undef convert_charN
#undef convert_ucharN
#undef convert_shortN
#undef convert_intN
#undef convert_floatN
#define convert_charN(x) __builtin_convertvector(x, charN)
#define convert_ucharN(x) __builtin_convertvector(x, ucharN)
#define convert_shortN(x) __builtin_convertvector(x, shortN)
#define convert_intN(x) __builtin_convertvector(x, intN)
#define convert_floatN(x) __builtin_convertvector(x, floatN)

#endif

// PoCL converts fewer than four float16 values without the processor's instruction.
#if POCL_DEVICE_ADDRESS_BITS && (defined(__F16C__) || defined(__aarch64__))
#undef vload_half
#undef vstore_half
#undef vload_half2
#undef vstore_half2
#undef vloada_half2
#undef vstorea_half2
#define vload_half(offset, base) __builtin_load_halff((base) + (offset))
#define vstore_half(value, offset, base) __builtin_store_halff(value, (base) + (offset))
#define vload_half2(offset, base) \
    (float2)(vload_half(2 * (offset), base), vload_half(2 * (offset) + 1, base))
#define vstore_half2(value, offset, base) ({ \
    const float2 pair = (value); \
    vstore_half(pair.x, 2 * (offset), base); \
    vstore_half(pair.y, 2 * (offset) + 1, base); })
#define vloada_half2 vload_half2
#define vstorea_half2 vstore_half2
#endif

// On Arm, it does so for any number of them. LLVM 15 has the instruction only for four at a time.
// Assembly would not do: PoCL 5 and 6 abort on it in a kernel with several work-items in a group.
#if POCL_DEVICE_ADDRESS_BITS && defined(__aarch64__)
typedef _Float16 FourHalves __attribute__((ext_vector_type(4)));

#if LANES >= 4
#undef vload_halfN
#undef vstore_halfN
#undef vloada_halfN
#undef vstorea_halfN
#define vload_halfN(offset, base) ({ \
    FourHalves as_halves[LANES / 4]; \
    union { floatN all; float4 fours[LANES / 4]; } as_floats; \
    __builtin_memcpy(as_halves, (base) + (offset) * LANES, sizeof as_halves); \
    for (int four = 0; four < LANES / 4; ++four) \
        as_floats.fours[four] = __builtin_convertvector(as_halves[four], float4); \
    as_floats.all; })
#define vstore_halfN(value, offset, base) ({ \
    FourHalves to_halves[LANES / 4]; \
    union { floatN all; float4 fours[LANES / 4]; } of_floats = {value}; \
    for (int four = 0; four < LANES / 4; ++four) \
        to_halves[four] = __builtin_convertvector(of_floats.fours[four], FourHalves); \
    __builtin_memcpy((base) + (offset) * LANES, to_halves, sizeof to_halves); })
#define vloada_halfN vload_halfN
#define vstorea_halfN vstore_halfN
#endif

#endif

// NVIDIA's own functions move float16 lanes one by one.
#ifdef __NV_CL_C_VERSION

#undef vloada_halfN
#undef vstorea_halfN
#define vloada_halfN(offset, base) ({ \
    const ushortN loaded = ((__global const ushortN *)(base))[offset]; \
    vload_halfN(0, (__private const half *)&loaded); })
#define vstorea_halfN(value, offset, base) ({ \
    ushortN stored; \
    vstore_halfN(value, 0, (__private half *)&stored); \
    ((__global ushortN *)(base))[offset] = stored; })

#endif

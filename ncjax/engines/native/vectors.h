/* Vectors of LANES floats, in the extensions that GCC and Clang share, and the arithmetic that the kernel needs. */
#pragma once

#include <math.h>
#include <stdint.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#if defined(__AVX512F__)
#include <immintrin.h>
enum { LANES = 16 };
#define X86(name) _mm512_##name##_ps
#elif defined(__AVX2__)
#include <immintrin.h>
enum { LANES = 8 };
#define X86(name) _mm256_##name##_ps
#else
enum { LANES = 4 };
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef uint32_t bits __attribute__((vector_size(4 * LANES))); // a vec's bits; as a mask, all or none in each lane
typedef int32_t signed_bits __attribute__((vector_size(4 * LANES)));

#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define EACH(i, n) for (int64_t i = 0; i < (n); i++)

/* The kernel's speed comes from these two. An INLINE function is compiled afresh for each constant that it is given,
   and an UNROLLED loop's counter is such a constant. So

       UNROLLED (kind, KINDS) { if (kind == wanted) { work(kind); } }

   makes a copy of `work` for each kind, with no test of the kind left inside, and chooses among them once. */
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__ // it would follow GCC's form before inlining, while n is still unknown
#define UNROLLED(i, n) _Pragma("clang loop unroll(full)") for (int i = 0; i < (n); i++)
#else
#define UNROLLED(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); i++)
#endif

/* A function that is never inlined. In its caller's body, its loops would be short of registers. */
#define APART static __attribute__((noinline))

/* The value in every lane. */
INLINE vec all(float value) {
    return value - (vec){0};
}

/* `yes` in the lanes of the mask, and `no` in the others. */
INLINE vec choose(bits where, vec yes, vec no) {
    return (vec)((where & (bits)yes) | (~where & (bits)no));
}

/* Whether the mask has any lane. */
INLINE int in_any_lane(bits mask) {
    uint32_t any = 0;
    EACH (lane, LANES) {
        any |= mask[lane];
    }
    return any != 0;
}

/* In each lane, the sum of the lanes that are a multiple of `period` away, which is a power of two. */
INLINE vec across_lanes(vec sum, int64_t period) {
    UNROLLED (level, 4) {
        int apart = 1 << level;
        if (apart < LANES && period <= apart) {
            vec other;
            UNROLLED (lane, LANES) {
                other[lane] = sum[(lane ^ apart) % LANES];
            }
            sum += other;
        }
    }
    return sum;
}

/* values[index] in each lane. */
INLINE vec look_up(const float *values, signed_bits index) {
    vec found;
    UNROLLED (lane, LANES) {
        found[lane] = values[index[lane]];
    }
    return found;
}

/* One column of some rows, a row in each lane.
   rows: (LANES) */
INLINE vec across_rows(const float *const *rows, int64_t column) {
    vec found;
    UNROLLED (lane, LANES) {
        found[lane] = rows[lane][column];
    }
    return found;
}

/* The greater in each lane. It keeps a NaN in v. The extensions have no way to ask for x86's one instruction. */
INLINE vec at_least(vec v, vec limit) {
#ifdef X86
    return X86(max)(limit, v);
#else
    return choose((bits)(v < limit), limit, v);
#endif
}

/* The lesser in each lane. It keeps a NaN in v. */
INLINE vec at_most(vec v, vec limit) {
#ifdef X86
    return X86(min)(limit, v);
#else
    return choose((bits)(v > limit), limit, v);
#endif
}

/* 1 or -1; a zero or a NaN stays as it is. */
INLINE vec sign(vec v) {
    return choose((bits)(v > 0), all(1), choose((bits)(v < 0), all(-1), v));
}

/* Roots share one slow unit with division, and Adam's step waits for it. AVX-512 has an estimate of 14 bits, which one
   of Newton's steps makes good to rounding. */
INLINE vec square_root(vec v) {
#ifdef __AVX512F__
    vec inverse = _mm512_rsqrt14_ps(v);
    vec root = v * inverse;
    __mmask16 is_number = _mm512_cmp_ps_mask(root, root, _CMP_ORD_Q); // otherwise v is 0, infinite or NaN: its own root
    return _mm512_mask_mov_ps(v, is_number, root + (0.5f * root) * (1 - root * inverse));
#else
    UNROLLED (lane, LANES) {
        v[lane] = sqrtf(v[lane]);
    }
    return v;
#endif
}

/* e^x = 2^n 2^r, for the nearest whole n. It overflows to infinity.
   The polynomial is within 2e-7 of 2^r, and is summed in pairs, since a core can overlap only a few long chains. */
INLINE vec exponential(vec x) {
    const float log2_e = 1.44269504f;
    const float shift = 12582912 + 127; // adding it leaves n, biased as an exponent is, in the low bits
    vec power = at_most(at_least(x * log2_e, all(-127)), all(128));
    vec shifted = power + shift;
    vec r = power - (shifted - shift);
    vec rr = r * r;
    vec series =
        (1 + r * 0.693146978f) + rr * ((0.240222421f + r * 0.0555073375f) + rr * (0.00967151297f + r * 0.00132647274f));
    return series * (vec)((bits)shifted << 23);
}

/* log x, for finite x of at least 1, or NaN. With x = 2^n m and m near 1, log m = 2 atanh((m - 1) / (m + 1)). */
INLINE vec logarithm(vec x) {
    const float log_2 = 0.693147181f;
    bits exponent = ((bits)x - 0x3f3504f3) >> 23; // those are the bits of the square root of 1/2
    vec m = (vec)((bits)x - (exponent << 23));
    vec t = (m - 1) / (m + 1);
    vec tt = t * t;
    vec n = (vec)(exponent | 0x4b000000) - 8388608; // the exponent as a float, by way of the bits of 2^23
    vec found = n * log_2 + t * (2 + tt * (2.f / 3 + tt * (2.f / 5 + tt * (2.f / 7 + tt * (2.f / 9)))));
    return choose((bits)(x == x), found, x);
}

/* 1 / (1 + e^-z), where e^-z = 2^n 2^r as above. The ratio above / below is within 5e-7 of 2^r, and shares the one
   division. At the limits of z, 2^n is infinite or 0, so the result is exactly 0 or 1. */
INLINE vec sigmoid(vec z) {
    const float log2_e = 1.44269504f;
#ifdef __AVX512DQ__ // it has instructions for a number's fraction and for 2 to its floor, which need no limits
    vec power = 0.5f - z * log2_e;
    vec r = _mm512_reduce_ps(power, _MM_FROUND_TO_NEG_INF) - 0.5f;
    vec two_to_n = _mm512_scalef_ps(all(1), power);
#else
    const float shift = 12582912 + 127;
    vec limited = at_most(at_least(z, all(-88.7f)), all(88));
    vec shifted = shift - limited * log2_e;
    vec r = (shift - shifted) - limited * log2_e;
    vec two_to_n = (vec)((bits)shifted << 23);
#endif
    vec even = r * r + 25.0391067f;
    vec above = even + r * 8.67783884f;
    vec below = even - r * 8.67783884f;
    return below / (below + above * two_to_n);
}

/* Makes this thread take subnormal numbers, which are very slow, for 0, as XLA does. Returns the mode that it had. */
INLINE unsigned flush_subnormals(void) {
#ifdef __SSE__
    const unsigned in_results = 0x8000;
    const unsigned in_operands = 0x40;
    unsigned mode = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(mode | in_results | in_operands);
    return mode;
#else
    return 0;
#endif
}

INLINE void restore_float_mode(unsigned mode) {
#ifdef __SSE__
    __builtin_ia32_ldmxcsr(mode);
#else
    (void)mode;
#endif
}

/* The floats in the widest vectors that the processor has, and whose registers the system saves.
   `__builtin_cpu_supports` would be shorter, but in a library that Zig has linked it finds nothing. */
static int most_lanes(void) {
#ifdef __x86_64__
    const unsigned basics = bit_FMA | bit_OSXSAVE;
    const unsigned avx512 = bit_AVX512F | bit_AVX512DQ;
    const unsigned avx2_registers = 0x06;
    const unsigned avx512_registers = 0xe6;
    unsigned a, b, c, d, saved;
    if (__get_cpuid(1, &a, &b, &c, &d) && (c & basics) == basics && __get_cpuid_count(7, 0, &a, &b, &c, &d)) {
        __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
        if (b & bit_AVX2 && (saved & avx2_registers) == avx2_registers) {
            return (b & avx512) == avx512 && (saved & avx512_registers) == avx512_registers ? 16 : 8;
        }
    }
#endif
    return 4;
}

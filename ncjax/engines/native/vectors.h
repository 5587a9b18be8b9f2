/* Vectors of LANES floats, in the extensions that GCC and Clang share, and the arithmetic that the kernel needs. */
#include <math.h>
#include <stdint.h>

#if defined(__AVX512F__)
#include <immintrin.h>
enum { LANES = 16, TILE_ROWS = 6 };
#define X86(name) _mm512_##name##_ps
#elif defined(__AVX2__)
#include <immintrin.h>
enum { LANES = 8, TILE_ROWS = 3 };
#define X86(name) _mm256_##name##_ps
#else
enum { LANES = 4, TILE_ROWS = 3 };
#endif
enum { TILE_COLUMNS = 4 }; /* a tile of sums, and its operands, fill the registers */

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef uint32_t bits __attribute__((vector_size(4 * LANES)));

#define INLINE static inline __attribute__((always_inline))
#define EACH(i, n) for (int64_t i = 0; i < (n); i++)
#define UNROLLED(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); i++)
#define LEAST(a, b) ((a) < (b) ? (a) : (b))

INLINE vec all(float value) { return value - (vec){0}; }
INLINE vec choose(bits where, vec yes, vec no) { return (vec)((where & (bits)yes) | (~where & (bits)no)); }
/* Both keep a NaN in v. The extensions have no way to ask for x86's one instruction. */
#ifdef X86
INLINE vec at_least(vec v, vec limit) { return X86(max)(limit, v); }
INLINE vec at_most(vec v, vec limit) { return X86(min)(limit, v); }
#else
INLINE vec at_least(vec v, vec limit) { return choose((bits)(v < limit), limit, v); }
INLINE vec at_most(vec v, vec limit) { return choose((bits)(v > limit), limit, v); }
#endif

INLINE vec square_root(vec v) {
    UNROLLED(l, LANES) v[l] = sqrtf(v[l]);
    return v;
}

/* e^x = 2^n 2^r for the nearest whole n. The polynomial is within 2e-7 of 2^r, and is summed in pairs, since a
   core can overlap only a few long chains. It overflows to infinity. */
INLINE vec exponential(vec x) {
    const float shift = 12582912 + 127; /* adding it leaves n, biased as an exponent is, in the low bits */
    x = at_most(at_least(x * 1.44269504f, all(-127)), all(128));
    vec shifted = x + shift, r = x - (shifted - shift), rr = r * r;
    vec series = (1 + r * 0.693146978f) + rr * ((0.240222421f + r * 0.0555073375f) + rr * (0.00967151297f + r * 0.00132647274f));
    return series * (vec)((bits)shifted << 23);
}

/* For finite x of at least 1: x = 2^n m with m near 1, and log m = 2 atanh((m - 1)/(m + 1)). */
INLINE vec logarithm(vec x) {
    bits exponent = ((bits)x - 0x3f3504f3) >> 23;
    vec m = (vec)((bits)x - (exponent << 23)), t = (m - 1) / (m + 1), tt = t * t;
    vec n = (vec)(exponent | 0x4b000000) - 8388608;
    vec found = n * 0.693147181f + t * (2 + tt * (2.f / 3 + tt * (2.f / 5 + tt * (2.f / 7 + tt * (2.f / 9)))));
    return choose((bits)(x == x), found, x);
}

INLINE vec sign(vec v) { return choose((bits)(v > 0), all(1), choose((bits)(v < 0), all(-1), v)); }
INLINE vec sigmoid(vec z) { return 1 / (1 + exponential(-z)); }

/* A matrix of vectors, or of plain floats that are the same in every lane, with its two strides. */
typedef struct {
    void *at;
    int64_t down, across;
} Matrix;

INLINE vec *cell(Matrix m, int64_t i, int64_t j) { return (vec *)m.at + i * m.down + j * m.across; }
INLINE Matrix transposed(Matrix m) { return (Matrix){m.at, m.across, m.down}; }

INLINE void multiply_tile(int rows, int columns, int plain, Matrix a, Matrix b, Matrix c, int64_t i, int64_t j,
                          int64_t depth, int add) {
    vec sum[TILE_ROWS][TILE_COLUMNS];
    UNROLLED(r, rows) UNROLLED(s, columns) sum[r][s] = add ? *cell(c, i + r, j + s) : all(0);
    EACH(k, depth) {
        vec left[TILE_ROWS];
        UNROLLED(r, rows) left[r] = plain ? all(((float *)a.at)[(i + r) * a.down + k * a.across]) : *cell(a, i + r, k);
        UNROLLED(s, columns) UNROLLED(r, rows) sum[r][s] += left[r] * *cell(b, k, j + s);
    }
    UNROLLED(r, rows) UNROLLED(s, columns) *cell(c, i + r, j + s) = sum[r][s];
}

/* c = a b in every lane, or c += a b. Sizes come at run time, and each tile's are constants, so it stays in registers. */
INLINE void multiply(int plain, Matrix a, Matrix b, Matrix c, int64_t rows, int64_t columns, int64_t depth, int add) {
    for (int64_t j = 0; j < columns; j += TILE_COLUMNS)
        UNROLLED(wide, TILE_COLUMNS) if (wide + 1 == LEAST(columns - j, TILE_COLUMNS)) {
            int64_t i = 0;
            for (; i + TILE_ROWS <= rows; i += TILE_ROWS) multiply_tile(TILE_ROWS, wide + 1, plain, a, b, c, i, j, depth, add);
            for (; i + 2 <= rows; i += 2) multiply_tile(2, wide + 1, plain, a, b, c, i, j, depth, add);
            if (i < rows) multiply_tile(1, wide + 1, plain, a, b, c, i, j, depth, add);
        }
}

static void product(int plain, Matrix a, Matrix b, Matrix c, int64_t rows, int64_t columns, int64_t depth, int add) {
    if (plain) multiply(1, a, b, c, rows, columns, depth, add);
    else multiply(0, a, b, c, rows, columns, depth, add);
}

/* One core's peak rate: independent multiply-adds on the widest vectors, with nothing loaded or stored. */
#ifdef __AVX512F__
enum { BYTES = 64 };
#else
enum { BYTES = 32 };
#endif
typedef float vec __attribute__((vector_size(BYTES)));
volatile float sink;

/* Returns the number of floating-point operations done. */
double spin(long rounds, float factor) {
    vec sums[12];
    for (int i = 0; i < 12; i++) sums[i] = (vec){0} + factor * i;
    for (long round = 0; round < rounds; round++)
#pragma GCC unroll 12
        for (int i = 0; i < 12; i++) sums[i] = sums[i] * factor + 1; // with `+ factor`, it would not be fused
    for (int i = 0; i < 12; i++)
        for (int lane = 0; lane < BYTES / 4; lane++) sink += sums[i][lane];
    return 2.0 * 12 * (BYTES / 4) * rounds;
}

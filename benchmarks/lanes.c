/* Per-pattern NC for LANES runs at once, one run to a SIMD lane: the practical limit for the sweep.
   M, INPUTS, HIDDEN and LANES come from the compiler's command line. */
#include <math.h>
#include <string.h>

#define EACH(i, n) for (int i = 0; i < (n); i++)

typedef struct {
    float w1[M][INPUTS][HIDDEN][LANES], b1[M][HIDDEN][LANES], w2[M][HIDDEN][LANES], b2[M][LANES];
} Weights;

static inline void sigmoid(float *z, int n) { EACH(i, n) z[i] = 1 / (1 + expf(-z[i])); }

void train(Weights *weights, const float *restrict lam, const float *restrict xs, const float *restrict ys,
           const int *restrict order, int steps, float rate) {
    _Alignas(64) Weights p;
    memcpy(&p, weights, sizeof p);
    EACH(step, steps) {
        const float *x = xs + order[step] * INPUTS, y = ys[order[step]];
        _Alignas(64) float h[M][HIDDEN][LANES], f[M][LANES], mean[LANES] = {0};
        EACH(m, M) EACH(j, HIDDEN) EACH(l, LANES) {
            float z = p.b1[m][j][l];
            EACH(i, INPUTS) z += p.w1[m][i][j][l] * x[i];
            h[m][j][l] = z;
        }
        sigmoid(&h[0][0][0], M * HIDDEN * LANES);
        EACH(m, M) EACH(l, LANES) {
            float z = p.b2[m][l];
            EACH(j, HIDDEN) z += p.w2[m][j][l] * h[m][j][l];
            f[m][l] = z;
        }
        sigmoid(&f[0][0], M * LANES);
        EACH(m, M) EACH(l, LANES) mean[l] += f[m][l] / M;
        EACH(m, M) {
            float g[LANES];
            EACH(l, LANES) {
                g[l] = rate * (f[m][l] - y - lam[l] * (f[m][l] - mean[l])) * f[m][l] * (1 - f[m][l]);
                p.b2[m][l] -= g[l];
            }
            EACH(j, HIDDEN) EACH(l, LANES) {
                float delta = g[l] * p.w2[m][j][l] * h[m][j][l] * (1 - h[m][j][l]);
                p.w2[m][j][l] -= g[l] * h[m][j][l];
                p.b1[m][j][l] -= delta;
                EACH(i, INPUTS) p.w1[m][i][j][l] -= delta * x[i];
            }
        }
    }
    memcpy(weights, &p, sizeof p);
}

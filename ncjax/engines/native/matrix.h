/* Matrix products, a separate one in each lane. */
#pragma once

#include "vectors.h"

// A tile of sums, and its operands, fill the registers.
enum { TILE_ROWS = LANES == 16 ? 6 : 3, TILE_COLUMNS = 4 };

/* A view of a matrix of vectors. The left factor of a product may instead be of *plain* floats, one for all lanes. */
typedef struct {
    void *start;
    int64_t down;   // the distance from a row to the next
    int64_t across; // and from a column to the next
} Matrix;

INLINE vec *cell(Matrix m, int64_t i, int64_t j) {
    return (vec *)m.start + i * m.down + j * m.across;
}

INLINE float *plain_cell(Matrix m, int64_t i, int64_t j) {
    return (float *)m.start + i * m.down + j * m.across;
}

INLINE Matrix transposed(Matrix m) {
    return (Matrix){.start = m.start, .down = m.across, .across = m.down};
}

/* The tile of c whose corner is (i, j). `rows` and `columns` are constants, so its sums stay in registers. */
INLINE void multiply_tile(int rows, int columns, int is_plain, Matrix a, Matrix b, Matrix c, int64_t i, int64_t j,
                          int64_t depth, int add) {
    vec sum[TILE_ROWS][TILE_COLUMNS];
    UNROLLED (r, rows) {
        UNROLLED (s, columns) {
            sum[r][s] = add ? *cell(c, i + r, j + s) : all(0);
        }
    }
    EACH (k, depth) {
        vec left[TILE_ROWS];
        UNROLLED (r, rows) {
            left[r] = is_plain ? all(*plain_cell(a, i + r, k)) : *cell(a, i + r, k);
        }
        UNROLLED (s, columns) {
            UNROLLED (r, rows) {
                sum[r][s] += left[r] * *cell(b, k, j + s);
            }
        }
    }
    UNROLLED (r, rows) {
        UNROLLED (s, columns) {
            *cell(c, i + r, j + s) = sum[r][s];
        }
    }
}

/* A few of c's columns, from column j on, a tile at a time. */
INLINE void multiply_strip(int columns, int is_plain, Matrix a, Matrix b, Matrix c, int64_t rows, int64_t j,
                           int64_t depth, int add) {
    int64_t i = 0;
    for (; i + TILE_ROWS <= rows; i += TILE_ROWS) {
        multiply_tile(TILE_ROWS, columns, is_plain, a, b, c, i, j, depth, add);
    }
    for (; i + 2 <= rows; i += 2) {
        multiply_tile(2, columns, is_plain, a, b, c, i, j, depth, add);
    }
    if (i < rows) {
        multiply_tile(1, columns, is_plain, a, b, c, i, j, depth, add);
    }
}

INLINE void multiply_strips(int is_plain, Matrix a, Matrix b, Matrix c, int64_t rows, int64_t columns, int64_t depth,
                            int add) {
    for (int64_t j = 0; j < columns; j += TILE_COLUMNS) {
        UNROLLED (last, TILE_COLUMNS) {
            if (last + 1 == LEAST(columns - j, TILE_COLUMNS)) {
                multiply_strip(last + 1, is_plain, a, b, c, rows, j, depth, add);
            }
        }
    }
}

/* c = a b or, with `add`, c += a b.
   a: (rows, depth), of plain floats if `is_plain`    b: (depth, columns)    c: (rows, columns) */
static void multiply(int is_plain, Matrix a, Matrix b, Matrix c, int64_t rows, int64_t columns, int64_t depth,
                     int add) {
    if (is_plain) {
        multiply_strips(1, a, b, c, rows, columns, depth, add);
    } else {
        multiply_strips(0, a, b, c, rows, columns, depth, add);
    }
}

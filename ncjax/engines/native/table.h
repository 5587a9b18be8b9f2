/* The first layer of networks/tabular.py, whose matrix has a row for each category and for each knot of a number.

   A category's row is gathered. A number's ramps would make a dense product, but their sum is linear between knots:
   so each step first works out that sum, the *level*, at every knot, and then a value touches only two levels.
   The gradient goes back the same way. Each member's gates, one a column, follow its last layer's weights. */

enum { COLUMNS_AT_ONCE = 4, UNITS_A_PASS = 8 }; /* so few columns' levels stay in the nearest cache */

INLINE vec *gates_in(const Pack *p, vec *values, int64_t g) { return values + (g + 1) * p->size - p->job->n_columns; }

/* The rows that a column's values are looked up in, for one group. */
INLINE vec *looked_up(const Pack *p, const Column *column, int64_t g) {
    int64_t units = p->layers->units;
    if (column->is_number) return p->levels + (g * p->job->n_knots + column->first_knot) * units;
    return p->weights + g * p->size + column->first_row * units;
}

/* The first ramp spans all the knots. This is its value at knot k. */
INLINE float linear_at(const Knot *knots, int64_t last, int64_t k) {
    return knots->height * ((knots[k].at - knots->at) / (knots[last].at - knots->at) - knots->centre);
}

static void find_levels(const Pack *p) {
    int64_t units = p->layers->units;
    EACH(g, p->groups) EACH(c, p->job->n_columns) {
        const Column *column = p->job->columns + c;
        if (!column->is_number) continue;
        const Knot *knots = p->job->knots + column->first_knot;
        const vec *restrict w = p->weights + g * p->size + column->first_row * units;
        vec *restrict level = looked_up(p, column, g);
        int64_t last = column->size - 1;
        EACH(u, units) level[u] = linear_at(knots, last, 0) * w[u];
        for (int64_t k = 1; k <= last; k++) EACH(u, units) level[u] -= knots[k].height * knots[k].centre * w[k * units + u];
        for (int64_t k = 1; k <= last; k++) {
            float height = knots[k].height, linear = linear_at(knots, last, k) - linear_at(knots, last, k - 1);
            EACH(u, units) level[k * units + u] = level[(k - 1) * units + u] + (height * w[k * units + u] + linear * w[u]);
        }
    }
}

/* Where each value falls among its column's rows. Any value gives a place within them. */
static void find_places(const Pack *p, const Rows *data, const int32_t *order, int64_t rows) {
    EACH(c, p->job->n_columns) {
        const Column *column = p->job->columns + c;
        Place *restrict places = p->places + c * SLICE;
        float x[SLICE];
        EACH(r, rows) x[r] = data->x[order[r] * p->job->n_columns + c], places[r].row = 0;
        if (!column->is_number) {
            EACH(r, rows) places[r] = x[r] >= 0 && x[r] < column->size ? (Place){x[r], 1, 0} : (Place){0, 0, 0};
            continue;
        }
        const Knot *knots = p->job->knots + column->first_knot;
        for (int32_t n = column->size - 1; n > 1; n -= n / 2) /* a bisection without branches */
            EACH(r, rows) places[r].row += -(knots[places[r].row + n / 2].at <= x[r]) & n / 2;
        EACH(r, rows) {
            const Knot *low = knots + places[r].row;
            float rise = (x[r] - low->at) / (low[1].at - low->at);
            rise = rise < 0 ? 0 : rise, rise = rise > 1 ? 1 : rise;
            places[r].own = 1 - rise, places[r].next = rise;
        }
    }
}

INLINE void gather(int units, const Pack *p, int64_t g, int64_t j, int64_t first, int64_t end, int64_t rows) {
    int64_t stride = p->layers->units;
    vec *output = by_row(p->layers->output, p->layers, g, rows).at;
    const vec *gates = gates_in(p, p->weights, g), *bias = p->weights + g * p->size + p->layers->inputs * stride + j;
    const vec *tables[COLUMNS_AT_ONCE];
    EACH(c, end - first) tables[c] = looked_up(p, p->job->columns + first + c, g) + j;
    EACH(r, rows) {
        vec sum[UNITS_A_PASS];
        UNROLLED(u, units) sum[u] = first ? output[(j + u) * rows + r] : bias[u];
        for (int64_t c = first; c < end; c++) {
            Place place = p->places[c * SLICE + r];
            const vec *row = tables[c - first] + place.row * stride, own = gates[c] * place.own, next = gates[c] * place.next;
            UNROLLED(u, units) sum[u] += own * row[u];
            if (p->job->columns[c].is_number) UNROLLED(u, units) sum[u] += next * row[stride + u];
        }
        UNROLLED(u, units) output[(j + u) * rows + r] = sum[u];
    }
}

/* Adds to the gradient by each row that was looked up, before its gate. */
INLINE void scatter(int units, const Pack *p, int64_t g, int64_t j, int64_t first, int64_t end, int64_t rows) {
    int64_t stride = p->layers->units;
    const vec *slope = by_row(p->layers->slope, p->layers, g, rows).at;
    vec *gradient = p->gradient + g * p->size + j;
    EACH(r, rows) {
        vec delta[UNITS_A_PASS];
        UNROLLED(u, units) delta[u] = slope[(j + u) * rows + r];
        if (!first) UNROLLED(u, units) gradient[p->layers->inputs * stride + u] += delta[u];
        for (int64_t c = first; c < end; c++) {
            Place place = p->places[c * SLICE + r];
            vec *row = gradient + (p->job->columns[c].first_row + place.row) * stride;
            UNROLLED(u, units) row[u] += place.own * delta[u];
            if (p->job->columns[c].is_number) UNROLLED(u, units) row[stride + u] += place.next * delta[u];
        }
    }
}

#define IN_PASSES(p, call)                                                                  \
    for (int64_t first = 0, end; first < p->job->n_columns; first = end) {                  \
        end = LEAST(first + COLUMNS_AT_ONCE, p->job->n_columns);                            \
        int64_t j = 0;                                                                      \
        for (; j + UNITS_A_PASS <= p->layers->units; j += UNITS_A_PASS) call(UNITS_A_PASS, p, g, j, first, end, rows); \
        for (; j + 4 <= p->layers->units; j += 4) call(4, p, g, j, first, end, rows);      \
        for (; j < p->layers->units; j++) call(1, p, g, j, first, end, rows);              \
    }

static void table_forward(const Pack *p, int64_t g, int64_t rows) { IN_PASSES(p, gather) }

static void table_backward(const Pack *p, int64_t g, int64_t rows, int add) {
    if (!add) memset(p->gradient + g * p->size, 0, (p->layers->inputs + 1) * p->layers->units * sizeof(vec));
    IN_PASSES(p, scatter)
}

/* Turns the gradient by a number's levels into that by its ramps, in place. */
INLINE void levels_to_ramps(vec *restrict gradient, const Knot *knots, int64_t last, int64_t units, vec *restrict linear) {
    EACH(u, units) linear[u] = linear_at(knots, last, last) * gradient[last * units + u];
    for (int64_t k = last - 1; k >= 0; k--) { /* a ramp lifts every level from its own on */
        float value = linear_at(knots, last, k);
        EACH(u, units) linear[u] += value * gradient[k * units + u], gradient[k * units + u] += gradient[(k + 1) * units + u];
    }
    for (int64_t k = 1; k <= last; k++)
        EACH(u, units) gradient[k * units + u] = knots[k].height * (gradient[k * units + u] - knots[k].centre * gradient[u]);
    EACH(u, units) gradient[u] = linear[u];
}

/* After a batch's last slice: the gradient by the weights and the gates, with their penalties. */
static void finish_table_gradient(const Pack *p) {
    int64_t units = p->layers->units;
    EACH(g, p->groups) EACH(c, p->job->n_columns) {
        const Column *column = p->job->columns + c;
        const vec *restrict w = p->weights + g * p->size + column->first_row * units;
        vec *restrict gradient = p->gradient + g * p->size + column->first_row * units, gate = gates_in(p, p->weights, g)[c];
        vec by_gate = (float)p->job->gate_penalty * sign(gate);
        if (column->is_number) levels_to_ramps(gradient, p->job->knots + column->first_knot, column->size - 1, units, p->back);
        EACH(k, column->size) {
            float penalty = p->job->penalties[column->first_row + k];
            vec sum = all(0);
            for (int64_t i = k * units; i < (k + 1) * units; i++) sum += gradient[i] * w[i], gradient[i] = gate * gradient[i] + penalty * w[i];
            by_gate += sum;
        }
        gates_in(p, p->gradient, g)[c] = by_gate;
    }
}

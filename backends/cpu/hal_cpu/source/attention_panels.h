// Flash attention, transposed: a panel of queries lies along the vectors. So the softmax never adds
// across lanes, and keys and values are the left operands of gemm.h, which reads them in place.
// Each query keeps its highest score so far, and its sums under that score.

enum {
  KEYS = 2 * BLOCK_ROWS,
  FEW_QUERIES = (PANEL + 2) / 3,  // So few would leave too many of a panel's lanes idle.
  STRIP = 32,                     // The keys that those meet while the keys are in the first cache.
  WHOLE_DEPTH = (DEPTH + LANES - 1) / LANES * LANES,
  WHOLE_WIDTH = (WIDTH + LANES - 1) / LANES * LANES,
};

typedef struct {
  real queries[WHOLE_DEPTH * PANEL] ALIGNED, sums[WHOLE_WIDTH * PANEL];
  real highest[PANEL], total[PANEL];
} query_panel;

enum { PANELS = 1 + (128 << 10) / sizeof(query_panel) };

typedef struct {
  workspace multiplying;
  query_panel panels[PANELS];
  real weights[KEYS * PANEL] ALIGNED, most[PANEL], kept[PANEL];
  real rows[LANES * (WHOLE_DEPTH + WHOLE_WIDTH)];  // Of queries or results, beside a transposition.
  real strips[STRIP * (WHOLE_DEPTH + WHOLE_WIDTH)] ALIGNED;
  bool is_finished[PANELS * PANEL];
} attending;
_Static_assert(sizeof(attending) <= SCRATCH_BYTES, "");

struct job {
  row_block block;
  const hal_arguments* args;
  attending* work;
  hal_index corner[out_rank];  // The matrix in the stack, its first query and its first key.
  query_panel* own;
  bool is_scoring;
};

#define POINT(job, row, column)                             \
  hal_index point[out_rank];                                \
  UNROLLED (axis, QUERY) point[axis] = (job)->corner[axis]; \
  point[QUERY] = row, point[KEY] = column

// e^x for x up to 0, as a power of 2. That loses bits only where x is so low that they do not count
// in the sum. It gives no subnormals, which many processors are slow to multiply.
HAL_FUNCTION real decay(real x) {
  if (sizeof(real) > sizeof(float)) return exp(x);
  const float log2_e = 1.442695f, rounder = 0x1.8p23f + 127;
  const c_float_bits rounded = {HAL_FMA((float)x, log2_e, rounder)};
  const float rest = HAL_FMA((float)x, log2_e, rounder - rounded.number);
  const float high = HAL_FMA(HAL_FMA(0.0013264719f, rest, 0.009671514f), rest, 0.05550734f);
  const float fit = hal_horner(high, rest, 0.24022242f, 0.693147f, 1);
  return x < -80 ? 0 : fit * (c_float_bits){.bits = rounded.bits << 23}.number;
}

HAL_FUNCTION real shift_for(real highest) { return highest == -INFINITY ? 0 : highest; }

// Rows of the transpose of `x`, whose matrix starts at `point`.
#define FETCH_TRANSPOSED(x)                                           \
  const x##_tensor* source = &job->args->x;                           \
  const x##_element* from = source->data + x##_offset(source, point); \
  DESCRIBE(x, block, rows, depth, from, source->stride[KEY], source->stride[QUERY])

HAL_FUNCTION void fetch(const job* job, hal_index row, hal_index rows, hal_index start,
                        hal_index depth, operand* block) {
  if (job->is_scoring) {
    POINT(job, start, job->corner[KEY] + row);
    FETCH_TRANSPOSED(k);
  } else {
    POINT(job, job->corner[KEY] + start, row);
    FETCH_TRANSPOSED(v);
  }
}

HAL_FUNCTION void finish(const job* job, hal_index row_in_block, hal_index rows, hal_index column,
                         hal_index columns, const real* sums) {
  attending* work = job->work;
  const hal_index first = job->block.row + row_in_block;
  if (!job->is_scoring) {
    for (real* row = job->own->sums + first * PANEL; rows--; row += PANEL, sums += PANEL) {
      VECTORISED_IN_REGISTERS for (int j = 0; j < PANEL; ++j) row[j] =
          row[j] * work->kept[j] + sums[j];
    }
    return;
  }
  real most[PANEL];
  VECTORISED_IN_REGISTERS for (int j = 0; j < PANEL; ++j) most[j] = work->most[j];
  for (hal_index i = first; rows--; ++i, sums += PANEL) {
    VECTORISED_IN_REGISTERS for (hal_index j = 0; j < columns; ++j) {
      POINT(job, job->corner[QUERY] + j, job->corner[KEY] + i);
      const real score = work->weights[i * PANEL + j] = hal_score(job->args, point, sums[j]);
      most[j] = score > most[j] ? score : most[j];
    }
  }
  VECTORISED_IN_REGISTERS for (int j = 0; j < PANEL; ++j) work->most[j] = most[j];
}

HAL_FUNCTION const void* later_results(const job* job, hal_index rows) { return 0; }

// Turns a block's scores into weights.
HAL_FUNCTION void weigh(attending* work, query_panel* own, hal_index keys) {
  real most[PANEL], added[PANEL] = {0};
  VECTORISED_IN_REGISTERS for (int j = 0; j < PANEL; ++j) {
    most[j] = shift_for(work->most[j]);
    work->kept[j] = decay(own->highest[j] - most[j]);
    own->highest[j] = work->most[j];
  }
  for (real *row = work->weights, *end = row + keys * PANEL; row < end; row += PANEL) {
    VECTORISED_IN_REGISTERS for (int j = 0; j < PANEL; ++j) added[j] += row[j] =
        decay(row[j] - most[j]);
  }
  VECTORISED for (int j = 0; j < PANEL; ++j) own->total[j] =
      own->total[j] * work->kept[j] + added[j];
}

HAL_FUNCTION void begin_panel(const job* job, query_panel* own, hal_index first,
                              hal_index queries) {
  real* const rows = job->work->rows;
  for (int k = 0; k < WHOLE_WIDTH * PANEL; ++k) own->sums[k] = 0;
  for (int j = 0; j < PANEL; ++j) own->highest[j] = -INFINITY, own->total[j] = 0;
  for (int corner = 0; corner < PANEL; corner += LANES) {
    HAL_ROLLED for (int j = 0; j < LANES; ++j) {
      VECTORISED for (int d = 0; d < DEPTH; ++d) {
        POINT(job, first + min(corner + j, queries - 1), d);
        rows[j * WHOLE_DEPTH + d] = q_get(&job->args->q, point);
      }
    }
    for (int d = 0; d < DEPTH; d += LANES)
      transpose(own->queries + d * PANEL + corner, PANEL, rows + d, WHOLE_DEPTH);
  }
}

// Sums that are not finite may come from a masked value, so such a query is left unfinished.
HAL_FUNCTION void end_panel(const job* job, query_panel* own, hal_index first, hal_index queries) {
  real* const rows = job->work->rows;
  bool* const is_finished = job->work->is_finished + (own - job->work->panels) * PANEL;
  real zeros[PANEL] = {0};
  for (const real* row = own->sums; row < own->sums + WIDTH * PANEL; row += PANEL) {
    VECTORISED_IN_REGISTERS for (int j = 0; j < PANEL; ++j) zeros[j] += row[j] * 0;
  }
  for (hal_index corner = 0; corner < queries; corner += LANES) {
    for (int e = 0; e < WIDTH; e += LANES)
      transpose(rows + e, WHOLE_WIDTH, own->sums + e * PANEL + corner, PANEL);
    for (hal_index j = 0; j < min(queries - corner, LANES); ++j) {
      const real total = own->total[corner + j];
      is_finished[corner + j] = zeros[corner + j] == 0 || total != total;
      if (!is_finished[corner + j]) continue;
      VECTORISED for (int e = 0; e < WIDTH; ++e) {
        POINT(job, first + corner + j, e);
        hal_finish(job->args, point, hal_mean(rows[j * WHOLE_WIDTH + e], total));
      }
    }
  }
}

#define EACH_PANEL(own, first)                               \
  for (hal_index first = start; first < end; first += PANEL) \
    for (query_panel* own = work->panels + (first - start) / PANEL; own; own = 0)

// A block of keys meets all of these queries while it is in cache.
HAL_FUNCTION void attend_panels(job* job, hal_index start, hal_index end) {
  attending* work = job->work;
  EACH_PANEL(own, first) begin_panel(job, own, first, min(end - first, PANEL));
  for (hal_index done = 0, keys = job->args->k.shape[KEY], count; done < keys; done += count) {
    count = next_piece(keys - done, KEYS);
    EACH_PANEL(own, first) {
      for (int k = 0; k < count * PANEL && end - first < PANEL; ++k) work->weights[k] = 0;
      for (int j = 0; j < PANEL; ++j) work->most[j] = own->highest[j];
      job->own = own, job->corner[QUERY] = first, job->corner[KEY] = done, job->is_scoring = true;
      multiply(job, count, 0, min(end - first, PANEL), own->queries, DEPTH);
      weigh(work, own, count);
      job->is_scoring = false;
      multiply(job, WIDTH, 0, PANEL, work->weights, count);
    }
  }
  EACH_PANEL(own, first) end_panel(job, own, first, min(end - first, PANEL));
}

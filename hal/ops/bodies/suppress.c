// `work` lists the boxes that are still in the running, in their order.
hal_int64 running = 0;
for (hal_int64 box = 0; box < scores_shape[2]; ++box) {
  const real score = scores(image, kind, box);
  if (score > least_score() || (score == -INFINITY && least_score() == -INFINITY)) {
    work(image, kind, running) = box;
    ++running;
  }
}

for (hal_int64 kept = 0; kept < out_shape[2]; ++kept) {
  hal_int64 best = -1;
  for (hal_int64 k = 0; k < running; ++k) {
    const hal_int64 box = work(image, kind, k);
    if (best < 0 || scores(image, kind, box) > scores(image, kind, best)) best = box;
  }
  out(image, kind, kept) = best;

  hal_int64 left = 0;
  for (hal_int64 k = 0; k < running; ++k) {
    const hal_int64 box = work(image, kind, k);
    if (box == best) continue;
    real shared = 1, area = 1, best_area = 1;
    for (int axis = 0; axis < 2; ++axis) {
      const real low = boxes(image, box, axis), high = boxes(image, box, axis + 2);
      const real best_low = boxes(image, best, axis), best_high = boxes(image, best, axis + 2);
      shared *= max(min(high, best_high) - max(low, best_low), (real)0);
      area *= high - low;
      best_area *= best_high - best_low;
    }
    if (!(shared / (area + best_area - shared) > most_overlap())) {
      work(image, kind, left) = box;
      ++left;
    }
  }
  running = left;
}

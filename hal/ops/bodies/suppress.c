// `work` is a heap of the boxes that score enough, with the best on top. It is built, and then its
// best box is taken until enough are kept. Each of those steps ends by sifting one box down.
hal_int64 size = 0, kept = 0;
for (hal_int64 box = 0; box < scores_shape[2]; ++box) {
  const real score = scores(image, kind, box);
  if (score > least_score() || (score == -INFINITY && least_score() == -INFINITY)) {
    work(image, kind, size) = box;
    ++size;
  }
}

for (hal_int64 step = -(size / 2); size && kept < out_shape[2]; ++step) {
  hal_int64 at = step < 0 ? -1 - step : 0;
  if (step >= 0) {
    const hal_int64 best = work(image, kind, 0);
    hal_int64 k = 0;
    while (k < kept && !(overlap(image, best, out(image, kind, k)) > most_overlap())) ++k;
    if (k == kept) out(image, kind, kept) = best;
    kept += k == kept, --size;
  }
  const hal_int64 box = work(image, kind, step < 0 ? at : size);
  for (hal_int64 child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
    const hal_int64 left = work(image, kind, child), right = work(image, kind, child + 1);
    if (child + 1 < size && beats(image, kind, right, left)) ++child;
    if (!beats(image, kind, work(image, kind, child), box)) break;
    work(image, kind, at) = work(image, kind, child);
  }
  work(image, kind, at) = box;
}
for (; kept < out_shape[2]; ++kept) out(image, kind, kept) = -1;

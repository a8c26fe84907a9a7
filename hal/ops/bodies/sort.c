// Items gather in one half of `work`. Whenever that is full, a merge sort moves them between the
// halves, and all but the first `count` are dropped. The last of those then bars later items.
const hal_int64 count = out_shape[1], length = x_shape[1];
hal_int64 size = 0, side = 0;
x_value bar = 0;
for (hal_int64 item = 0; item < length;) {
  for (const bool is_barring = item > 0; item < length && size < work_shape[2]; ++item) {
    if (is_barring && (descends ? x(row, item, 0) < bar : x(row, item, 0) > bar)) continue;
    work(row, side, size) = item;
    ++size;
  }
  for (hal_int64 run = 1; run < size; run *= 2, side = 1 - side) {
    for (hal_int64 start = 0; start < size; start += 2 * run) {
      const hal_int64 middle = min(start + run, size), end = min(middle + run, size);
      for (hal_int64 to = start, left = start, right = middle; to < end; ++to) {
        const hal_int64 a = work(row, side, left), b = work(row, side, right);
        const bool is_less = x(row, a, 0)<x(row, b, 0), is_more = x(row, a, 0)> x(row, b, 0);
        const bool leads = is_less | is_more ? is_less != descends : precedes(row, a, b, descends);
        const bool takes_left = (right == end) | ((left < middle) & leads);
        work(row, 1 - side, to) = takes_left ? a : b;
        left += takes_left, right += !takes_left;
      }
    }
  }
  size = count;
  bar = x(row, work(row, side, count - 1), 0);
}
for (hal_int64 k = 0; k < count; ++k) out(row, k) = work(row, side, k);

// A merge sort, of which each launch is one pass. A pass makes sorted runs of `span` items, and
// keeps as many of each as `out` takes. It does so in pieces of `size` items, one for each lane of
// a vector, with a sorting network: a series of comparisons that never depends on the values.
//
// Values are sorted as keys, which are integers in the same order. With HAS_PLACES, each key takes
// its item's place along. `keys` and `places` have two sides, between which the passes alternate.

typedef keys_element key;
typedef places_element place;
typedef union {
  NUMBER value;
  key bits;
} pun;

typedef struct {
  key keys[MOST * LANES];
  place places[HAS_PLACES ? MOST * LANES : 1];
  hal_index lines[LANES], starts[LANES], counts[LANES];  // Where each lane's items go.
  hal_index unread[LANES];  // The first item of `x` that each lane has yet to look at.
  bool has_more;
  hal_index taken;  // How many items of its left run the last piece and those before it have had.
} __attribute__((aligned(LANES * 4))) pieces;

// A negative float's other bits count backwards. This function is its own inverse.
HAL_FUNCTION key unfolded(key bits) { return IS_FLOAT && bits < 0 ? bits ^ LAST_KEY : bits; }

HAL_FUNCTION key key_of(const hal_arguments* args, hal_index line, hal_index item, hal_index k) {
  const hal_index point[] = {line, item, k};
  const NUMBER value = HAS_MORE_KEYS && !args->x.shape[2] ? 0 : x_get(&args->x, point);
  const pun own = {(NUMBER)(HAS_PLACES ? value + 0 : value)};  // Zeros of both signs then tie.
  return (value != value ? LAST_KEY : unfolded(own.bits)) ^ args->inversion;
}

HAL_FUNCTION bool precedes(const hal_arguments* args, hal_index line, key a, place p, key b,
                           place q) {
  const hal_index depth = HAS_MORE_KEYS && max(p, q) < args->x.shape[1] ? args->x.shape[2] : 0;
  for (hal_index k = 1; k < depth && a == b; ++k)
    a = key_of(args, line, p, k), b = key_of(args, line, q, k);
  return (a < b) | ((a == b) & (p < q));
}

#define STORED(at) args->keys.data[at], (HAS_PLACES ? args->places.data[at] : 0)

HAL_FUNCTION void put(pieces* all, hal_index at, key own, place where) {
  all->keys[at] = own;
  if (HAS_PLACES) all->places[at] = where;
}

// The first pass takes its items from `x`, with neighbouring lines in neighbouring lanes. If few
// are kept, a run is longer than a piece. The piece is then filled and sorted in several rounds,
// and the last item that a round keeps bars most of the later ones.
HAL_FUNCTION hal_index load_items(const hal_arguments* args, pieces* all, int lane, hal_index piece,
                                  int round) {
  const hal_index line = all->lines[lane] = piece % args->x.shape[0];
  const hal_index start = all->starts[lane] = piece / args->x.shape[0] * args->span;
  const hal_index end = min(start + args->span, args->x.shape[1]);
  hal_index count = round ? all->counts[lane] : 0, item = round ? all->unread[lane] : start;
  for (; !round && item < min(end, start + args->size); ++item)
    put(all, count++ * LANES + lane, key_of(args, line, item, 0), item);
  for (const key bar = all->keys[(count - 1) * LANES + lane]; item < end && count < args->size;
       ++item) {
    const key own = key_of(args, line, item, 0);
    if (own < bar) put(all, count++ * LANES + lane, own, item);
  }
  all->counts[lane] = min(count, args->out.shape[1]), all->unread[lane] = item;
  all->has_more |= item < end;
  return count;
}

// How many of the first `count` items of two merged runs are the left one's. This is the method of
// the merge path, which makes the pieces independent. The answer lies between `low` and `high`.
HAL_FUNCTION hal_index from_left(const hal_arguments* args, hal_index line, hal_index left,
                                 hal_index count, hal_index low, hal_index high) {
  while (low < high) {
    const hal_index middle = (low + high) / 2, rival = left + args->span / 2 + count - middle - 1;
    const bool is_beyond = precedes(args, line, STORED(rival), STORED(left + middle));
    high = is_beyond ? middle : high, low = is_beyond ? low : middle + 1;
  }
  return low;
}

// Later passes take the right run's share backwards and then the left one's, which makes a bitonic
// sequence: one that falls and then rises.
HAL_FUNCTION hal_index load_runs(const hal_arguments* args, pieces* all, int lane,
                                 hal_index piece) {
  const hal_index run = piece / args->pieces, line = all->lines[lane] = run / args->runs;
  const hal_index start = run % args->runs * args->span, rest = args->x.shape[1] - start;
  const hal_index left = args->from + line * args->x.shape[1] + start, apart = args->span / 2;
  const hal_index most = min(apart, args->out.shape[1]);
  const hal_index lefts = min(rest, most), rights = min(max(rest - apart, 0), most);
  const hal_index total = min(lefts + rights, args->out.shape[1]);
  const hal_index first = min(piece % args->pieces * args->size, total);
  const hal_index count = all->counts[lane] = min(args->size, total - first), end = first + count;
  const hal_index low =
      lane && first ? all->taken
                    : from_left(args, line, left, first, max(first - rights, 0), min(first, lefts));
  const hal_index high = all->taken =
      from_left(args, line, left, end, max(end - rights, low), min(low + count, lefts));
  const hal_index falling = count - (high - low), last = left + apart + end - high - 1;
  for (hal_index i = 0; i < falling; ++i) put(all, i * LANES + lane, STORED(last - i));
  for (hal_index i = low; i < high; ++i)
    put(all, (falling + i - low) * LANES + lane, STORED(left + i));
  all->starts[lane] = start + first;
  return count;
}

HAL_FUNCTION void exchange(const hal_arguments* args, pieces* all, int low, int high) {
  HAL_INDEPENDENT HAL_ROLLED for (int lane = 0; lane < LANES; ++lane) {
    const hal_index i = (hal_index)low * LANES + lane, j = (hal_index)high * LANES + lane;
    const key a = all->keys[i], b = all->keys[j];
    const place p = HAS_PLACES ? all->places[i] : 0, q = HAS_PLACES ? all->places[j] : 0;
    const bool swaps = precedes(args, all->lines[lane], b, q, a, p);
    put(all, i, min(a, b), swaps ? q : p), put(all, j, max(a, b), swaps ? p : q);
  }
}

// One round of a network: each item whose index has `set` in place of `bit` meets the one `gap` on.
HAL_FUNCTION void exchange_all(const hal_arguments* args, pieces* all, int bit, int set, int gap) {
  for (int i = set; i + gap < args->size; ++i, i += (i & bit) ^ set)
    exchange(args, all, i, i + gap);
}

// Batcher's merge exchange. A bitonic sequence needs only the first round for each bit.
HAL_FUNCTION void order(const hal_arguments* args, pieces* all) {
  for (int bit = MOST / 2; bit; bit /= 2) {
    exchange_all(args, all, bit, 0, bit);
    for (int far = MOST / 2; args->is_first && far > bit; far /= 2)
      exchange_all(args, all, bit, bit, far - bit);
  }
}

HAL_FUNCTION void store(const hal_arguments* args, const pieces* all, int lane) {
  const hal_index line = all->lines[lane], start = all->starts[lane], count = all->counts[lane];
  for (hal_index i = 0; args->is_last && i < count; ++i) {
    const hal_index point[] = {line, start + i}, at = i * LANES + lane;
    pun own;
    own.bits = unfolded(all->keys[at] ^ args->inversion);
    out_set(&args->out, point, HAS_PLACES ? all->places[at] : (out_value)own.value);
  }
  for (hal_index i = 0, to = args->to + line * args->x.shape[1] + start;
       !args->is_last && i < count; ++i) {
    args->keys.data[to + i] = all->keys[i * LANES + lane];
    if (HAS_PLACES) args->places.data[to + i] = all->places[i * LANES + lane];
  }
}

HAL_KERNEL(sort) {
  const hal_arguments args = HAL_ARGUMENTS;
  HAL_FOR(0, tile) {
    pieces all;
    const int lanes = min(args.x.shape[0] * args.runs * args.pieces - tile * LANES, LANES);
    for (int round = 0; !round || all.has_more; ++round) {
      all.has_more = false;
      for (int lane = 0; lane < LANES; ++lane) {
        const hal_index piece = tile * LANES + lane;
        hal_index i = 0;
        if (lane < lanes)
          i = args.is_first ? load_items(&args, &all, lane, piece, round)
                            : load_runs(&args, &all, lane, piece);
        for (; i < args.size; ++i) put(&all, i * LANES + lane, LAST_KEY, args.x.shape[1]);
      }
      order(&args, &all);
    }
    for (int lane = 0; lane < lanes; ++lane) store(&args, &all, lane);
  }
}

// By squaring, in unsigned arithmetic, which wraps. Of a fraction, only 1 and -1 leave anything.
if (y < 0 && x != 1 && !(x < 0 && x + 1 == 0)) return;
hal_uint64 power = 1, square = x;
for (hal_uint64 rest = y; rest; rest >>= 1, square *= square) {
  if (rest & 1) power *= square;
}
out = power;

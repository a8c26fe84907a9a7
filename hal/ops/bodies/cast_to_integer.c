// In C, converting a value that does not fit is undefined.
if (x <= (real)low) {
  out = low;
} else if (x >= (real)high) {
  out = high;
} else if (x == x) {
  out = x;
}

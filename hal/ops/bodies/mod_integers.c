// Processors trap on a divisor of 0, and on the lowest integer over -1.
out = y == 0 || (y < 0 && y + 1 == 0) ? 0 : x % y;
if (!truncates && out != 0 && (out < 0) != (y < 0)) out += y;

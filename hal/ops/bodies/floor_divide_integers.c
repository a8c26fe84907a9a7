// Processors trap on a divisor of 0, and on the lowest integer over -1.
const bool negates = y < 0 && y + 1 == 0;
out = y == 0 ? 0 : negates ? 0 - x : x / y - (x % y != 0 && (x < 0) != (y < 0));

const hal_index v = row - pad[0], u = column - pad[1];
const bool inside = v >= 0 && v < x_shape[2] && u >= 0 && u < x_shape[3];
hal_int32 level = zero();
// The channels that fill a last word meet weights of 0, so any will do.
const hal_index own = is_whole ? channel : min(channel, channels[0] - 1);
if (inside) level = x(image, group* channels[0] + own, v, u);
out = level + (hal_int32)shift - (centres ? zero() : 0);

real sum = 0;
HAL_UNROLL for (int tap = 0; tap < 9; ++tap) sum += shares(plane, tap) * taps(panel, tap, entry);
out = sum;

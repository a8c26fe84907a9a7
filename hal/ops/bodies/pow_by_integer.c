// A large odd exponent would round to an even float.
out = copysign(HAL_OWN(pow, (fabs(x), (real)y)), y & 1 ? x : 1);

// A large odd exponent would round to an even float.
out = copysign(pow(fabs(x), (real)y), y & 1 ? x : 1);

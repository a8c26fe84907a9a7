// The quotient of the exact multiple below x, since floor(x / y) may have been rounded up.
const real rest = HAL_OWN(fmod, (x, y));
const real quotient = (x - rest) / y - (rest != 0 && (rest < 0) != (y < 0));
out = y == 0 ? x / y : quotient == 0 ? copysign((real)0, (real)(x / y)) : rint(quotient);

out = HAL_OWN(fmod, (x, y));
if (!truncates) out = copysign(out != 0 && (out < 0) != (y < 0) ? out + y : out, y);

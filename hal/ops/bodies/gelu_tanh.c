// (1 + tanh(u)) / 2 is the logistic function of 2u, in which nothing cancels.
out = x * HAL_LOGISTIC(2 * gain * (x + cubic * x * x * x));

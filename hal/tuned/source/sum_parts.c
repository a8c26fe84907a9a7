real sum = 0;
for (hal_index k = filter; k < partial_shape[1]; k += out_shape[1])
  sum += partial(image, k, row, column);
out = sum;

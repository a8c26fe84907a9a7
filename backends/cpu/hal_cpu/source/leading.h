// Counting through the first axes of a window of any rank. Their steps are 1.

HAL_FUNCTION hal_index count_leading(const hal_window* window, const int axes) {
  hal_index count = 1;
  UNROLLED (axis, axes) count *= window->axes[axis].size;
  return count;
}

HAL_FUNCTION void find_leading(hal_index* point, const hal_window* window, const int axes,
                               hal_index number) {
  UNROLLED (slower, axes) {
    const hal_axis along = window->axes[axes - 1 - slower];
    point[axes - 1 - slower] = along.start + number % along.size;
    number /= along.size;
  }
}

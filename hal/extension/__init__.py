"""Native libraries behind one C header: building, loading and calling them."""

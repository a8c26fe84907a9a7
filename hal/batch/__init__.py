"""A model on many samples: pictures, folders of them and Dask arrays, here or on a cluster."""

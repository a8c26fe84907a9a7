"""A model on many samples: images, folders of them and Dask arrays, here or on a cluster."""
